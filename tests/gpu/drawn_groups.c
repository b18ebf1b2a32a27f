/* Groups of collectives of every kind, drawn from a seed, which the ranks group alike or not. */
#include <sys/param.h>

#include "gpu/ranks.h"
#include "ordering/open.h"

#define MOST_CALLS 40

struct scenario {
    int nranks;
    const char *variables[3]; /* NAME=VALUE */
    bool groups_differ;
    bool one_rank_stages;
    int nhosts;     /* 0 is one */
    bool are_plans; /* which share a launch only if they have the same type and operator */
    bool checks_ordering;
};

/* A number below @p count. */
static size_t draw(unsigned *state, size_t count)
{
    return (size_t)rand_r(state) % count;
}

/* Ranks draw the same call from @p common, but their buffers lie as each likes in some. */
static struct guarded_trial draw_call(const struct rank *self, unsigned *common, size_t most_bytes)
{
    static const weft_datatype types[] = { WEFT_FLOAT32, WEFT_BFLOAT16, WEFT_UINT8, WEFT_INT64 };
    const struct scenario *scenario = self->argument;
    struct trial trial = { .seed = *common };

    trial.kind = (enum trial_kind)draw(common, TRIAL_ALL_TO_ALL + 1);
    trial.type = types[draw(common, LENGTH(types))];
    trial.op = draw(common, 2) ? WEFT_SUM : (weft_red_op)draw(common, NUMBER_MUL_SUM + 1);
    if (scenario->are_plans && draw(common, 8)) {
        trial.type = WEFT_BFLOAT16;
        trial.op = WEFT_AVG;
        trial.kind = draw(common, 6) ? trial.kind : TRIAL_ALL_TO_ALLV;
    }
    trial.root = (int)draw(common, (size_t)self->nranks);
    trial.count = 1 + draw(common, most_bytes / weft_type_size(trial.type));
    trial.in_place = draw(common, 4) >> (trial_is_uneven(trial.kind) ? 0 : self->rank % 2) & 1;

    size_t skew = draw(common, 16);
    skew += draw(common, 2) * (size_t)self->rank;

    /* Kernels load whole vectors, and the memory model cannot tell which bytes they then ignore. */
    if (scenario->checks_ordering) {
        trial.count = roundup(trial.count, 16);
        skew = 0;
    }
    return (struct guarded_trial){ .trial = trial, .skew = skew * weft_type_size(trial.type) };
}

static void run_groups(struct rank *self, struct arena *arena, void *stream, unsigned seed,
                       size_t most_bytes)
{
    const struct scenario *scenario = self->argument;
    struct guarded_trial calls[MOST_CALLS];
    unsigned common = seed, of_rank = seed + 1000 * (1 + (unsigned)self->rank);
    size_t count = 2 + draw(&common, most_bytes > 4096 ? 6 : MOST_CALLS - 1);

    arena->used = 0;
    for (size_t i = 0; i < count; i++) {
        calls[i] = draw_call(self, &common, draw(&common, 4) ? most_bytes : 64);
        calls[i].arena = arena;
        guarded_begin(&calls[i], self);
    }
    REQUIRE(client_copy(arena->base, arena->mirror, arena->used, stream));
    REQUIRE_OK(weft_group_start());
    for (size_t i = 0; i < count; i++) {
        REQUIRE_OK(trial_call(&calls[i].trial, stream));
        if (scenario->groups_differ && !draw(&of_rank, 2 + 4 * (size_t)self->rank)) {
            REQUIRE_OK(weft_group_end());
            REQUIRE_OK(weft_group_start());
        }
    }
    REQUIRE_OK(weft_group_end());
    REQUIRE(client_copy(arena->mirror, arena->base, arena->used, stream) &&
            client_synchronize(stream));
    for (size_t i = 0; i < count; i++)
        REQUIRE(guarded_end(&calls[i]));
}

static void run_all_sizes(struct rank *self)
{
    static const size_t most_bytes[] = { 100, 1000, 4096, 30000, 120000 };
    const struct scenario *scenario = self->argument;
    struct arena arena = { .bytes = RANK_BYTES };
    void *stream;

    REQUIRE(client_bind(scenario->checks_ordering ? self->rank : 0) && client_stream(&stream) &&
            client_alloc(CLIENT_DEVICE, arena.bytes, (void **)&arena.base) &&
            client_alloc(CLIENT_PINNED, arena.bytes, (void **)&arena.mirror));
    bool stages = scenario->one_rank_stages && self->rank == 1;
    REQUIRE_OK(
        job_create(self, job_on_host(self->rank * scenario->nhosts / self->nranks,
                                     stages ? "{'coll': {'dda': {'always_stage': true}}}" : NULL)));
    for (unsigned seed = 0; seed < (scenario->checks_ordering ? 4 : 20); seed++)
        run_groups(self, &arena, stream, seed, most_bytes[seed % LENGTH(most_bytes)]);
}

static void play(const struct scenario *scenario)
{
    for (size_t i = 0; i < LENGTH(scenario->variables) && scenario->variables[i]; i++)
        putenv((char *)scenario->variables[i]);
    if (scenario->checks_ordering) {
        open_ordering_double();
    } else {
        gpu_choose("cuda");
        gpu_open_client();
    }
    job_run((struct job){ .nranks = scenario->nranks,
                          .run = run_all_sizes,
                          .argument = scenario,
                          .as_threads = true,
                          .creates_itself = true });
}

#define SCENARIO(suite, name, ...)                                                                 \
    TEST(suite, name)                                                                              \
    {                                                                                              \
        play(&(struct scenario){ __VA_ARGS__ });                                                   \
    }

#define STAGED "WEFT_COLL_DDA_ALWAYS_STAGE=true"
#define NO_LINES "WEFT_COLL_DDA_FLAGGED_MAX=0"
#define BY_PLANS "WEFT_COLL=^dda"
#define EARLY_SHARES "WEFT_COLL_DDA_ONE_SHOT_MAX=20K"

SCENARIO(gpu_groups, drawn_calls_of_two_ranks, .nranks = 2, .variables = { EARLY_SHARES })
SCENARIO(gpu_groups, drawn_calls_of_two_ranks_staged, .nranks = 2,
         .variables = { STAGED, EARLY_SHARES })
SCENARIO(gpu_groups, drawn_calls_of_three_ranks, .nranks = 3,
         .variables = { EARLY_SHARES, "NCCL_MAX_CTAS=3" })
SCENARIO(gpu_groups, drawn_calls_of_four_ranks_staged, .nranks = 4, .variables = { STAGED })
SCENARIO(gpu_groups, drawn_calls_in_short_tiles, .nranks = 3,
         .variables = { STAGED, EARLY_SHARES, "WEFT_COLL_DDA_SCRATCH_BYTES=400K" })
SCENARIO(gpu_groups, drawn_calls_grouped_differently, .nranks = 3, .variables = { EARLY_SHARES },
         .groups_differ = true)
SCENARIO(gpu_groups, drawn_calls_grouped_differently_and_staged, .nranks = 2,
         .variables = { STAGED }, .groups_differ = true)
SCENARIO(gpu_groups, drawn_calls_that_one_rank_stages, .nranks = 3, .variables = { NO_LINES },
         .one_rank_stages = true, .groups_differ = true)
SCENARIO(gpu_groups, drawn_calls_that_one_rank_stages_in_equal_groups, .nranks = 3,
         .variables = { NO_LINES }, .one_rank_stages = true)
SCENARIO(gpu_groups, drawn_calls_in_one_shot, .nranks = 4, .variables = { NO_LINES },
         .groups_differ = true)
SCENARIO(gpu_groups, drawn_plans, .nranks = 3, .variables = { BY_PLANS, "NCCL_MIN_CTAS=6" },
         .are_plans = true)
SCENARIO(gpu_groups, drawn_plans_grouped_differently, .nranks = 3,
         .variables = { BY_PLANS, "NCCL_MIN_CTAS=8" }, .are_plans = true, .groups_differ = true)
SCENARIO(gpu_groups, drawn_plans_on_four_hosts, .nranks = 4, .nhosts = 4,
         .variables = { "NCCL_MIN_CTAS=8" }, .are_plans = true)
SCENARIO(gpu_groups, drawn_plans_on_two_hosts_grouped_differently, .nranks = 4, .nhosts = 2,
         .variables = { "NCCL_MIN_CTAS=8" }, .are_plans = true, .groups_differ = true)
SCENARIO(ordering, dda_with_one_rank_that_stages, .nranks = 3,
         .variables = { NO_LINES, "NCCL_MAX_CTAS=2" }, .one_rank_stages = true,
         .groups_differ = true, .checks_ordering = true)
SCENARIO(ordering, a_late_block_touches_no_buffer_in_a_trial_that_fails, .nranks = 3,
         .variables = { NO_LINES, "NCCL_MAX_CTAS=2", "GPU_DOUBLE_LATE_BLOCK=1" },
         .one_rank_stages = true, .groups_differ = true, .checks_ordering = true)
SCENARIO(ordering, dda_in_groups, .nranks = 3,
         .variables = { STAGED, EARLY_SHARES, "NCCL_MAX_CTAS=2" }, .checks_ordering = true)
SCENARIO(ordering, dda_in_groups_that_differ, .nranks = 3, .variables = { "NCCL_MAX_CTAS=2" },
         .groups_differ = true, .checks_ordering = true)
