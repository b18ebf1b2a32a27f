#include <pthread.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "exec/gpu/executor.h"
#include "json_text.h"
#include "testbed/testbed.h"

#define ARENAS TESTBED_EACH_OWN

struct test_rank {
    struct rank rank;
    int device;
    weft_stream streams[TESTBED_STREAMS];
    struct arena arenas[ARENAS]; /* on a GPU */
    weft_window *window;
    struct guarded_trial trials[TESTBED_MAX_CALLS];
    weft_stream chosen[TESTBED_MAX_CALLS];
    void *graph;
};

static const struct testbed_layout *layout;
static struct testbed_step step;
static struct test_rank test_ranks[TESTBED_MAX_RANKS];
static int rank_count;

static void (*each_does)(struct test_rank *self);

static void *run_part(void *argument)
{
    struct test_rank *self = argument;

    REQUIRE(!layout->gpu || rank_count == 1 || client_bind(self->device));
    each_does(self);
    return NULL;
}

static void each(void (*does)(struct test_rank *self), bool at_once)
{
    pthread_t threads[TESTBED_MAX_RANKS];
    int count = rank_count;

    each_does = does;
    for (int i = 0; i < count; i++)
        if (at_once && count > 1)
            REQUIRE(pthread_create(&threads[i], NULL, run_part, &test_ranks[i]) == 0);
        else
            run_part(&test_ranks[i]);
    for (int i = 0; i < count && at_once && count > 1; i++)
        pthread_join(threads[i], NULL);
}

static void settle(weft_status status)
{
    REQUIRE(status == WEFT_OK || (layout->non_blocking && status == WEFT_IN_PROGRESS));
    for (int i = 0; i < rank_count; i++) {
        while (weft_comm_get_async_error(test_ranks[i].rank.comm, &status) == WEFT_OK &&
               status == WEFT_IN_PROGRESS)
            weft_sleep(1e-3);
        REQUIRE_OK(status);
    }
}

static void create(struct test_rank *self)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.settings =
        layout->hosts
            ? job_on_host(self->rank.rank * layout->hosts / self->rank.nranks, layout->settings)
            : layout->settings;
    config.blocking = !layout->non_blocking;
    config.device = layout->gpu ? WEFT_DEVICE_CURRENT : WEFT_DEVICE_HOST;
    REQUIRE(!layout->gpu || client_bind(self->device));
    for (int i = 0; i < TESTBED_STREAMS; i++)
        REQUIRE(layout->gpu ? client_stream(&self->streams[i])
                            : weft_stream_create(&self->streams[i]) == WEFT_OK);
    for (int i = 0; layout->gpu && i < ARENAS; i++) {
        struct arena *arena = &self->arenas[i];
        arena->bytes = layout->arena_bytes;
        REQUIRE(client_alloc(CLIENT_PINNED, arena->bytes, (void **)&arena->mirror));
        REQUIRE(i == TESTBED_SHARED
                    ? weft_mem_alloc((void **)&arena->base, arena->bytes) == WEFT_OK
                    : client_alloc(i == TESTBED_MANAGED ? CLIENT_MANAGED : CLIENT_DEVICE,
                                   arena->bytes, (void **)&arena->base));
    }
    REQUIRE_OK(weft_comm_init_rank_config(&self->rank.comm, self->rank.nranks, self->rank.id,
                                          self->rank.rank, &config));
}

static void register_window(struct test_rank *self)
{
    const struct arena *arena = &self->arenas[TESTBED_SHARED];

    REQUIRE_OK(weft_comm_window_register(self->rank.comm, arena->base, arena->bytes, &self->window,
                                         WEFT_WINDOW_SYMMETRIC));
    json_object *facts = job_inspect(self->rank.comm);
    number_fp8_is_fnuz = flag_of(json_object_object_get(facts, "accel"), "fp8_is_fnuz");
    json_object_put(facts);
}

static size_t own_choice(const struct test_rank *self, uint64_t seed, int what, size_t choices)
{
    return (weft_hash_mix(weft_hash_mix(seed, self->rank.rank), what + 1) >> 16) % choices;
}

static void mirror(struct test_rank *self, bool to_device)
{
    for (int i = 0; layout->gpu && i < ARENAS; i++) {
        const struct arena *arena = &self->arenas[i];
        REQUIRE(client_copy(to_device ? arena->base : arena->mirror,
                            to_device ? arena->mirror : arena->base, arena->used,
                            self->streams[0]));
    }
    REQUIRE(!layout->gpu || client_synchronize(self->streams[0]));
}

static void prepare(struct test_rank *self)
{
    for (int i = 0; i < ARENAS; i++)
        self->arenas[i].used = 0;
    for (int i = 0; i < step.count; i++) {
        struct testbed_call call = step.calls[i];
        if (step.ranks_differ) {
            call.skew = own_choice(self, call.seed, 0, 2) ? own_choice(self, call.seed, 1, 9) : 0;
            call.stream = own_choice(self, call.seed, 2, TESTBED_STREAMS);
            call.in_place =
                call.kind == TRIAL_ALL_TO_ALLV ? call.in_place : own_choice(self, call.seed, 3, 2);
        }
        call.memory =
            call.memory == TESTBED_EACH_OWN ? own_choice(self, call.seed, 4, 2) : call.memory;
        self->chosen[i] = call.stream == 0 && step.null_stream && rank_count == 1
                              ? NULL
                              : self->streams[call.stream];
        self->trials[i] = (struct guarded_trial){
            .trial = { call.kind, call.type, call.op, call.root, call.count, call.in_place,
                       call.seed },
            .mem_alloc = call.memory == TESTBED_SHARED,
            .skew = call.skew,
            .late_scalar = call.device_scalar,
            .arena = layout->gpu ? &self->arenas[call.memory] : NULL,
        };
        guarded_begin(&self->trials[i], &self->rank);
    }
    mirror(self, true);
}

static void begin_capture(struct test_rank *self)
{
    REQUIRE(client_begin_capture(self->streams[0]));
    for (int i = 1; i < TESTBED_STREAMS; i++)
        REQUIRE(client_order(self->streams[0], self->streams[i]));
}

static void end_capture(struct test_rank *self)
{
    for (int i = 1; i < TESTBED_STREAMS; i++)
        REQUIRE(client_order(self->streams[i], self->streams[0]));
    REQUIRE(client_end_capture(self->streams[0], &self->graph));
}

static void replay(struct test_rank *self)
{
    REQUIRE(client_replay(self->graph, self->streams[0]));
}

static void make_calls(struct test_rank *first, int count)
{
    bool grouped =
        step.ranks_differ ? own_choice(first, step.calls->seed, 5, 3) == 0 : step.grouped;

    /* A GPU may run a group's sends only after its collective, so there all ranks group alike. */
    grouped = layout->gpu ? step.grouped : grouped;
    if (step.ranks_differ && own_choice(first, step.calls->seed, 6, 16) == 0)
        weft_sleep(3e-3);
    if (grouped)
        REQUIRE_OK(weft_group_start());
    for (int i = 0; i < step.count; i++)
        for (struct test_rank *self = first; self < first + count; self++)
            REQUIRE_OK(trial_call(&self->trials[i].trial, self->chosen[i]));
    if (grouped)
        REQUIRE_OK(weft_group_end());
}

static void make_own_calls(struct test_rank *self)
{
    make_calls(self, 1);
}

static void finish(struct test_rank *self)
{
    for (int i = 0; i < TESTBED_STREAMS; i++)
        REQUIRE(layout->gpu ? client_synchronize(self->streams[i])
                            : weft_stream_synchronize(self->streams[i]) == WEFT_OK);
    REQUIRE(!layout->gpu || !step.null_stream || client_synchronize(NULL));
}

static void validate(struct test_rank *self)
{
    const struct trial *first = &self->trials->trial;

    mirror(self, false);
    for (size_t at = 0; at < MIN((size_t)testbed_filters()->print_values, trial_recv_bytes(first));
         at++)
        printf("%s%02x", at ? " " : "\n     output: ", (unsigned char)first->recv[at]);
    for (int i = 0; i < step.count; i++)
        if (!guarded_end(&self->trials[i]))
            test_stop();
    if (*step.algorithm)
        CHECK_HAS(job_last_algorithm(self->rank.comm), step.algorithm);
}

static void run_step(void)
{
    bool is_long = step.count > 10;

    /* A graph runs twice, the second time on inputs that it has not seen. */
    for (int run = 0; run < 1 + step.graph; run++) {
        for (int i = 0;
             i < step.count && !step.ranks_differ && step.calls[i].memory != TESTBED_EACH_OWN; i++)
            step.calls[i].seed += 4 * run;
        each(prepare, is_long);
        if (step.graph && !run)
            each(begin_capture, false);
        if (!step.graph && testbed_filters()->multithread)
            each(make_own_calls, true);
        else if (!run)
            make_calls(test_ranks, rank_count);
        if (step.graph && !run)
            each(end_capture, false);
        if (step.graph)
            each(replay, false);
        each(finish, false);
        settle(WEFT_OK);
        each(validate, is_long);
    }
    for (int i = 0; step.graph && i < rank_count; i++)
        REQUIRE(client_destroy_graph(test_ranks[i].graph));
}

static void finalize(struct test_rank *self)
{
    weft_status status = weft_comm_finalize(self->rank.comm);
    CHECK(status == WEFT_OK || (layout->non_blocking && status == WEFT_IN_PROGRESS));
}

static void destroy(struct test_rank *self)
{
    CHECK_STATUS(weft_comm_window_deregister(self->rank.comm, self->window), WEFT_OK);
    CHECK_STATUS(weft_comm_destroy(self->rank.comm), WEFT_OK);
    for (int i = 0; !layout->gpu && i < TESTBED_STREAMS; i++)
        CHECK_STATUS(weft_stream_destroy(self->streams[i]), WEFT_OK);
    CHECK_STATUS(weft_mem_free(self->arenas[TESTBED_SHARED].base), WEFT_OK);
}

void testbed_serve(struct rank *child)
{
    const struct testbed *testbed = child->argument;

    layout = &testbed->layout;
    for (int i = 0; i < layout->children; i++) {
        close(testbed->pipes[i][1]);
        if (i != child->rank)
            close(testbed->pipes[i][0]);
    }
    int devices = layout->gpu ? gpu_open_client() : 1;
    for (int rank = testbed_first_rank(layout, child->rank);
         rank < testbed_first_rank(layout, child->rank + 1); rank++, rank_count++) {
        test_ranks[rank_count].rank =
            (struct rank){ .rank = rank, .nranks = testbed->nranks, .id = child->id };
        test_ranks[rank_count].device = rank / layout->ranks_per_device % devices;
    }
    weft_group_start();
    each(create, false);
    settle(weft_group_end());
    if (layout->gpu) {
        weft_group_start();
        each(register_window, false);
        settle(weft_group_end());
    }

    if (layout->path && child->rank == 0)
        CHECK_HAS(weft_path_name(test_ranks->rank.comm->gpu->fifos, testbed->nranks - 1),
                  layout->path);
    if (getenv("GPU_DOUBLE_APART") && child->rank == 0) /* the other pairs keep their access */
        CHECK_HAS(weft_path_name(test_ranks->rank.comm->gpu->fifos, 1), "peer");

    FILE *steps = fdopen(testbed->pipes[child->rank][0], "r");
    while (fread(&step, offsetof(struct testbed_step, calls), 1, steps) &&
           fread(step.calls, sizeof(*step.calls), step.count, steps))
        run_step();
    fclose(steps);
    each(finalize, false);
    settle(WEFT_OK);
    each(destroy, false);
}
