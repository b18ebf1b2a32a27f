/* Bad input, calls that differ, and ranks that stall or die. */
#include <signal.h>
#include <weft/resources.h>

#include "moe/rank.h"

#define BRIEF "{'wait': {'timeout': 20}}"

static const struct weft_moe_config config = { 0, 64, 8, 4, 2, 1, WEFT_BFLOAT16 };

static const struct moe_job jobs[] = {
    { "on_cpus", 2, .as_threads = true, .settings = BRIEF },
    { "on_gpus", 2, .gpu = "cuda", .as_threads = true, .settings = BRIEF },
};

static const struct moe_job jobs_and_hosts[] = {
    { "on_cpus", 2, .as_threads = true, .settings = BRIEF },
    { "on_cpu_hosts", 2, .hosts = "01", .as_threads = true, .settings = BRIEF },
    { "on_gpus", 2, .gpu = "cuda", .as_threads = true, .settings = BRIEF },
    { "on_gpu_hosts", 2, .hosts = "01", .gpu = "cuda", .as_threads = true, .settings = BRIEF },
};

static weft_moe *prepare(const struct moe_rank *self, struct moe_trial *trial)
{
    weft_moe *moe = moe_create(self, config);

    trial->config = config;
    trial->rank = self->rank;
    trial->nranks = self->nranks;
    trial->tokens = config.max_tokens;
    moe_require(trial, moe_trial_place(trial, self->arenas, moe) && moe_trial_load_tokens(trial) &&
                           moe_trial_load_results(trial));
    moe_meet(self);
    return moe;
}

/* The rank that meets the fault has the message, and passes it on to the others. */
static void expect_failure(const struct moe_rank *self, weft_moe *moe, struct moe_trial *trial,
                           const char *words)
{
    weft_status status = moe_finish(self, weft_moe_dispatch(moe, &trial->dispatch, self->stream));

    if (status == WEFT_OK)
        status = moe_finish(self, weft_moe_combine(moe, &trial->combine, self->stream));
    CHECK(status != WEFT_OK);
    CHECK_HAS(weft_get_last_error(self->comm), words);
    REQUIRE_OK(weft_moe_destroy(moe));
}

static void try_ids(const struct moe_rank *self, int64_t first, int64_t second, const char *words)
{
    struct moe_trial trial = { .has_wide_ids = true, .capacity = 16 };
    weft_moe *moe = prepare(self, &trial);
    int64_t *ids = moe_mirror_of(&trial, trial.dispatch.ids);

    if (self->rank == 1) {
        ids[5 * config.top_k] = first;
        ids[5 * config.top_k + 1] = second;
    }
    REQUIRE(moe_mirror(&trial, trial.inputs_at, trial.outputs_at, true));
    expect_failure(self, moe, &trial, words);
}

static void an_id_out_of_range_is_named(struct moe_rank *self)
{
    try_ids(self, 0, 1LL << 32, "token 5 of rank 1 names expert 4294967296, which does not exist");
}
MOE_TESTS(moe_faults, jobs, an_id_out_of_range_is_named)

static void a_negative_id_is_named(struct moe_rank *self)
{
    try_ids(self, -2, 0, "token 5 of rank 1 names expert -2");
}
MOE_TESTS(moe_faults, jobs, a_negative_id_is_named)

static void a_repeated_id_is_named(struct moe_rank *self)
{
    try_ids(self, 3, 3, "token 5 of rank 1 names expert 3 twice");
}
MOE_TESTS(moe_faults, jobs, a_repeated_id_is_named)

/* All 16 tokens go to one expert, whose rank lacks a row for the last. */
static void try_capacity(const struct moe_rank *self, enum weft_moe_layout layout)
{
    struct moe_trial trial = { .routing = MOE_ONE_EXPERT, .layout = layout, .capacity = 16 };
    weft_moe *moe = prepare(self, &trial);
    size_t row_bytes = config.hidden * weft_type_size(config.type);

    trial.dispatch.capacity = trial.combine.capacity = 15;
    expect_failure(self, moe, &trial, "has no row for token 7 of rank 1 within its capacity of 15");
    REQUIRE(moe_mirror(&trial, trial.outputs_at, trial.results_at, false));
    const uint8_t *rows = moe_mirror_of(&trial, trial.dispatch.rows);
    for (size_t at = 15 * row_bytes; at < 16 * row_bytes; at++)
        REQUIRE(rows[at] == MOE_UNTOUCHED);
}

static void a_rank_without_room_is_named(struct moe_rank *self)
{
    try_capacity(self, WEFT_MOE_BY_RANK);
}
MOE_TESTS(moe_faults, jobs, a_rank_without_room_is_named)

static void an_expert_without_room_is_named(struct moe_rank *self)
{
    try_capacity(self, WEFT_MOE_BY_EXPERT);
}
MOE_TESTS(moe_faults, jobs_and_hosts, an_expert_without_room_is_named)

static void padding_must_fit_too(struct moe_rank *self)
{
    struct moe_trial trial = { .routing = MOE_ONE_EXPERT,
                               .layout = WEFT_MOE_BY_EXPERT,
                               .capacity = 17 };
    weft_moe *moe = prepare(self, &trial);

    trial.dispatch.alignment = 10;
    expect_failure(self, moe, &trial, "needs 20 rows to pad its last group");
}
MOE_TESTS(moe_faults, jobs, padding_must_fit_too)

static void a_handle_of_another_shape_is_refused(struct moe_rank *self)
{
    struct moe_trial trial = { 0 };
    weft_moe *moe = prepare(self, &trial);

    if (self->rank == 1)
        trial.combine.count--;
    expect_failure(self, moe, &trial, "the handle of rank 1 is not from a dispatch");
}
MOE_TESTS(moe_faults, jobs, a_handle_of_another_shape_is_refused)

static void formats_that_differ_are_named(struct moe_rank *self)
{
    struct moe_trial trial = { .format = self->rank ? WEFT_MOE_TO_FP8 : WEFT_MOE_PLAIN };

    expect_failure(self, prepare(self, &trial), &trial, "a dispatch to fp8");
}
MOE_TESTS(moe_faults, jobs_and_hosts, formats_that_differ_are_named)

static void configs_that_differ_are_named(struct moe_rank *self)
{
    struct weft_moe_config own = config;
    weft_moe *moe;

    own.size = sizeof(own);
    own.top_k += self->rank;
    CHECK(weft_moe_create(self->comm, &own, &moe) != WEFT_OK && !moe);
    CHECK_HAS(weft_get_last_error(NULL), "top_k is 2 on rank 0 and 3 on rank 1");
}
MOE_TESTS(moe_faults, jobs, configs_that_differ_are_named)

static void a_stall_names_the_rank(struct moe_rank *self)
{
    struct moe_trial trial = { 0 };
    weft_moe *moe = prepare(self, &trial);
    weft_status error = WEFT_OK;

    REQUIRE_OK(weft_comm_set_timeout(self->comm, 0.3));
    if (self->rank == 0) {
        expect_failure(self, moe, &trial, "for rank 1, which is running");
        CHECK_HAS(weft_get_last_error(self->comm), "in moe_dispatch");
        return;
    }
    AWAIT(weft_comm_get_async_error(self->comm, &error) == WEFT_OK && error != WEFT_OK);
    REQUIRE_OK(weft_moe_destroy(moe));
}
MOE_TESTS(moe_faults, jobs_and_hosts, a_stall_names_the_rank)

static void a_death_names_the_rank(struct moe_rank *self)
{
    struct moe_trial trial = { 0 };
    weft_moe *moe = prepare(self, &trial);

    moe_require(&trial, moe_trial_run(&trial, moe, self->comm));
    if (self->rank == 1) {
        AWAIT(strstr(test_log(), "rank 0 is ready"));
        raise(SIGKILL);
    }
    fputs("rank 0 is ready\n", stderr);
    expect_failure(self, moe, &trial, "rank 1");
}

static const struct moe_job dying_jobs[] = {
    { "on_cpus", 2, .may_die = 2 },
    { "on_cpu_hosts", 2, .hosts = "01", .may_die = 2 },
    { "on_gpu_hosts", 2, .hosts = "01", .gpu = "cuda", .may_die = 2 },
};
MOE_TESTS(moe_faults, dying_jobs, a_death_names_the_rank)

#define CHECK_REFUSED(type, function, good, change, words)                                         \
    do {                                                                                           \
        struct type bad = (good);                                                                  \
        bad.change;                                                                                \
        CHECK_FAILS(function, WEFT_INVALID_ARGUMENT, words);                                       \
    } while (0)
#define BAD_CONFIG(change, words)                                                                  \
    CHECK_REFUSED(weft_moe_config, weft_moe_create(self->comm, &bad, &none), sized, change, words)
#define BAD_DISPATCH(change, words)                                                                \
    CHECK_REFUSED(weft_moe_dispatch, weft_moe_dispatch(moe, &bad, self->stream), trial.dispatch,   \
                  change, words)
#define BAD_COMBINE(change, words)                                                                 \
    CHECK_REFUSED(weft_moe_combine, weft_moe_combine(moe, &bad, self->stream), trial.combine,      \
                  change, words)

static void bad_arguments_leave_it_usable(struct moe_rank *self)
{
    struct moe_trial trial = { 0 };
    weft_moe *moe = prepare(self, &trial);
    struct weft_moe_properties properties = { .size = sizeof(properties) };
    struct weft_moe_config sized = config;
    weft_moe *none;

    sized.size = sizeof(sized);
    REQUIRE_OK(weft_moe_get_properties(moe, &properties));
    CHECK(properties.first_expert == 2 * self->rank && properties.local_experts == 2);
    BAD_CONFIG(size = 0, "size is not set");
    BAD_CONFIG(experts = 2049, "experts is 2049; it must be from 1 to 2048");
    BAD_CONFIG(top_k = 33, "top_k is 33");
    BAD_CONFIG(hidden = 0, "hidden is 0");
    BAD_CONFIG(max_tokens = 1 << 20, "max_tokens is 1048576");
    BAD_CONFIG(buffers = 3, "buffers is 3");
    BAD_CONFIG(type = WEFT_FLOAT8_E4M3, "fp8 is a format");
    BAD_DISPATCH(count = 9, test_format("rank %d has 9 tokens, so token 8 is past", self->rank));
    BAD_DISPATCH(tokens = NULL, "tokens is NULL");
    BAD_DISPATCH(handle = NULL, "handle is NULL");
    BAD_DISPATCH(rows = (void *)trial.dispatch.tokens, "tokens and rows overlap");
    BAD_DISPATCH(rows = properties.rows[0], "rows lies in the exchange's buffer 0");
    BAD_DISPATCH(ids = (const char *)trial.dispatch.ids + 1, "ids is not aligned");
    BAD_DISPATCH(id_type = WEFT_FLOAT32, "id_type is float32");
    BAD_DISPATCH(layout = 4, "layout 4 does not exist");
    BAD_DISPATCH(layout = WEFT_MOE_BY_EXPERT, "only a layout by rank has row_ids");
    BAD_DISPATCH(format = 3, "format 3 does not exist");
    BAD_DISPATCH(capacity = SIZE_MAX, "makes more than");
    BAD_DISPATCH(buffer = 1, "buffer is 1");
    BAD_COMBINE(row_weights = trial.dispatch.weights, "only a layout by expert takes row_weights");
    BAD_COMBINE(tokens = NULL, "tokens is NULL");
    if (self->job->gpu)
        CHECK(weft_moe_combine(
                  moe, &(struct weft_moe_combine){ sizeof(trial.combine), .handle = &sized },
                  self->stream) != WEFT_OK);
    CHECK_FAILS(weft_moe_receive(moe, 0, self->stream), WEFT_INVALID_USAGE, "no call in flight");

    trial.dispatch.send_only = true;
    REQUIRE_OK(weft_moe_dispatch(moe, &trial.dispatch, self->stream));
    CHECK_FAILS(weft_moe_combine(moe, &trial.combine, self->stream), WEFT_INVALID_USAGE,
                "has a moe_dispatch in flight");
    CHECK_FAILS(weft_moe_destroy(moe), WEFT_INVALID_USAGE, "receive it first");
    REQUIRE_OK(moe_finish(self, weft_moe_receive(moe, 0, self->stream)));
    moe_require(&trial, moe_trial_check_rows(&trial) && moe_trial_run(&trial, moe, self->comm));
    REQUIRE_OK(weft_moe_destroy(moe));
}
MOE_TESTS(moe_faults, jobs, bad_arguments_leave_it_usable)

/* The shape is that of decoding with a large model, with two calls in flight. */
static void memory_is_bounded_and_given_back(struct moe_rank *self)
{
    struct weft_moe_properties properties[2] = { { .size = sizeof(*properties) },
                                                 { .size = sizeof(*properties) } };
    struct weft_memory_stats stats[2] = { { .size = sizeof(*stats) }, { .size = sizeof(*stats) } };

    REQUIRE_OK(weft_comm_memory_stats(self->comm, &stats[0]));
    for (int i = 0; i < 2; i++) {
        weft_moe *moe = moe_create(
            self, (struct weft_moe_config){ 0, 7168, 128, i ? 2048 : 128, 8, 2, WEFT_BFLOAT16 });
        REQUIRE_OK(weft_moe_get_properties(moe, &properties[i]));
        REQUIRE_OK(weft_comm_memory_stats(self->comm, &stats[1]));
        CHECKF(stats[1].persistent + stats[1].suspendable <= 45 << 20, "it holds %zu bytes",
               (size_t)(stats[1].persistent + stats[1].suspendable));
        REQUIRE_OK(weft_moe_destroy(moe));
    }
    REQUIRE_OK(weft_comm_memory_stats(self->comm, &stats[1]));
    CHECK(properties[0].held_bytes == properties[1].held_bytes);
    CHECK(properties[0].held_bytes < 29 << 20);
    CHECK(stats[0].persistent == stats[1].persistent &&
          stats[0].suspendable == stats[1].suspendable);
}

/* As weft_torch.moe sets up a communicator that makes no other calls. */
#define LEAN                                                                                       \
    "{'gpu': {'fifo_bytes': '4M'}, 'engine': {'scratch_bytes': '256K'}, "                          \
    "'coll': {'dda': {'scratch_bytes': '1M'}}, 'accel': {'cuda': {'max_blocks': 32}}}"

static const struct moe_job eight[] = { { "on_gpus", 8, .gpu = "cuda", true, LEAN } };
MOE_TESTS(moe_faults, eight, memory_is_bounded_and_given_back)
