/* What a net component leaves behind, and what it does when its peer goes away. */
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/instance.h>

#include "conformance/net.h"
#include "conformance/resources.h"

#define MAX_DESCRIPTORS 1024
#define CYCLES 8
#define MOST_BATCHES 12
#define LEAST_BLOCK_BYTES 32 /* of malloc */
#define PAUSE_STEP_US 10000

static void send_until_it_fails(const struct link_pair *pair)
{
    double until = seconds_now() + NET_LOSS_SECONDS;
    weft_status status = WEFT_OK;

    while (pair->send && status == WEFT_OK && seconds_now() < until) {
        struct message send = { .pair = pair, .sends = true };
        message_add(&send, 100000, 0, 0);
        for (; status == WEFT_OK && !send.done && seconds_now() < until; usleep(200))
            status = message_step(&send);
        message_free(&send);
    }
    if (pair->send &&
        CHECKF(status != WEFT_OK, "a send has not noticed in %d s that its peer is gone",
               NET_LOSS_SECONDS))
        CHECK_STATUS(status, WEFT_REMOTE_ERROR);
}

static void a_send_to_a_closed_link_fails(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    pair_transfer(&pair, 100);
    net_barrier(net);
    net->ops->close_recv(pair.recv);
    pair.recv = NULL;
    send_until_it_fails(&pair);
    pair_close(&pair);
}

/* Regions go before their link, and buffers after it, since a send may be under way. */
static void close_sender(struct link_pair *pair, struct message sends[], int count)
{
    const struct weft_net_ops *ops = pair->net->ops;

    for (int i = 0; i < count && pair->send && ops->register_memory; i++)
        CHECK_STATUS(ops->deregister_memory(pair->send, sends[i].regions[0]), WEFT_OK);
    ops->close_send(pair->send);
    pair->send = NULL;
    for (int i = 0; i < count; i++)
        message_free(&sends[i]);
    net_barrier(pair->net);
}

/* A NIC may have sent it all by then, but half a message must never count as received. */
static void a_link_closed_in_mid_message_gives_all_or_an_error(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    struct message recv = { .pair = &pair };
    struct message send = { .pair = &pair, .sends = true };
    const size_t bytes = 12 << 20;
    weft_status status = WEFT_OK;

    message_add(&recv, bytes, 0, 0);
    message_add(&send, bytes, 0, 6);
    REQUIRE_OK(message_step(&recv));
    for (double until = seconds_now() + NET_TIMEOUT_SECONDS; !send.posted && seconds_now() < until;
         sched_yield())
        REQUIRE_OK(message_step(&send));
    REQUIRE_OK(message_step(&send));
    close_sender(&pair, &send, 1);
    for (double until = seconds_now() + NET_LOSS_SECONDS;
         status == WEFT_OK && !recv.done && seconds_now() < until; usleep(200))
        status = message_step(&recv);
    if (recv.done)
        message_expect(&recv, 0, bytes, 6);
    else if (CHECKF(status != WEFT_OK, "a receive has not noticed in %d s that its peer is gone",
                    NET_LOSS_SECONDS))
        CHECK_STATUS(status, WEFT_REMOTE_ERROR);
    message_free(&recv);
    pair_close(&pair);
}

/* More than is on its way at once, so the rest is still at the sender's end when that closes. */
static void all_finished_sends_outlive_their_link(const struct net *net)
{
    enum {
        COUNT = 16,
        BYTES = 65536
    };
    struct link_pair pair = pair_connect(net);
    struct message receives[COUNT];
    struct message sends[COUNT];
    int finished = 0;

    for (int i = 0; i < COUNT; i++) {
        receives[i] = (struct message){ .pair = &pair };
        sends[i] = (struct message){ .pair = &pair, .sends = true };
        message_add(&receives[i], BYTES, 0, 0);
        message_add(&sends[i], BYTES, 0, (unsigned)i);
        REQUIRE_OK(message_step(&receives[i]));
    }
    for (double until = seconds_now() + 0.1; finished < COUNT && seconds_now() < until;
         sched_yield()) {
        REQUIRE_OK(message_step(&sends[finished]));
        finished += sends[finished].done;
    }
    if (net->comm)
        REQUIRE_OK(weft_broadcast(&finished, &finished, 1, WEFT_INT32, 1, net->comm, NULL));
    close_sender(&pair, sends, COUNT);
    messages_finish(receives, (size_t)finished);
    for (int i = 0; i < COUNT; i++) {
        if (i < finished)
            message_expect(&receives[i], 0, BYTES, (unsigned)i);
        message_free(&receives[i]);
    }
    pair_close(&pair);
}

struct meeting {
    _Alignas(8) char handles[2][WEFT_NET_HANDLE_BYTES]; /* of the survivor, and of the victim */
    _Atomic int listening, connected;
};

/* Each process listens, and connects to the other. */
static struct link_pair meet(struct net *net, struct meeting *meeting, bool is_victim)
{
    struct link_pair pair = { .net = net };
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES];
    double until = seconds_now() + NET_TIMEOUT_SECONDS;
    void *listener;

    REQUIRE_OK(net->ops->listen(net->context, 0, meeting->handles[is_victim], &listener));
    for (meeting->listening++; meeting->listening < 2; usleep(200))
        REQUIRE(seconds_now() < until);
    memcpy(handle, meeting->handles[!is_victim], sizeof(handle));
    for (; !pair.send || !pair.recv; usleep(200)) {
        if (!pair.send)
            REQUIRE_OK(net->ops->connect(net->context, 0, handle, &pair.send));
        if (!pair.recv)
            REQUIRE_OK(net->ops->accept(listener, &pair.recv));
        REQUIRE(seconds_now() < until);
    }
    net->ops->close_listen(listener);
    pair_transfer(&pair, 5000);
    for (meeting->connected++; meeting->connected < 2; usleep(200))
        REQUIRE(seconds_now() < until);
    return pair;
}

/* It forks before it opens the component, as a launcher does. */
static void outlives_a_peer_process_that_is_killed(const struct subject *subject)
{
    struct subject alone = { subject->name, .nranks = 1 };
    struct net net = { .subject = &alone };

    if (subject->nranks > 1)
        test_skip(NOT_APPLICABLE);
    struct meeting *meeting =
        mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(meeting != MAP_FAILED);
    pid_t victim = fork();
    REQUIRE(victim >= 0);
    struct weft_instance *instance = net_open(&net, "");
    if (net.ops->within_host)
        test_skip(NOT_APPLICABLE);
    struct link_pair pair = meet(&net, meeting, victim == 0);
    if (victim == 0)
        raise(SIGKILL);

    struct message recv = { .pair = &pair };
    message_add(&recv, 64, 0, 0);
    message_expect_failure(&recv, WEFT_REMOTE_ERROR);
    message_free(&recv);
    waitpid(victim, NULL, 0);
    send_until_it_fails(&pair);
    pair_close(&pair);
    weft_instance_close(instance);
}

static size_t mapped_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "re");
    char text[32] = "0";

    REQUIRE(file && fgets(text, sizeof(text), file) && fclose(file) == 0);
    return strtoul(text, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

struct batch {
    const struct net *net;
    void (*cycle)(const struct net *);
};

/* On a thread, whose end gives back the blocks that malloc keeps for it. */
static void *run_batch(void *argument)
{
    const struct batch *batch = argument;

    for (int i = 0; i < CYCLES; i++)
        batch->cycle(batch->net);
    return NULL;
}

/*
 * Caches and pools stop growing; a leak grows in every batch. A net's own thread may free some time
 * after a close, and all batches together can be quicker than that, so each has a longer pause.
 */
static void expect_no_growth(const struct net *net, void (*cycle)(const struct net *),
                             const char *what)
{
    long least[2] = { LONG_MAX, LONG_MAX };

    for (int batch = 0; batch < MOST_BATCHES &&
                        !net_holds_everywhere(net, least[0] < LEAST_BLOCK_BYTES && least[1] <= 0);
         batch++) {
        size_t before[2] = { heap_held().in_use, mapped_bytes() };
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, run_batch, &(struct batch){ net, cycle }) == 0 &&
                pthread_join(thread, NULL) == 0);
        usleep((useconds_t)batch * PAUSE_STEP_US);
        least[0] = MIN(least[0], (long)(heap_held().in_use - before[0]) / CYCLES);
        least[1] = MIN(least[1], (long)(mapped_bytes() - before[1]) / CYCLES);
    }
    CHECKF(least[0] < LEAST_BLOCK_BYTES, "%s leaks %ld bytes of the heap", what, least[0]);
    /* A sanitizer has a heap of its own, and holds on to what is freed. */
    CHECKF(least[1] <= 0 || least[0] >= LEAST_BLOCK_BYTES || !heap_held().in_use,
           "%s leaks %ld mapped bytes", what, least[1]);
}

static void use_a_link(const struct net *net)
{
    struct link_pair pair = pair_connect(net);

    pairs_transfer(&pair, 1, 2, 20000);
    pair_close(&pair);
}

static void use_a_context(const struct net *net)
{
    struct net other = *net;
    struct weft_instance *instance = net_open(&other, "");

    use_a_link(&other);
    weft_instance_close(instance);
}

static void leaks_no_memory(const struct net *net)
{
    expect_no_growth(net, use_a_link, "each link");
    expect_no_growth(net, use_a_context, "each open and close, with a link between,");
}

static void *live_alone(void *argument)
{
    const struct net *net = argument;
    struct subject alone = { net->subject->name, .nranks = 1 };
    struct net own = { .subject = &alone };

    use_a_context(&own);
    return NULL;
}

static void contexts_come_and_go_on_other_threads(const struct net *net)
{
    struct link_pair pair = pair_connect(net);
    pthread_t threads[4];

    for (size_t i = 0; i < LENGTH(threads); i++)
        REQUIRE(pthread_create(&threads[i], NULL, live_alone, (void *)net) == 0);
    pairs_transfer(&pair, 1, 8, 3000);
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    pair_transfer(&pair, 3000);
    pair_close(&pair);
    use_a_link(net);
}

static void no_descriptor_survives_an_exec(const struct net *net)
{
    bool was_inherited[MAX_DESCRIPTORS];

    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        was_inherited[fd] = fcntl(fd, F_GETFD) == 0;
    struct link_pair pair = pair_connect(net);
    pair_transfer(&pair, 100);
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        CHECKF(was_inherited[fd] || fcntl(fd, F_GETFD) != 0,
               "descriptor %d lacks close-on-exec, so a child process would keep the link open",
               fd);
    pair_close(&pair);
}

const struct conformance_case net_lifetime_cases[] = {
    NET_CASE(a_send_to_a_closed_link_fails, 0),
    NET_CASE(a_link_closed_in_mid_message_gives_all_or_an_error, 0),
    NET_CASE(all_finished_sends_outlive_their_link, 0),
    { .name = "outlives_a_peer_process_that_is_killed",
      .needs = NET_PROCESSES,
      .run = outlives_a_peer_process_that_is_killed },
    NET_CASE(leaks_no_memory, 0),
    NET_CASE(contexts_come_and_go_on_other_threads, 0),
    NET_CASE(no_descriptor_survives_an_exec, 0),
    { 0 },
};
