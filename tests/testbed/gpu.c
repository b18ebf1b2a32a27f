/* The testbed on GPUs. With fewer than a layout asks for, its ranks share those that there are. */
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

static const struct gpu_test {
    const char *name;
    const struct mode *mode;
    int children, ranks_per_child, hosts;
    const char *make; /* of the double */
    bool non_blocking;
} gpu_tests[] = {
    { "1_rank", &defaults, 1, 1, .make = "cuda" },
    { "2_ranks_in_one_process", &defaults, 1, 2, .make = "cuda" },
    { "3_ranks_in_one_process", &defaults, 1, 3, .make = "hip", .non_blocking = true },
    { "8_ranks_in_one_process", &defaults, 1, 8, .make = "cuda" },
    { "8_ranks_behind_the_default_gate", &as_they_come, 1, 8, .make = "hip" },
    { "3_ranks_pull_in_one_shot", &one_shot, 1, 3, .make = "cuda" },
    { "8_ranks_pull_in_two_shots", &two_shot, 1, 8, .make = "cuda" },
    { "5_ranks_stage_beside_windows", &staged, 1, 5, .make = "hip" },
    { "3_ranks_run_latency_plans", &latency, 1, 3, .make = "cuda" },
    { "4_ranks_run_rings", &ring, 1, 4, .make = "hip" },
    { "2_processes", &as_they_come, 2, 1, .make = "cuda" },
    { "4_processes", &as_they_come, 4, 1, .make = "cuda" },
    { "2_hosts_over_tcp", &as_they_come, 2, 1, 2, .make = "cuda" },
    { "2_hosts_of_2_ranks", &rails, 2, 2, 2, .make = "hip" },
};

static void sweep_all(struct testbed *testbed)
{
    sweep_matrix(testbed);
    sweep_sequences(testbed);
    if (testbed->argument == &defaults || testbed->argument == &as_they_come)
        sweep_call_modes(testbed);
}

static void run_gpu_test(const void *argument)
{
    const struct gpu_test *test = argument;
    struct testbed_layout layout = { test->make,
                                     test->children,
                                     test->ranks_per_child,
                                     .hosts = test->hosts,
                                     .non_blocking = test->non_blocking,
                                     .settings = test->mode->settings,
                                     .arena_bytes = 48 << 20 };

    setenv("GPU_DOUBLE_DEVICES", test->children > 1 ? "2" : "1", 1);
    layout.ranks_per_device = test->children == 1 && test->ranks_per_child == 8 ? 2 : 1;
    if (!testbed_run(layout, sweep_all, test->mode))
        test_skip("the UT_ variables rule it out");
}

__attribute__((constructor)) static void add_gpu_tests(void)
{
    for (size_t i = 0; i < LENGTH(gpu_tests); i++)
        test_add("gpu_bed", gpu_tests[i].name, run_gpu_test, &gpu_tests[i]);
}

TEST(gpu_stress, back_to_back_calls_of_changing_size_kind_and_data)
{
    struct mode mode = {
        "stress", defaults.settings, TESTBED_EACH_OWN, "", 0, real_gpu() ? 1000 : 10, 15
    };

    if (!testbed_run((struct testbed_layout){ "cuda", 1, 8, .settings = mode.settings,
                                              .arena_bytes = 96 << 20 },
                     sweep_stress, &mode))
        test_skip("the UT_ variables rule it out");
}
