/* The testbed on host memory. */
#include "testbed/sweeps.h"

/* Pieces are tiny, so that small buffers already take several chunks, slices and waves. */
#define DDA(settings) "{'coll': {'select': 'dda', 'dda': {'chunk_bytes': 256, " settings "}}}"
#define PLAN(net, algorithm)                                                                       \
    "{'engine': {'message_bytes': 512, 'lanes': 3}, 'net': {'select': '" net "', "                 \
    "'shm': {'ring_bytes': 4100}}, 'coll': {'select': 'plan', 'plan': {" algorithm "}}}"

#define STAGED "'mapped_min': 'unlimited', 'single_copy_min': 'unlimited', "
#define IN_PLACE "'mapped_min': 1, 'single_copy_min': 1, 'adapt': false, "
#define LATENCY "'latency_max': 'unlimited'"
#define DIRECT "'latency_max': 0"
#define RING "'latency_max': 0, 'direct_max_ranks': 0"
#define MODE(name, settings, memory, all_reduce)                                                   \
    {                                                                                              \
        name, settings, memory, all_reduce, 0, 60, 12                                              \
    }

static const struct mode modes[] = {
    { "defaults", NULL, TESTBED_EACH_OWN, "dda/", 0, 60, 18 },
    MODE("dda_staged_one_shot", DDA(STAGED "'one_shot_max': 'unlimited'"), TESTBED_PLAIN,
         "dda/one_shot"),
    MODE("dda_staged_two_shot", DDA(STAGED "'one_shot_max': 0, 'streaming_min': 0"), TESTBED_PLAIN,
         "dda/two_shot"),
    MODE("dda_single_copy", DDA(IN_PLACE "'one_shot_max': 300"), TESTBED_PLAIN, "dda/two_shot"),
    MODE("dda_mapped", DDA(IN_PLACE "'one_shot_max': 300"), TESTBED_SHARED, "dda/two_shot"),
    MODE("dda_adapting", DDA("'mapped_min': 1, 'single_copy_min': 1, 'streaming_min': 0"),
         TESTBED_EACH_OWN, "dda/"),
    MODE("dda_mapped_beside_staged",
         DDA("'mapped_min': 1, 'single_copy_min': 'unlimited', 'one_shot_max': 2000"),
         TESTBED_EACH_OWN, "dda/two_shot"),
    MODE("plan_shm_latency", PLAN("shm", LATENCY), TESTBED_PLAIN, "plan/doubling"),
    MODE("plan_shm_direct", PLAN("shm", DIRECT), TESTBED_PLAIN, "plan/direct"),
    MODE("plan_shm_ring", PLAN("shm", RING), TESTBED_PLAIN, "plan/ring"),
    MODE("plan_tcp_latency", PLAN("tcp", LATENCY), TESTBED_PLAIN, "plan/doubling"),
    MODE("plan_tcp_direct", PLAN("tcp", DIRECT), TESTBED_PLAIN, "plan/direct"),
    MODE("plan_tcp_ring", PLAN("tcp", RING), TESTBED_PLAIN, "plan/ring"),
};

static void run_on(const struct mode *mode, void (*sweep)(struct testbed *), const int children[],
                   int ranks_per_child)
{
    bool ran = false;

    for (; *children; children++)
        ran |= testbed_run((struct testbed_layout){ .children = *children,
                                                    .ranks_per_child = ranks_per_child,
                                                    .settings = mode->settings },
                           sweep, mode);
    if (!ran)
        test_skip("the UT_ variables rule it out");
}

static void matrix(const void *mode)
{
    run_on(mode, sweep_matrix, (int[]){ 1, 2, 3, 5, 8, 0 }, 1);
}

static void sequences(const void *mode)
{
    run_on(mode, sweep_sequences, (int[]){ 2, 4, 7, 11, 0 }, 1);
}

static void several_ranks_per_process(const void *mode)
{
    run_on(mode, sweep_call_modes, (int[]){ 1, 2, 0 }, 3);
    run_on(mode, sweep_sequences, (int[]){ 1, 3, 0 }, 2);
}

__attribute__((constructor)) static void add_modes(void)
{
    for (const struct mode *mode = modes; mode < modes + LENGTH(modes); mode++) {
        test_add("matrix", mode->name, matrix, mode);
        test_add("sequences", mode->name, sequences, mode);
        if (!strstr(mode->name, "tcp") && !strstr(mode->name, "staged_"))
            test_add("layouts", mode->name, several_ranks_per_process, mode);
    }
}

#define FORCED(name)                                                                               \
    "{'engine': {'message_bytes': 512}, 'tuning': {'a': {'use': 'plan/" name                       \
    "'}, 'b': {'use': 'plan/bundled'}}}"

TEST(layouts, plans_across_even_and_uneven_hosts)
{
    static const struct mode forced[] = {
        MODE("rails", FORCED("rails"), TESTBED_PLAIN, "plan/rails"),
        MODE("ordered", FORCED("ordered"), TESTBED_PLAIN, "plan/ordered"),
    };

    for (int i = 0; i < 4; i++)
        if (!testbed_run((struct testbed_layout){ .children = i % 2 ? 5 : 6,
                                                  .ranks_per_child = 1,
                                                  .hosts = 3 - i % 2,
                                                  .settings = forced[i / 2].settings },
                         sweep_matrix, &forced[i / 2]))
            test_skip("the UT_ variables rule it out");
}

TEST(layouts, non_blocking_communicators_on_one_host_and_on_two)
{
    for (int hosts = 1; hosts <= 2; hosts++)
        if (!testbed_run(
                (struct testbed_layout){
                    .children = 2, .ranks_per_child = 2, .hosts = hosts, .non_blocking = true },
                sweep_call_modes, modes))
            test_skip("the UT_ variables rule it out");
}
