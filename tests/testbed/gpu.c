/* The testbed on GPUs. With fewer than a layout asks for, its ranks share those that there are. */
#include <unistd.h>

#include "testbed/sweeps.h"

/* AMD's rows would send all but ungrouped calls of 8 ranks to plans. */
#define ANY_CALL                                                                                   \
    "'limits': {'gfx9': {'others': 'auto'}, 'gfx942': " OPEN_ROW ", 'gfx950': " OPEN_ROW "}"
#define OPEN_ROW "{'min_ranks': 1, 'in_group': true, 'others': 'auto'}"
#define DDA(settings) "{'coll': {'dda': {" ANY_CALL ", " settings "}}}"
#define SMALL_TILES "'scratch_bytes': '400K', 'flagged_max': 0, "
#define PLAN(settings)                                                                             \
    "{'engine': {'message_bytes': '2K'}, 'coll': {'select': 'plan', 'plan': {" settings "}}}"

static const struct mode defaults = {
    "defaults", DDA("'enable': true"), TESTBED_EACH_OWN, "flagged", 2, 40, 16
};
static const struct mode one_shot = {
    "one_shot", DDA(SMALL_TILES "'one_shot_max': 'unlimited'"), TESTBED_PLAIN, "one_shot", 2, 25, 14
};
static const struct mode two_shot = {
    "two_shot", DDA(SMALL_TILES "'one_shot_max': 0"), TESTBED_PLAIN, "two_shot", 2, 25, 14
};
static const struct mode staged = { "staged",
                                    DDA(SMALL_TILES "'one_shot_max': 0, 'always_stage': true"),
                                    TESTBED_EACH_OWN,
                                    "two_shot",
                                    2,
                                    25,
                                    14 };
static const struct mode latency = { "latency", PLAN(""), TESTBED_PLAIN, "plan/", 1, 12, 11 };
static const struct mode ring = {
    "ring", PLAN("'latency_max': 0, 'direct_max_ranks': 0"), TESTBED_PLAIN, "plan/ring", 1, 12, 11
};
static const struct mode rails = {
    "rails",
    "{'tuning': {'a': {'use': 'plan/rails'}}, 'engine': {'message_bytes': '8K'}}",
    TESTBED_PLAIN,
    "plan/rails",
    1,
    6,
    13
};
static const struct mode as_they_come = { "as_they_come", NULL, TESTBED_EACH_OWN, "", 1, 10, 17 };

static const struct mode plans = {
    "plans", "{'coll': {'select': 'plan'}}", TESTBED_EACH_OWN, "plan/", 1, 12, 16
};
static const struct mode staged_plans = {
    "staged_plans",
    "{'gpu': {'always_stage': true}, 'coll': {'select': 'plan'}}",
    TESTBED_EACH_OWN,
    "plan/",
    1,
    12,
    16
};

static void sweep_all(struct testbed *testbed)
{
    sweep_matrix(testbed);
    sweep_sequences(testbed);
    if (testbed->argument == &defaults || testbed->argument == &as_they_come)
        sweep_call_modes(testbed);
}

#define NO_P2P .variable = "NCCL_P2P_DISABLE", .value = "1"

static const struct gpu_test {
    const char *name;
    const struct mode *mode;
    struct testbed_layout layout;           /* with the make of the double */
    void (*sweep)(struct testbed *testbed); /* NULL is sweep_all() */
    const char *variable, *value;
    bool needs_double;
} gpu_tests[] = {
    { "1_rank", &defaults, .layout = { "cuda", 1, 1 } },
    { "2_ranks_in_one_process", &defaults, .layout = { "cuda", 1, 2, .ranks_per_device = 2 } },
    { "3_ranks_in_one_process", &defaults, .layout = { "hip", 1, 3, .non_blocking = true } },
    { "8_ranks_in_one_process", &defaults,
      .layout = { "cuda", 1, 8, .ranks_per_device = 2, .path = "peer" } },
    { "8_ranks_behind_the_default_gate", &as_they_come, .layout = { "hip", 1, 8, .path = "peer" } },
    { "3_ranks_pull_in_one_shot", &one_shot, .layout = { "cuda", 1, 3, .ranks_per_device = 3 } },
    { "8_ranks_pull_in_two_shots", &two_shot, .layout = { "cuda", 1, 8, .ranks_per_device = 8 } },
    { "2_ranks_stage_beside_windows", &staged, .layout = { "cuda", 1, 2 } },
    { "5_ranks_stage_beside_windows", &staged, .layout = { "hip", 1, 5 } },
    { "3_ranks_run_latency_plans", &latency, .layout = { "cuda", 1, 3 } },
    { "4_ranks_run_rings", &ring, .layout = { "hip", 1, 4 } },
    { "2_ranks_run_plans", &plans, .layout = { "cuda", 1, 2, .path = "peer" } },
    { "3_ranks_stage_their_plans", &staged_plans, .layout = { "cuda", 1, 3, .path = "peer" } },
    { "3_ranks_without_peer_access", &as_they_come, .layout = { "hip", 1, 3, .path = "shared" },
      NO_P2P },
    { "one_of_4_gpus_stands_apart", &as_they_come, .layout = { "cuda", 1, 4, .path = "shared" },
      sweep_sequences, "GPU_DOUBLE_APART", "3", true },
    { "one_of_3_gpus_has_too_many_peers", &as_they_come,
      .layout = { "cuda", 1, 3, .path = "shared" }, sweep_sequences, "GPU_DOUBLE_OUT_OF_PEERS", "2",
      true },
    { "2_processes", &as_they_come, .layout = { "cuda", 2, 1, .path = "peer" } },
    { "4_processes", &as_they_come, .layout = { "cuda", 4, 1, .ranks_per_device = 2 },
      sweep_sequences },
    { "8_processes_with_a_gpu_each", &as_they_come, .layout = { "hip", 8, 1, .path = "peer" },
      sweep_sequences },
    { "processes_of_1_2_and_3_gpus", &as_they_come, .layout = { "hip", 3, 1, .more_per_child = 1 },
      sweep_sequences },
    { "2_processes_without_peer_access", &as_they_come,
      .layout = { "cuda", 2, 1, .path = "shared" }, sweep_sequences, NO_P2P },
    { "processes_that_cannot_map_each_other", &as_they_come,
      .layout = { "cuda", 3, 1, .path = "shared" }, sweep_sequences, "GPU_DOUBLE_REFUSES_IPC", "1",
      true },
    { "2_hosts_over_tcp", &as_they_come, .layout = { "cuda", 1, 2, .hosts = 2, .path = "net" } },
    { "2_hosts_of_2_ranks", &rails, .layout = { "hip", 1, 4, .hosts = 2, .path = "net" } },
    { "2_hosts_of_2_processes", &as_they_come,
      .layout = { "cuda", 4, 1, .hosts = 2, .path = "net" }, sweep_sequences },
    { "long_calls_on_2_gpus", &staged, .layout = { "cuda", 1, 2 }, sweep_long_calls },
    { "long_calls_on_3_gpus", &defaults, .layout = { "cuda", 1, 3 }, sweep_long_calls },
    { "long_calls_by_plans", &plans, .layout = { "hip", 1, 2 }, sweep_long_calls },
    { "long_calls_between_hosts", &as_they_come, .layout = { "cuda", 1, 3, .hosts = 2 },
      sweep_long_calls },
};

static void run_gpu_test(const void *argument)
{
    const struct gpu_test *test = argument;
    struct testbed_layout layout = test->layout;

    if (test->needs_double && real_gpu())
        test_skip("a real GPU cannot be made to refuse");
    if (test->variable)
        setenv(test->variable, test->value, 1);
    /* Ranks that have to share a real GPU reach each other whatever the P2P level. */
    if (real_gpu() && layout.path && strcmp(layout.path, "shared") == 0)
        setenv("WEFT_GPU_PINNED_FIFOS", "1", 1);
    if (!real_gpu())
        setenv("GPU_MAX_HW_QUEUES", "4",
               1); /* HIP's default, which is enough with a GPU per rank */
    setenv("GPU_DOUBLE_DEVICES", "8", 1);
    layout.settings = test->mode->settings;
    layout.arena_bytes = layout.arena_bytes ? layout.arena_bytes : 48 << 20;
    if (!testbed_run(layout, test->sweep ? test->sweep : sweep_all, test->mode))
        test_skip("the UT_ variables rule it out");
}

TEST(gpu_testbed, every_count_of_gpus_up_to_8)
{
    for (int gpus = 1; gpus <= 8; gpus++)
        run_gpu_test(&(struct gpu_test){
            .mode = &as_they_come, .layout = { "hip", 1, gpus }, sweep_sequences });
}

static void broadcast_a_megabyte(struct testbed *testbed)
{
    testbed_send(testbed, &(struct testbed_step){
                              .count = 1,
                              .algorithm = "dda/two_shot",
                              .calls = { { TRIAL_BROADCAST, WEFT_INT8, .count = 1 << 20 } } });
}

/* Were all to read from the root, its links would carry the data once for each. */
TEST(gpu_testbed, a_long_broadcast_is_scattered_and_then_gathered)
{
    run_gpu_test(
        &(struct gpu_test){ .mode = &defaults, .layout = { "cuda", 1, 4 }, broadcast_a_megabyte });
}

static void broadcast_the_most_with_flags(struct testbed *testbed)
{
    for (int root = 0; root < 4; root++)
        testbed_send(testbed, &(struct testbed_step){
                                  .count = 1,
                                  .algorithm = "dda/flagged",
                                  .calls = { { TRIAL_BROADCAST, WEFT_INT8, .root = root,
                                               .count = (256 << 10) - (size_t)root } } });
}

/* On the double, that fills the lines of all senders in each of the 8 blocks. */
TEST(gpu_testbed, a_root_that_broadcasts_has_the_lines_of_all_ranks)
{
    run_gpu_test(&(struct gpu_test){
        .mode = &defaults, .layout = { "cuda", 1, 4 }, broadcast_the_most_with_flags });
}

static const struct gpu_test stress_tests[] = {
    { "back_to_back_calls_of_changing_size_kind_and_data", &defaults,
      .layout = { "cuda", 1, 8, .ranks_per_device = 8 } },
    { "the_same_by_plans_in_peer_memory", &plans, .layout = { "cuda", 1, 4, .path = "peer" } },
    { "the_same_through_pinned_memory", &plans, .layout = { "cuda", 1, 3, .path = "shared" },
      NO_P2P },
    { "the_same_over_tcp", &plans, .layout = { "cuda", 1, 4, .hosts = 2, .path = "net" } },
};

static void run_stress_test(const void *argument)
{
    struct gpu_test test = *(const struct gpu_test *)argument;
    struct mode mode = *test.mode;

    mode.steps = (real_gpu() ? 100 : 3) * (test.mode == &defaults ? real_gpu() ? 10 : 4 : 1);
    mode.largest = 15;
    test.mode = &mode;
    test.sweep = sweep_stress;
    test.layout.arena_bytes = 96 << 20;
    run_gpu_test(&test);
}

__attribute__((constructor)) static void add_gpu_tests(void)
{
    for (size_t i = 0; i < LENGTH(gpu_tests); i++)
        test_add("gpu_testbed", gpu_tests[i].name, run_gpu_test, &gpu_tests[i]);
    for (size_t i = 0; i < LENGTH(stress_tests); i++)
        test_add("gpu_stress", stress_tests[i].name, run_stress_test, &stress_tests[i]);
}
