/* The collectives of a group share launches, and take as many blocks as their callers allow. */
#include <sys/param.h>

#include "dda/kernels/arguments.h"
#include "gpu/ranks.h"

#define CALLS 32
#define REGION (RANK_BYTES / 4 / (2 * CALLS)) /* ints of one call's input, or of its output */

static const size_t mixed_counts[] = { 1, 1000, 30001, 7, 16384, 255 };

static int32_t *region(const struct rank *self, size_t index)
{
    return (int32_t *)own[self->rank].buffer + index * REGION;
}

static int32_t input_of(int rank, size_t at)
{
    return (int32_t)(at % 1009) + 3 * rank;
}

static int32_t sum_of_inputs(const struct rank *self, size_t at)
{
    int32_t sum = 0;

    for (int rank = 0; rank < self->nranks; rank++)
        sum += input_of(rank, at);
    return sum;
}

static void fill(const struct rank *self)
{
    struct gpu_rank *rank = &own[self->rank];

    for (size_t at = 0; at < RANK_BYTES / 4; at++)
        ((int32_t *)rank->mirror)[at] = input_of(self->rank, at);
    REQUIRE(client_bind(0) && client_copy(rank->buffer, rank->mirror, RANK_BYTES, rank->stream));
}

static const int32_t *read_back(const struct rank *self)
{
    struct gpu_rank *rank = &own[self->rank];

    REQUIRE(client_copy(rank->mirror, rank->buffer, RANK_BYTES, rank->stream));
    REQUIRE_OK(outcome(self));
    return (const int32_t *)rank->mirror;
}

static void add_up(const struct rank *self, size_t from, size_t to, size_t count)
{
    REQUIRE_OK(weft_all_reduce(region(self, from), region(self, to), count, WEFT_INT32, WEFT_SUM,
                               self->comm, own[self->rank].stream));
}

/* Each rank cuts the same calls into groups of the length that the argument gives it. */
static void add_up_in_groups(struct rank *self)
{
    size_t per_group = ((const size_t *)self->argument)[self->rank];

    fill(self);
    for (size_t first = 0; first < CALLS; first += per_group) {
        REQUIRE_OK(weft_group_start());
        for (size_t call = first; call < MIN(first + per_group, CALLS); call++)
            add_up(self, call, CALLS + call, mixed_counts[call % LENGTH(mixed_counts)]);
        REQUIRE_OK(weft_group_end());
    }
    const int32_t *outputs = read_back(self) + CALLS * REGION;
    for (size_t at = 0; at < CALLS * REGION; at++) {
        bool is_result = at % REGION < mixed_counts[at / REGION % LENGTH(mixed_counts)];
        REQUIRE(outputs[at] ==
                (is_result ? sum_of_inputs(self, at) : input_of(self->rank, CALLS * REGION + at)));
    }
}

static void run_on(int nranks, void (*run)(struct rank *self), const void *argument)
{
    job_run((struct job){ .nranks = nranks, .as_threads = true, .run = run, .argument = argument });
}

TEST(gpu_groups, short_and_long_collectives_of_a_group_are_one_launch)
{
    equip("cuda");
    run_on(3, add_up_in_groups, (const size_t[]){ CALLS, CALLS, CALLS });
    CHECK(real_gpu() || gpu_double_state()->launches == 3);
}

TEST(gpu_groups, ranks_may_group_the_same_calls_differently)
{
    equip("cuda");
    run_on(4, add_up_in_groups, (const size_t[]){ CALLS, 1, 5, 12 });
}

static void add_up_across_hosts(struct rank *self)
{
    const int *nhosts = self->argument;

    /* Each takes one block. Across hosts, some ranks need more scratch than its shared memory. */
    size_t count = *nhosts > 1 ? 2000 : 100;

    REQUIRE(client_bind(0));
    REQUIRE_OK(job_create(self, job_on_host(self->rank * *nhosts / self->nranks, PLANS)));
    fill(self);
    REQUIRE_OK(weft_group_start());
    for (size_t call = 0; call < CALLS; call++)
        add_up(self, call, CALLS + call, count);
    REQUIRE_OK(weft_group_end());
    const int32_t *outputs = read_back(self) + CALLS * REGION;
    for (size_t call = 0; call < CALLS; call++)
        for (size_t at = call * REGION; at < call * REGION + count; at++)
            REQUIRE(outputs[at] == sum_of_inputs(self, at));
}

/* Four blocks take four calls.
 */
TEST(gpu_groups, short_plans_of_a_group_share_launches)
{
    setenv("NCCL_MIN_CTAS", "4", 1);
    setenv("NCCL_MAX_CTAS", "4", 1);
    equip("cuda");
    for (int nhosts = 1; nhosts <= 4; nhosts *= 2) {
        long before = real_gpu() ? 0 : gpu_double_state()->launches;
        job_run((struct job){ .nranks = 4,
                              .as_threads = true,
                              .creates_itself = true,
                              .run = add_up_across_hosts,
                              .argument = &nhosts });
        long launches = real_gpu() ? 0 : gpu_double_state()->launches - before;
        CHECKF(launches <= 4 * (CALLS / 4 + 1), "%ld launches on %d hosts", launches, nhosts);
    }
}

static void differ_in_the_second_call(struct rank *self)
{
    REQUIRE_OK(weft_group_start());
    for (size_t call = 0; call < 3; call++)
        add_up(self, call, CALLS + call, call == 1 && self->rank ? 9 : 8);
    weft_group_end(); /* the peer may have failed already */
    REQUIRE(outcome(self) == WEFT_INVALID_USAGE);
    CHECK_HAS(weft_get_last_error(self->comm), "collective number 2");
    CHECK_HAS(weft_get_last_error(self->comm), "count");
}

TEST(gpu_groups, a_mismatch_in_a_shared_launch_names_its_own_call)
{
    equip("cuda");
    run_on(2, differ_in_the_second_call, NULL);
    run_on_each_path((struct job){ .nranks = 2, .run = differ_in_the_second_call });
}

/* The second reads what the first writes, and the third overwrites what the first reads. */
static void add_up_a_chain(struct rank *self)
{
    size_t count = *(const size_t *)self->argument;

    fill(self);
    REQUIRE_OK(weft_group_start());
    add_up(self, 0, 1, count);
    add_up(self, 1, 2, count);
    add_up(self, 3, 0, count);
    REQUIRE_OK(weft_group_end());
    const int32_t *results = read_back(self);
    for (size_t at = 0; at < count; at++)
        REQUIRE(results[2 * REGION + at] == self->nranks * sum_of_inputs(self, at) &&
                results[at] == sum_of_inputs(self, 3 * REGION + at));
}

TEST(gpu_groups, a_collective_waits_for_one_whose_buffers_it_touches)
{
    equip("cuda");
    for (size_t i = 0; i < LENGTH(mixed_counts); i++)
        run_on(2, add_up_a_chain, &mixed_counts[i]);
}

static _Atomic int widest_call;

static void note_blocks(const void *kernel, const void *argument)
{
    (void)kernel;
    widest_call = ((const struct dda_arguments *)argument)->calls->cut.blocks;
}

static void add_up_within_bounds(struct rank *self)
{
    REQUIRE(client_bind(0));
    REQUIRE_OK(weft_comm_init_rank_config(&self->comm, self->nranks, self->id, self->rank,
                                          self->argument));
    REQUIRE_OK(all_reduce(self, RANK_BYTES / 4, WEFT_INT32));
    REQUIRE_OK(outcome(self));
}

static int blocks_given(int min_blocks, int max_blocks)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.min_blocks = min_blocks;
    config.max_blocks = max_blocks;
    job_run((struct job){ .nranks = 2,
                          .as_threads = true,
                          .creates_itself = true,
                          .run = add_up_within_bounds,
                          .argument = &config });
    return widest_call;
}

TEST(gpu_blocks, a_communicator_keeps_its_bounds_unless_a_variable_has_others)
{
    equip("cuda");
    gpu_double_state()->on_launch = note_blocks;
    int usual = blocks_given(0, 0);

    CHECK(usual > 1 && blocks_given(0, 1) == 1);
    CHECK(blocks_given(usual + 1, 0) == usual + 1);
    setenv("NCCL_MAX_CTAS", "2", 1);
    CHECK(blocks_given(0, 1) == 2);
}
