/* What goes wrong on a GPU, with the ranks as threads. */
#include <weft/coll.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "gpu/ranks.h"
#ifdef HAVE_VERBS
#include "verbs/use_double.h"
#endif

#define OPEN_ROW "{'min_ranks': 1, 'in_group': true}"
#define KERNELS                                                                                    \
    "{'coll': {'dda': {'limits': {'gfx9': {}, 'gfx942': " OPEN_ROW ", 'gfx950': " OPEN_ROW "}}}}"

static void abort_while_waiting(struct rank *self)
{
    const size_t *count = self->argument;

    if (self->rank == 1) {
        weft_sleep(0.5);
        CHECK_STATUS(all_reduce(self, *count, WEFT_INT8), WEFT_OK);
        CHECK_FAILS(outcome(self), WEFT_REMOTE_ERROR, "rank 0");
        return;
    }
    double start = weft_now();
    REQUIRE_OK(weft_recv(own[0].buffer, *count, WEFT_INT8, 1, self->comm, own[0].stream));
    for (int i = 0; i < 20; i++)
        REQUIRE_OK(all_reduce(self, *count, WEFT_INT8));
    CHECKF(weft_now() - start < 0.4, "the calls did not return once enqueued");
    CHECK_STATUS(weft_comm_abort(self->comm), WEFT_OK);
    self->comm = NULL;
    CHECK(client_bind(0) && client_synchronize(own[0].stream) && weft_now() - start < 5);
}

static void wait_alone(struct rank *self)
{
    const size_t *count = self->argument;
    weft_status error = WEFT_OK;

    if (self->rank == 0) {
        REQUIRE_OK(all_reduce(self, *count, WEFT_INT8));
        weft_sleep(0.1);
        CHECK_STATUS(weft_comm_abort(self->comm), WEFT_OK);
        self->comm = NULL;
        CHECK(client_bind(0) && client_synchronize(own[0].stream));
    }
    while (self->rank && weft_comm_get_async_error(self->comm, &error) == WEFT_OK &&
           error == WEFT_OK)
        weft_sleep(0.01);
    CHECK(self->rank == 0 || strstr(weft_get_last_error(NULL), "has aborted"));
}

TEST(gpu_faults, f3_abort_releases_waiting_kernels_and_the_peer_gets_an_error)
{
    static const size_t counts[] = { 64, 1 << 20 };

    equip("cuda");
    for (size_t i = 0; i < LENGTH(counts); i++)
        job_run((struct job){ .nranks = 2,
                              .as_threads = true,
                              .settings = KERNELS,
                              .run = wait_alone,
                              .argument = &counts[i] });
    run_on_each_path((struct job){ .nranks = 2, .run = abort_while_waiting, .argument = counts });
}

static void (*real_abort)(void *context);

static void abort_and_linger(void *context)
{
    real_abort(context);
    weft_sleep(0.2);
}

TEST(gpu_faults, a_rank_that_is_slow_to_destroy_gives_its_peer_no_error)
{
    weft_comm *comms[2];

    equip("cuda");
    REQUIRE_OK(weft_comm_init_all(comms, 2, (int[]){ 0, 0 }));
    struct weft_gpu_ops lingering = *comms[0]->accel.gpu;
    real_abort = lingering.abort;
    lingering.abort = abort_and_linger;
    comms[0]->accel.gpu = &lingering;
    CHECK_STATUS(weft_comm_destroy(comms[0]), WEFT_OK);
    CHECK_STATUS(outcome(&(struct rank){ .rank = 1, .comm = comms[1] }), WEFT_OK);
    CHECK_STATUS(weft_comm_destroy(comms[1]), WEFT_OK);
}

struct quarrel {
    size_t counts[2];
    weft_datatype second_type;
    const char *settings, *words;
};

static void quarrel(struct rank *self)
{
    const struct quarrel *row = self->argument;

    weft_status status =
        all_reduce(self, row->counts[self->rank], self->rank ? row->second_type : WEFT_INT32);
    CHECK_FAILS(status == WEFT_OK ? outcome(self) : status, WEFT_INVALID_USAGE, row->words);
}

TEST(gpu_faults, f1_mismatched_calls_name_the_field)
{
    static const struct quarrel rows[] = {
        { { 64, 64 }, WEFT_FLOAT32, KERNELS, "ranks differ in the type of collective number 1" },
        { { 64, 1 << 20 }, WEFT_INT32, KERNELS, "ranks differ in the count" },
        { { 64, 64 }, WEFT_FLOAT32, PLANS, "ranks differ in the type" },
        { { 64, 1 << 20 },
          WEFT_INT32,
          "{'coll': {'dda': {'limits': {'sm_': {'allreduce': '1K'}, 'gfx': {'allreduce': '1K'}}}}}",
          "ranks differ in the count" },
    };

    equip("cuda");
    for (size_t i = 0; i < LENGTH(rows); i++)
        job_run((struct job){ .nranks = 2,
                              .as_threads = true,
                              .settings = rows[i].settings,
                              .run = quarrel,
                              .argument = &rows[i] });
}

static void receive_another_count(struct rank *self)
{
    const size_t *counts = self->argument;
    weft_status error = WEFT_OK;

    if (self->rank == 0) {
        REQUIRE_OK(weft_recv(own[0].buffer, counts[0], WEFT_INT8, 1, self->comm, own[0].stream));
        CHECK_FAILS(outcome(self), WEFT_INVALID_USAGE, "rank 1");
        return;
    }
    REQUIRE_OK(weft_send(own[1].buffer, counts[1], WEFT_INT8, 0, self->comm, own[1].stream));
    while (weft_comm_get_async_error(self->comm, &error) == WEFT_OK && error == WEFT_OK)
        weft_sleep(0.01);
}

TEST(gpu_faults, mismatches_are_named_over_every_kind_of_fifo)
{
    static const struct quarrel rows[] = {
        { { 64, 64 }, WEFT_FLOAT32, .words = "ranks differ in the type" },
        { { 64, 1 << 20 }, WEFT_INT32, .words = "ranks differ in the count" },
    };

    equip("cuda");
    for (size_t i = 0; i < LENGTH(rows); i++) {
        run_on_each_path((struct job){ .nranks = 2, .run = quarrel, .argument = &rows[i] });
        run_on_each_path((struct job){ .nranks = 2,
                                       .run = receive_another_count,
                                       .argument = rows[i].counts[0] == rows[i].counts[1]
                                                       ? (size_t[]){ 64, 65 }
                                                       : rows[i].counts });
    }
}

static void wait_for_an_idle_rank(struct rank *self)
{
    weft_status error = WEFT_OK;

    if (self->rank == 0) {
        REQUIRE_OK(all_reduce(self, 64, WEFT_INT8));
        CHECK_FAILS(
            outcome(self), WEFT_TIMEOUT,
            "in all_reduce(count 64, int8, sum), collective number 1, for rank 1, which is behind");
    }
    while (self->rank && weft_comm_get_async_error(self->comm, &error) == WEFT_OK &&
           error == WEFT_OK)
        weft_sleep(0.01);
}

TEST(gpu_faults, a_kernel_that_waits_past_the_deadline_says_for_whom)
{
    equip("cuda");
    setenv("WEFT_WAIT_TIMEOUT", "1.5", 1);
    job_run((struct job){
        .nranks = 2, .as_threads = true, .settings = KERNELS, .run = wait_for_an_idle_rank });
    run_on_each_path((struct job){ .nranks = 2, .run = wait_for_an_idle_rank });
}

TEST(gpu_faults, bad_buffers_streams_and_devices_are_refused_and_do_no_harm)
{
    static float on_host[16];
    weft_comm *comms[2];
    void *huge;

    equip("cuda");
    CHECK_FAILS(weft_comm_init_all(comms, 2, (int[]){ 0, 99 }), WEFT_INVALID_USAGE,
                "cannot use GPU 99");
    CHECK_FAILS(weft_mem_alloc(&huge, (size_t)1 << 50), WEFT_DEVICE_ERROR, "cannot allocate");
    REQUIRE_OK(weft_comm_init_all(comms, 2, (int[]){ 0, 0 }));
    if (!real_gpu()) /* some real ones do reach it */
        CHECK_FAILS(weft_all_reduce(on_host, own[0].buffer, 16, WEFT_FLOAT32, WEFT_SUM, comms[0],
                                    own[0].stream),
                    WEFT_INVALID_ARGUMENT, "is not memory that GPU 0 can reach");
    CHECK_FAILS(weft_broadcast(own[0].buffer, own[0].buffer, (size_t)1 << 42, WEFT_INT8, 0,
                               comms[0], own[0].stream),
                WEFT_INVALID_ARGUMENT, "ends before its");
    for (int streams = 1; streams <= 2; streams++) {
        weft_group_start();
        for (int rank = 0; rank < 2; rank++)
            weft_barrier(comms[rank], own[rank % streams].stream);
        if (streams == 1)
            CHECK_FAILS(weft_group_end(), WEFT_INVALID_USAGE, "ranks 0 and 1 are on one stream");
        else
            CHECK_STATUS(weft_group_end(), WEFT_OK);
    }
    for (int rank = 0; rank < 2; rank++)
        CHECK_STATUS(outcome(&(struct rank){ .rank = rank, .comm = comms[rank] }), WEFT_OK);
    for (int rank = 0; rank < 2; rank++)
        CHECK_STATUS(weft_comm_destroy(comms[rank]), WEFT_OK);
}

static void use_two_splits_in_a_group(struct rank *self)
{
    weft_comm *parts[2];

    for (int i = 0; i < 2; i++)
        REQUIRE_OK(weft_comm_split(self->comm, 0, 0, &parts[i], NULL));
    weft_group_start();
    for (int i = 0; i < 2; i++)
        weft_barrier(parts[i], own[self->rank].stream);
    CHECK_STATUS(weft_group_end(), WEFT_OK);
    for (int i = 0; i < 2; i++)
        CHECK_STATUS(outcome(&(struct rank){ .rank = self->rank, .comm = parts[i] }), WEFT_OK);
    for (int i = 0; i < 2; i++)
        CHECK_STATUS(weft_comm_destroy(parts[i]), WEFT_OK);
}

TEST(double_gpu, two_splits_share_a_stream_in_a_group)
{
    equip("cuda");
    run_on_each_path((struct job){ .nranks = 2, .run = use_two_splits_in_a_group });
}

TEST(gpu_faults, perf_runs_threads_graphs_and_windows)
{
    struct command_result result = test_run("$weft perf all_to_all --accel %s -n 4 -t 4 --device 0 "
                                            "-G 2 -R 2 -b 64 -e 1M -f 128 --iters 2",
                                            gpu_choose("hip"));
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "values : 0 OK");
}

TEST(double_gpu, each_driver_call_that_fails_in_turn_gives_an_error_and_leaks_nothing)
{
    weft_comm *comms[2];
    long failures = 0;

    equip("cuda");
    struct gpu_double *twin = gpu_double_state();
    if (!twin)
        test_skip("a real GPU cannot be made to fail");
    long allocations = twin->allocations;
    for (twin->fail_after = 1; weft_comm_init_all(comms, 2, (int[]){ 0, 0 }) != WEFT_OK;
         twin->fail_after = ++failures + 1) {
        CHECK_HAS(weft_get_last_error(NULL), "the CUDA driver gives");
        for (int rank = 0; rank < 2; rank++)
            weft_comm_destroy(comms[rank]);
        CHECKF(twin->allocations == allocations && twin->events == 0, "failure %ld leaks",
               failures);
    }
    CHECK(failures > 20);
    twin->fail_after = 1;
    CHECK_FAILS(weft_barrier(comms[0], NULL), WEFT_DEVICE_ERROR, "cannot launch a kernel on GPU 0");
    for (int rank = 0; rank < 2; rank++)
        weft_comm_destroy(comms[rank]);
    CHECK(twin->allocations == allocations && twin->events == 0);
}

#ifdef HAVE_VERBS
static void reduce_and_check(struct rank *self)
{
    struct arena arena = { .base = own[self->rank].buffer, .bytes = RANK_BYTES };
    struct guarded_trial guarded = { .trial = { .type = WEFT_BFLOAT16, .count = 700001 },
                                     .arena = &arena };
    void *handle = NULL;

    REQUIRE(client_bind(0) && client_alloc(CLIENT_PINNED, RANK_BYTES, (void **)&arena.mirror));
    if (self->argument)
        REQUIRE_OK(weft_comm_register(self->comm, arena.base, RANK_BYTES, &handle));
    guarded_begin(&guarded, self);
    REQUIRE(client_copy(arena.base, arena.mirror, arena.used, own[self->rank].stream));
    REQUIRE_OK(trial_call(&guarded.trial, own[self->rank].stream));
    REQUIRE(client_copy(arena.mirror, arena.base, arena.used, own[self->rank].stream));
    REQUIRE_OK(outcome(self));
    guarded_end(&guarded);
}

static void join_over_verbs(struct rank *self)
{
    REQUIRE_OK(
        job_create(self, test_format("{'host_id': '%d', 'net': {'select': 'ib'}}", self->rank)));
    reduce_and_check(self);
}

TEST(double_gpu, the_gdr_level_decides_whether_a_nic_gets_gpu_memory)
{
    struct verbs_double *twin = use_verbs_double();

    equip("cuda");
    if (real_gpu())
        test_skip("the double of a NIC cannot reach a real GPU");
    twin->device_count = 1;
    setenv("GPU_DOUBLE_MAJOR", "8", 1); /* which needs a flush */
    job_run((struct job){
        .nranks = 2, .as_threads = true, .creates_itself = true, .run = join_over_verbs });
    CHECK(twin->dmabuf_registrations == 0 && twin->registrations > 0);
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    for (int registered = 0; registered < 2; registered++) {
        twin->dmabuf_registrations = twin->reads = 0;
        job_run((struct job){ .nranks = 2,
                              .as_threads = true,
                              .creates_itself = true,
                              .run = join_over_verbs,
                              .argument = registered ? twin : NULL });
        CHECK(twin->dmabuf_registrations >= 2 + 2 * registered && twin->reads > 0);
    }
    CHECK(twin->mrs == 0);
}
#endif
