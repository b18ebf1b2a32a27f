/*
 * A whole job of three pretended hosts, in which the input damages what is read from sockets. That
 * reaches the decoders that need a live communicator: the handshake, tables and agreements, the
 * set-up of TCP and verbs links, tagged messages, windows, puts, and the inquiry after a stall.
 * Calls may fail or give wrong data. They must end, stay within their memory and leak nothing.
 */
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <weft/elastic.h>
#include <weft/one_sided.h>

#include "fuzz/fuzz.h"

#define RANKS 3
#define COUNT 4096
#define MOST_EDITS 4
#define HEADER_BYTES 64
#define PATIENCE_SECONDS 0.3

enum step {
    CREATE,
    REDUCE,
    PASS_ON,
    PASS_ON_TAGGED,
    REGISTER,
    PUT,
    DISAGREE_OR_SPLIT,
    SHRINK,
    STEPS
};

/* The input is a byte of options, and then these. Counting by step keeps an edit near its place. */
struct edit {
    uint8_t step, read, value, in_header;
    uint16_t offset;
};

enum {
    OVER_VERBS = 1,
    DISAGREES = 2
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct job {
    uint8_t options;
    struct edit edits[MOST_EDITS];
    size_t nedits;
    enum step step;
    unsigned reads[STEPS];
} job;
static unsigned clean_reads[2][STEPS]; /* by OVER_VERBS */
static pthread_barrier_t barrier;
static weft_unique_id id;
static _Atomic bool has_failed;

struct rank {
    int number;
    weft_comm *comm;
    weft_window *window;
    int *send, *recv;
};

static void damage(uint8_t *bytes, size_t count)
{
    unsigned read = job.reads[job.step]++;
    unsigned usual = MAX(clean_reads[job.options & OVER_VERBS][job.step], 1);

    for (const struct edit *edit = job.edits; edit < job.edits + job.nedits; edit++)
        if (edit->step % STEPS == job.step && edit->read % usual == read)
            bytes[edit->offset % (edit->in_header % 2 ? MIN(count, HEADER_BYTES) : count)] ^=
                edit->value;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
WEFT_EXPORT ssize_t recv(int fd, void *to, size_t bytes, int flags)
{
    ssize_t got = syscall(SYS_recvfrom, fd, to, bytes, flags, NULL, NULL);

    if (got > 0) {
        pthread_mutex_lock(&lock);
        damage(to, (size_t)got);
        pthread_mutex_unlock(&lock);
    }
    return got;
}

static weft_status create(struct rank *self)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char settings[256];

    snprintf(settings, sizeof(settings),
             "{'host_id': 'host%d', 'net': {'select': '%s'}, 'coll': {'select': 'plan,rma'},"
             " 'wait': {'timeout': %g, 'init_timeout': 1, 'warning': 0.1}}",
             self->number, job.options & OVER_VERBS ? "ib" : "tcp", PATIENCE_SECONDS);
    config.settings = settings;
    config.device = WEFT_DEVICE_HOST;
    return weft_comm_init_rank_config(&self->comm, RANKS, id, self->number, &config);
}

static weft_status pass_on(struct rank *self, bool is_tagged)
{
    int next = (self->number + 1) % RANKS;
    size_t received;

    weft_group_start();
    if (is_tagged) {
        weft_send_tagged(self->send, COUNT / 2, WEFT_INT32, next, 7, self->comm);
        weft_recv_tagged_up_to(self->recv, COUNT, WEFT_INT32, WEFT_ANY_PEER, 7, NULL, &received,
                               self->comm);
    } else {
        weft_send(self->send, COUNT, WEFT_INT32, next, self->comm, NULL);
        weft_recv(self->recv, COUNT, WEFT_INT32, (next + 1) % RANKS, self->comm, NULL);
    }
    return weft_group_end();
}

static weft_status put(struct rank *self)
{
    weft_status status = weft_put_signal(self->send, 16, WEFT_INT32, (self->number + 1) % RANKS,
                                         self->window, 64, 1, self->comm, NULL);

    return status == WEFT_OK ? weft_wait_signal((self->number + 2) % RANKS, 1, 1, self->comm, NULL)
                             : status;
}

static weft_status take_step(struct rank *self, enum step step, weft_comm **made)
{
    switch (step) {
    case CREATE:
        return create(self);
    case REDUCE:
        return weft_all_reduce(self->send, self->recv, 8, WEFT_INT32, WEFT_SUM, self->comm, NULL);
    case PASS_ON:
    case PASS_ON_TAGGED:
        return pass_on(self, step == PASS_ON_TAGGED);
    case REGISTER:
        return weft_comm_window_register(self->comm, self->recv, COUNT * sizeof(int), &self->window,
                                         0);
    case PUT:
        return put(self);
    case DISAGREE_OR_SPLIT:
        if (job.options & DISAGREES)
            return weft_all_reduce(self->send, self->recv, self->number ? 8 : 9, WEFT_INT32,
                                   WEFT_SUM, self->comm, NULL);
        return weft_comm_split(self->comm, self->number / 2, 0, made, NULL);
    default:
        return weft_comm_shrink_to_survivors(self->comm, made, NULL, NULL);
    }
}

static void *run_rank(void *argument)
{
    struct rank *self = argument;
    weft_comm *made[STEPS] = { NULL };

    self->send = calloc(COUNT, sizeof(int));
    self->recv = calloc(COUNT, sizeof(int));
    for (enum step step = 0; step < STEPS; step++) {
        pthread_barrier_wait(&barrier);
        bool goes_on = !has_failed;
        pthread_mutex_lock(&lock);
        job.step = step;
        pthread_mutex_unlock(&lock);
        pthread_barrier_wait(&barrier);
        if (goes_on && take_step(self, step, &made[step]) != WEFT_OK)
            has_failed = true;
    }
    for (enum step step = 0; step < STEPS; step++)
        if (made[step])
            weft_comm_abort(made[step]);
    if (self->comm)
        weft_comm_abort(self->comm);
    free(self->send);
    free(self->recv);
    return NULL;
}

static void run_job(const struct job *wanted)
{
    struct rank ranks[RANKS];
    pthread_t threads[RANKS];

    pthread_mutex_lock(&lock);
    job = *wanted;
    pthread_mutex_unlock(&lock);
    has_failed = false;
    if (weft_get_unique_id(&id) != WEFT_OK)
        abort();
    for (int i = 0; i < RANKS; i++) {
        ranks[i] = (struct rank){ .number = i };
        pthread_create(&threads[i], NULL, run_rank, &ranks[i]);
    }
    for (int i = 0; i < RANKS; i++)
        pthread_join(threads[i], NULL);
}

/* A damaged address is dialed, so the job gets a network in which there is nobody else. */
static void enter_own_network(void)
{
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    bool has_entered = unshare(CLONE_NEWNET) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    if (!has_entered || ioctl(fd, SIOCSIFFLAGS, &loopback) != 0) {
        perror("cannot make a network namespace");
        exit(EXIT_FAILURE);
    }
    close(fd);
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    enter_own_network();
    setenv("WEFT_SOCKET_IFNAME", "lo", 1);
    setenv("WEFT_LOG_LEVEL", "none", 0);
    pthread_barrier_init(&barrier, NULL, RANKS);
    for (int options = 0; options <= OVER_VERBS; options++) {
        run_job(&(struct job){ .options = (uint8_t)options });
        if (has_failed) {
            fputs("the undamaged job fails; WEFT_LOG_LEVEL=warn says why\n", stderr);
            exit(EXIT_FAILURE);
        }
        memcpy(clean_reads[options], job.reads, sizeof(job.reads));
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size <= sizeof(struct edit))
        return 0;
    struct job wanted = { .options = *data,
                          .nedits = MIN((size - 1) / sizeof(struct edit), MOST_EDITS) };
    memcpy(wanted.edits, data + 1, wanted.nedits * sizeof(struct edit));
    run_job(&wanted);
    return 0;
}
