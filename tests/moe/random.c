/* Seeded shapes and routings against the reference, and the orders in which calls may come. */
#include <weft/resources.h>

#include "moe/model.h"
#include "moe/rank.h"

#define NO_P2P "{'topo': {'p2p_disable': 1}}"
#define BLOCKS(count) "{'accel': {'cuda': {'max_blocks': " #count "}}}"

static const struct moe_job jobs[] = {
    { "on_one_cpu_rank", .nranks = 1 },
    { "on_cpu_processes", .nranks = 3 },
    { "on_cpu_threads", 8, .as_threads = true },
    { "on_uneven_cpu_hosts", 6, .hosts = "010210" },
    { "on_cpus_that_cannot_map", 3, .as_threads = true, .settings = NO_P2P },
    { "on_one_gpu_rank", 1, .gpu = "hip" },
    { "on_gpu_processes", 2, .gpu = "cuda" },
    { "on_gpu_threads", 4, .gpu = "cuda", .as_threads = true },
    { "on_uneven_gpu_hosts", 4, .hosts = "0102", .gpu = "hip", .as_threads = true },
    { "on_gpus_that_cannot_map", 2, .gpu = "cuda", .as_threads = true, .settings = NO_P2P },
};

static const struct moe_job few_jobs[] = {
    { "on_cpus", 3, .as_threads = true },
    { "on_cpu_hosts", 4, .hosts = "0011", .as_threads = true },
    { "on_gpus", 3, .gpu = "cuda", .as_threads = true },
    { "on_gpu_hosts", 3, .hosts = "001", .gpu = "cuda", .as_threads = true },
};

static struct moe_trial trial_of(const struct moe_rank *self, struct weft_moe_config config)
{
    return (struct moe_trial){ .config = config, .rank = self->rank, .nranks = self->nranks };
}

static void try_shape(const struct moe_rank *self, struct weft_moe_config config, uint64_t seed,
                      unsigned trials)
{
    weft_moe *moe = moe_create(self, config);
    struct moe_trial trial = trial_of(self, config);

    for (uint64_t i = 0; i < trials; i++) {
        moe_trial_vary(&trial, seed * 100 + i);
        moe_require(&trial, moe_trial_place(&trial, self->arenas, moe));
        trial.dispatch.send_only = moe_mix(seed, i) % 3 == 0;
        trial.combine.send_only = moe_mix(seed, i) % 5 < 2;
        moe_require(&trial, moe_trial_run(&trial, moe, self->comm));
    }
    REQUIRE_OK(weft_moe_destroy(moe));
}

static void random_shapes_match(struct moe_rank *self)
{
    static const weft_datatype types[] = { WEFT_BFLOAT16, WEFT_FLOAT16, WEFT_FLOAT32 };
    static const size_t hidden[] = { 1, 7, 64, 128, 200, 272, 1040, 2304 };
    uint64_t first = getenv("TEST_SEED") ? strtoull(getenv("TEST_SEED"), NULL, 10) : 1;

    for (uint64_t seed = first; seed < first + LENGTH(hidden); seed++)
        try_shape(self,
                  (struct weft_moe_config){ .hidden = hidden[seed % LENGTH(hidden)],
                                            .max_tokens = 1 + moe_mix(seed, 2) % 24,
                                            .experts = 1 + (int)(moe_mix(seed, 3) % 24),
                                            .top_k = 1 + (int)(moe_mix(seed, 4) % 9),
                                            .buffers = (int)(seed % 3),
                                            .type = types[moe_mix(seed, 5) % LENGTH(types)] },
                  seed, 6);
}
MOE_TESTS(moe, jobs, random_shapes_match)

static const struct moe_job limit_jobs[] = {
    { "on_cpu_hosts", 3, .hosts = "001", .as_threads = true },
    { "on_one_gpu_rank", 1, .gpu = "cuda" },
    { "on_gpus", 2, .gpu = "cuda", .as_threads = true },
    { "on_gpu_hosts", 3, .hosts = "001", .gpu = "cuda", .as_threads = true },
};

/* Several chunks of a kernel's, several turns of the CPU's, and several stages of a put. */
static void large_shapes_match(struct moe_rank *self)
{
    static const struct weft_moe_config configs[] = {
        { 0, 16, 150, WEFT_MOE_MAX_EXPERTS, WEFT_MOE_MAX_TOP_K, .type = WEFT_BFLOAT16 },
        { 0, 48, 700, 10, 3, .type = WEFT_FLOAT16 },
        { 0, 7168, 96, 4, 2, .type = WEFT_FLOAT32 },
    };

    for (size_t i = 0; i < LENGTH(configs); i++)
        try_shape(self, configs[i], 50 + i, i < 2 ? 8 : 2);
}
MOE_TESTS(moe, limit_jobs, large_shapes_match)

/* The one block also puts the boxes; a block relays for several sources; teams differ in size. */
static const struct moe_job relay_jobs[] = {
    { "with_one_block", 3, .hosts = "001", .gpu = "cuda", true, BLOCKS(1) },
    { "with_fewer_blocks_than_sources", 4, .hosts = "0123", .gpu = "cuda", true, BLOCKS(3) },
    { "with_uneven_teams", 3, .hosts = "001", .gpu = "cuda", true, BLOCKS(4) },
};

/* Ragged routing gives the sources different numbers of pieces, and some pieces no entry. */
static void boxes_cross_in_pieces(struct moe_rank *self)
{
    try_shape(self, (struct weft_moe_config){ 0, 32768, 13, 8, 3, .type = WEFT_FLOAT32 }, 60, 5);
}
MOE_TESTS(moe, relay_jobs, boxes_cross_in_pieces)

static const struct weft_moe_config small = { 0, 96, 9, 7, 3, 2, WEFT_BFLOAT16 };

static void dispatch(const struct moe_rank *self, weft_moe *moe, struct moe_trial *trial)
{
    moe_require(trial, moe_trial_load_tokens(trial));
    REQUIRE_OK(weft_moe_dispatch(moe, &trial->dispatch, self->stream));
}

static void combine(const struct moe_rank *self, weft_moe *moe, struct moe_trial *trial)
{
    moe_require(trial, moe_trial_load_results(trial));
    REQUIRE_OK(weft_moe_combine(moe, &trial->combine, self->stream));
}

static void place_two(const struct moe_rank *self, weft_moe *moe, struct moe_trial trials[2],
                      uint64_t seed, bool share_buffer)
{
    for (int i = 0; i < 2; i++) {
        trials[i] = trial_of(self, small);
        moe_trial_vary(&trials[i], 2 * seed + (uint64_t)i);
        trials[i].buffer = share_buffer ? 0 : i;
        trials[i].is_in_place &= !share_buffer;
        moe_require(&trials[i], moe_trial_place(&trials[i], &self->arenas[i], moe));
    }
}

static void two_calls_are_in_flight(struct moe_rank *self)
{
    weft_moe *moe = moe_create(self, small);
    struct moe_trial trials[2];

    for (uint64_t seed = 0; seed < 6; seed++) {
        place_two(self, moe, trials, seed, false);
        for (int i = 0; i < 2; i++) {
            trials[i].dispatch.send_only = trials[i].combine.send_only = true;
            dispatch(self, moe, &trials[i]);
        }
        for (int i = 1; i >= 0; i--) {
            REQUIRE_OK(moe_finish(self, weft_moe_receive(moe, i, self->stream)));
            moe_require(&trials[i], moe_trial_check_rows(&trials[i]));
            combine(self, moe, &trials[i]);
        }
        for (int i = 0; i < 2; i++) {
            REQUIRE_OK(moe_finish(self, weft_moe_receive(moe, i, self->stream)));
            moe_require(&trials[i], moe_trial_check_sums(&trials[i]));
        }
    }
    REQUIRE_OK(weft_moe_destroy(moe));
}
MOE_TESTS(moe, few_jobs, two_calls_are_in_flight)

/* As in training: two dispatches in a row, two combines, and then each with its saved handle. */
static void handles_outlive_other_calls(struct moe_rank *self)
{
    weft_moe *moe = moe_create(self, small);
    struct moe_trial trials[2];

    for (uint64_t seed = 0; seed < 6; seed++) {
        place_two(self, moe, trials, seed, true);
        for (int i = 0; i < 2; i++)
            moe_require(&trials[i],
                        moe_trial_load_tokens(&trials[i]) && moe_trial_load_results(&trials[i]));
        REQUIRE_OK(weft_group_start());
        for (int i = 0; i < 2; i++)
            REQUIRE_OK(weft_moe_dispatch(moe, &trials[i].dispatch, self->stream));
        for (int i = 0; i < 2; i++)
            REQUIRE_OK(weft_moe_combine(moe, &trials[i].combine, self->stream));
        REQUIRE_OK(moe_finish(self, weft_group_end()));
        for (int i = 0; i < 2; i++) {
            moe_require(&trials[i],
                        moe_trial_check_rows(&trials[i]) && moe_trial_check_sums(&trials[i]));
            trials[i].dispatch.ids = NULL;
            moe_require(&trials[i], moe_trial_run(&trials[i], moe, self->comm));
        }
    }

    /* A rank that ends first must not take away what the others still read. */
    REQUIRE_OK(weft_comm_destroy(self->comm));
    self->of_job->comm = NULL;
    CHECK_FAILS(weft_moe_dispatch(moe, &trials->dispatch, self->stream), WEFT_INVALID_ARGUMENT,
                "communicator has been destroyed");
    REQUIRE_OK(weft_moe_destroy(moe));
}
MOE_TESTS(moe, few_jobs, handles_outlive_other_calls)

static void a_graph_replays_with_new_routing(struct moe_rank *self)
{
    struct moe_trial trial = trial_of(self, small);
    weft_moe *moe = moe_create(self, small);
    void *graph;

    trial.tokens = small.max_tokens;
    trial.layout = WEFT_MOE_BY_EXPERT;
    trial.is_weighted = true;
    trial.capacity = (size_t)self->nranks * small.max_tokens * (size_t)small.top_k;
    moe_require(&trial, moe_trial_place(&trial, self->arenas, moe));
    REQUIRE(client_begin_capture(self->stream));
    REQUIRE_OK(weft_moe_dispatch(moe, &trial.dispatch, self->stream));
    REQUIRE_OK(weft_moe_combine(moe, &trial.combine, self->stream));
    REQUIRE(client_end_capture(self->stream, &graph));
    for (trial.seed = 0; trial.seed < 6; trial.seed++) {
        trial.routing = trial.seed % 2 ? MOE_SKEWED : MOE_UNIFORM;
        moe_require(&trial, moe_trial_load_tokens(&trial) && moe_trial_load_results(&trial));
        REQUIRE(client_replay(graph, self->stream));
        REQUIRE_OK(moe_finish(self, WEFT_OK));
        moe_require(&trial, moe_trial_check_rows(&trial) && moe_trial_check_sums(&trial));
    }
    REQUIRE(client_destroy_graph(graph));
    REQUIRE_OK(weft_moe_destroy(moe));
}

static void an_exchange_outlasts_a_suspension(struct moe_rank *self)
{
    struct moe_trial trial = trial_of(self, small);
    weft_moe *moe = moe_create(self, small);

    for (uint64_t seed = 0; seed < 2; seed++) {
        REQUIRE_OK(weft_comm_suspend(self->comm));
        REQUIRE_OK(weft_comm_resume(self->comm));
        moe_trial_vary(&trial, seed);
        moe_require(&trial, moe_trial_place(&trial, self->arenas, moe) &&
                                moe_trial_run(&trial, moe, self->comm));
    }
    REQUIRE_OK(weft_moe_destroy(moe));
}

static const struct moe_job gpu_jobs[] = {
    { "on_gpus", 3, .gpu = "cuda", .as_threads = true },
    { "on_gpu_hosts", 3, .hosts = "001", .gpu = "cuda", .as_threads = true },
};
MOE_TESTS(moe, gpu_jobs, a_graph_replays_with_new_routing)
MOE_TESTS(moe, gpu_jobs, an_exchange_outlasts_a_suspension)
