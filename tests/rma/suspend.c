/* Suspending gives GPU memory back to the driver, and all works again afterwards. */
#include <dlfcn.h>
#include <pthread.h>
#include <weft/resources.h>

#include "rma/rank.h"

#define MIB ((int64_t)1 << 20)

static pthread_barrier_t *all_ranks;

/*
 * By the driver's own count: allocations on the double, and bytes on a real GPU. Those are of all
 * its processes, so there nothing else may run beside this test.
 */
static int64_t in_use(void)
{
    bool is_hip = real_gpu() && strcmp(real_gpu(), "hip") == 0;
    size_t available = 0;
    size_t total = 0;

    pthread_barrier_wait(all_ranks);
    if (real_gpu()) {
        int (*get_info)(size_t *, size_t *) =
            dlsym(dlopen(is_hip ? "libamdhip64.so" : "libcuda.so.1", RTLD_NOW),
                  is_hip ? "hipMemGetInfo" : "cuMemGetInfo_v2");
        REQUIRE(get_info && get_info(&available, &total) == 0);
    }
    int64_t amount = real_gpu() ? (int64_t)(total - available) : gpu_double_state()->allocations;
    pthread_barrier_wait(all_ranks);
    return amount;
}

static struct weft_memory_stats stats_of(const struct rma_rank *self)
{
    struct weft_memory_stats stats = { .size = sizeof(stats) };

    REQUIRE_OK(weft_comm_memory_stats(self->comm, &stats));
    return stats;
}

static void use(const struct rma_rank *self)
{
    int next = (self->rank + 1) % self->nranks;
    int previous = (self->rank + self->nranks - 1) % self->nranks;

    rma_check_sum(self);
    weft_group_start();
    REQUIRE_OK(weft_send(self->outbox, 4, WEFT_INT32, next, self->comm, self->stream));
    REQUIRE_OK(weft_recv(self->inbox, 4, WEFT_INT32, previous, self->comm, self->stream));
    REQUIRE_OK(weft_group_end());
    REQUIRE_OK(rma_finish(self));
    rma_copy(self, self->mirror, self->inbox, 4 * sizeof(int));
    CHECK(((int *)self->mirror)[3] == self->nranks * (self->nranks + 5) / 2);
}

static void suspend_and_resume(struct rma_rank *self)
{
    for (int cycle = 0; cycle < 2; cycle++) {
        use(self);
        REQUIRE_OK(weft_signal((self->rank + 1) % self->nranks, 0, self->comm, self->stream));
        REQUIRE_OK(rma_finish(self));
        struct weft_memory_stats before = stats_of(self);
        int64_t held = in_use();

        REQUIRE_OK(weft_comm_suspend(self->comm));
        int64_t freed = held - in_use();
        struct weft_memory_stats after = stats_of(self);
        CHECK(after.is_suspended && after.suspendable == before.suspendable &&
              after.persistent == before.persistent && after.suspendable >= MIB);
        CHECKF(freed >= (real_gpu() ? (int64_t)after.suspendable : 1), "the driver got back %lld",
               (long long)freed);
        if (real_gpu() && self->rank == 0 && cycle == 0)
            printf("     %d ranks freed %lld MiB; each counts %lld MiB freed and %lld MiB kept\n",
                   self->nranks, (long long)(freed / MIB), (long long)after.suspendable / MIB,
                   (long long)after.persistent / MIB);
        CHECK_FAILS(weft_barrier(self->comm, self->stream), WEFT_INVALID_USAGE, "resume it first");
        CHECK_FAILS(weft_comm_suspend(self->comm), WEFT_INVALID_USAGE, "is suspended");

        REQUIRE_OK(weft_comm_resume(self->comm));
        CHECK(!stats_of(self).is_suspended && stats_of(self).suspendable == before.suspendable);
        REQUIRE_OK(weft_wait_signal((self->rank + self->nranks - 1) % self->nranks, 0, 1,
                                    self->comm, self->stream));
    }
    use(self);
    REQUIRE_OK(weft_comm_suspend(self->comm));
    CHECK_STATUS(weft_comm_finalize(self->comm), WEFT_OK);
}

/* A graph holds the addresses of the buffers, so it must still replay after a resume. */
static void suspend_beside_a_graph(struct rma_rank *self)
{
    void *graph;

    REQUIRE(client_begin_capture(self->stream));
    REQUIRE_OK(weft_barrier(self->comm, self->stream));
    REQUIRE(client_end_capture(self->stream, &graph));
    REQUIRE_OK(weft_comm_suspend(self->comm));
    CHECK(stats_of(self).is_suspended && stats_of(self).suspendable == 0);
    REQUIRE_OK(weft_comm_resume(self->comm));
    REQUIRE(client_replay(graph, self->stream));
    use(self);
    REQUIRE(client_destroy_graph(graph));
    /* The driver tells of a graph's end on a thread of its own. */
    for (int tries = 0; tries < 500 && !stats_of(self).suspendable; tries++)
        nanosleep(&(struct timespec){ 0, 10000000 }, NULL);
    CHECK(stats_of(self).suspendable > 0);
}

static void send_number(const struct rma_rank *self, int number)
{
    *(int *)self->mirror = number;
    rma_copy(self, self->outbox, self->mirror, sizeof(int));
    REQUIRE_OK(weft_send(self->outbox, 1, WEFT_INT32, 1, self->comm, self->stream));
    REQUIRE_OK(rma_finish(self));
}

static void expect_number(const struct rma_rank *self, int number)
{
    REQUIRE_OK(weft_recv(self->inbox, 1, WEFT_INT32, 0, self->comm, self->stream));
    rma_copy(self, self->mirror, self->inbox, sizeof(int));
    CHECKF(*(int *)self->mirror == number, "%d came in place of %d", *(int *)self->mirror, number);
}

/* The first message connects the link, where there is one. */
static void suspend_with_a_message_on_its_way(struct rma_rank *self)
{
    REQUIRE_OK(weft_comm_set_timeout(self->comm, 10));
    (self->rank ? expect_number : send_number)(self, 1);
    if (self->rank == 0)
        send_number(self, 111);
    REQUIRE_OK(weft_comm_suspend(self->comm));
    REQUIRE_OK(weft_comm_resume(self->comm));
    if (self->rank)
        expect_number(self, 111);
    (self->rank ? expect_number : send_number)(self, 222);
}

static void suspend_inside_groups(struct rma_rank *self)
{
    *(int *)self->mirror = 1;
    rma_copy(self, self->outbox, self->mirror, sizeof(int));
    for (int group = 0; group < 3; group++) {
        weft_group_start();
        if (group > 0)
            REQUIRE_OK(weft_comm_resume(self->comm));
        REQUIRE_OK(weft_all_reduce(self->outbox, self->outbox, 1, WEFT_INT32, WEFT_SUM, self->comm,
                                   self->stream));
        REQUIRE_OK(weft_comm_suspend(self->comm));
        REQUIRE_OK(weft_group_end());
        CHECK(stats_of(self).is_suspended);
    }
    weft_group_start();
    REQUIRE_OK(weft_comm_resume(self->comm));
    REQUIRE_OK(weft_comm_suspend(self->comm));
    REQUIRE_OK(weft_comm_resume(self->comm));
    REQUIRE_OK(weft_group_end());
    rma_copy(self, self->mirror, self->outbox, sizeof(int));
    CHECK(*(int *)self->mirror == 8);

    weft_group_start();
    REQUIRE_OK(weft_comm_suspend(self->comm));
    CHECK_FAILS(weft_barrier(self->comm, self->stream), WEFT_INVALID_USAGE, "resume it first");
    CHECK(weft_group_end() == WEFT_INVALID_USAGE && !stats_of(self).is_suspended);
}

static void run(struct rma_layout layout, void (*body)(struct rma_rank *self))
{
    pthread_barrierattr_t shared;

    all_ranks = test_shared(sizeof(*all_ranks));
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(all_ranks, &shared, (unsigned)layout.nranks);
    rma_run(&layout, 300000, body);
}

TEST(gpu_testbed, suspend_frees_memory_in_one_process)
{
    run((struct rma_layout){ "", 3, .gpu = "cuda", .as_threads = true }, suspend_and_resume);
}

TEST(gpu_testbed, suspend_frees_memory_between_processes)
{
    run((struct rma_layout){ "", 2, .gpu = "hip" }, suspend_and_resume);
}

TEST(gpu_testbed, suspend_frees_memory_on_2_hosts)
{
    run((struct rma_layout){ "", 2, 2, .gpu = "cuda" }, suspend_and_resume);
}

TEST(gpu_testbed, suspend_keeps_what_a_graph_uses)
{
    run((struct rma_layout){ "", 2, .gpu = "cuda", .as_threads = true }, suspend_beside_a_graph);
    CHECK_HAS(test_log(), "destroy such graphs first");
}

TEST(gpu_testbed, suspend_keeps_a_message_that_has_yet_to_be_received)
{
    run((struct rma_layout){ "", 2, .gpu = "cuda" }, suspend_with_a_message_on_its_way);
    CHECK_HAS(test_log(), "holds a message that has yet to be received");
    run((struct rma_layout){ "", 2, 2, .gpu = "cuda" }, suspend_with_a_message_on_its_way);
}

TEST(gpu_testbed, suspend_and_resume_keep_their_places_among_a_groups_calls)
{
    run((struct rma_layout){ "", 2, .gpu = "cuda" }, suspend_inside_groups);
}

TEST(suspend, and_resume_keep_their_places_among_a_groups_calls)
{
    run((struct rma_layout){ .name = "", .nranks = 2 }, suspend_inside_groups);
}

TEST(suspend, one_thread_may_resume_and_use_all_its_ranks_in_one_group)
{
    int devices[2] = { WEFT_DEVICE_HOST, WEFT_DEVICE_HOST };
    int values[2] = { 1, 2 };
    weft_comm *comms[2];

    REQUIRE_OK(weft_comm_init_all(comms, 2, devices));
    weft_group_start();
    for (int rank = 0; rank < 2; rank++) {
        for (int turn = 0; turn < 2; turn++) {
            REQUIRE_OK(weft_all_reduce(&values[rank], &values[rank], 1, WEFT_INT32, WEFT_SUM,
                                       comms[rank], NULL));
            REQUIRE_OK(weft_comm_suspend(comms[rank]));
            REQUIRE_OK(weft_comm_resume(comms[rank]));
        }
    }
    CHECK(weft_group_end() == WEFT_OK && values[0] == 6 && values[1] == 6);
    for (int rank = 0; rank < 2; rank++)
        CHECK_STATUS(weft_comm_destroy(comms[rank]), WEFT_OK);
}
