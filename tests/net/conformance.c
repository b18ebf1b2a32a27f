/* The conformance suite of `weft verify`, case by case, on each net component that runs here. */
#include "conformance/net.h"
#include "harness/gpu.h"
#ifdef HAVE_VERBS
#include "verbs/use_double.h"
#endif

#define PLUGIN (NET_REGISTERS | NET_FLUSHES)
#define VERBS                                                                                      \
    (NET_COPIES | NET_REFUSES | NET_CLASSES | NET_PATHS | NET_GPU | NET_CANCELS | NET_REGISTERS |  \
     NET_FLUSHES | NET_FUSES | NET_RDMA)

static const struct candidate {
    const char *suite, *component;
    unsigned features;
    const char *plugin, *plugin_abi;
} candidates[] = {
    { "net_shm", "shm", 0, NULL, NULL },
    { "net_tcp", "tcp",
      NET_CANCELS | NET_GPU | NET_PATHS | NET_REVERSES | NET_PROCESSES | NET_SENDS_MORE, NULL,
      NULL },
    { "net_nccl", "nccl", PLUGIN | NET_PROCESSES, "libnccl-net-weft-tcp.so", "12" },
#ifdef HAVE_VERBS
    { "net_ib_double", "ib", VERBS | NET_PUTS, NULL, NULL },
    { "net_ibcast_double", "ibcast", VERBS | NET_PUTS | NET_CAST | NET_FAULTS, NULL, NULL },
    { "net_ib_double_for_nccl", "nccl", PLUGIN | NET_GPU, "libnccl-net-weft-ib.so", "8" },
    { "net_ib_double_for_rccl", "nccl", PLUGIN | NET_GPU | NET_FUSES, "librccl-net-weft-ib.so",
      "10" },
    { "net_ibcast_double_for_nccl", "nccl", PLUGIN | NET_GPU | NET_FUSES,
      "libnccl-net-weft-ibcast.so", "9" },
    { "net_ibcast_double_for_rccl", "nccl", PLUGIN | NET_GPU | NET_FUSES,
      "librccl-net-weft-ibcast.so", "11" },
#endif
};

struct pairing {
    const struct candidate *candidate;
    const struct conformance_case *each;
};

/* The double of a NIC cannot reach a real GPU. */
static void offer_every_way_to_a_gpu(const struct candidate *candidate)
{
    if (candidate->features & NET_REGISTERS)
        unsetenv("TEST_GPU");
    gpu_choose(strstr(candidate->suite, "rccl") ? "hip" : "cuda");
    setenv("RCCL_FORCE_ENABLE_GDRDMA", "1", 1);
#ifdef HAVE_VERBS
    use_verbs_double()->every_dmabuf_is_gpu_memory = true;
#endif
}

static void run_pairing(const void *argument)
{
    const struct pairing *pairing = argument;

    if (pairing->each->needs & NET_GPU)
        offer_every_way_to_a_gpu(pairing->candidate);
    if (pairing->candidate->plugin) {
        setenv("NCCL_NET_PLUGIN",
               test_format("%s/lib/%s", test_build_dir(), pairing->candidate->plugin), 1);
        setenv("WEFT_NET_NCCL_MAX_VERSION", pairing->candidate->plugin_abi, 1);
    }
    setenv("NCCL_IBVERBS_LIB", test_format("%s/tests/doubles/libibverbs.so", test_build_dir()), 1);
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/faults", test_build_dir()), 1);
    conformance_run(pairing->each,
                    &(struct subject){ .name = pairing->candidate->component, .nranks = 1 });
}

__attribute__((constructor)) static void add_pairings(void)
{
    static struct pairing pairings[1024];
    struct pairing *next = pairings;

    for (const struct candidate *candidate = candidates;
         candidate < candidates + LENGTH(candidates); candidate++)
        for (const struct conformance_case *const *list = net_suite; *list; list++)
            for (const struct conformance_case *each = *list; each->name; each++)
                if (!(each->needs & ~candidate->features)) {
                    *next = (struct pairing){ candidate, each };
                    test_add(candidate->suite, each->name, run_pairing, next++);
                }
}

TEST(net, the_suite_runs_between_four_processes)
{
    struct command_result result = test_run("$weft verify net/tcp -n 4");
    CHECKF(result.status == 0 && strstr(result.out, "ok   four_ranks_all_to_all"), "%s%s",
           strstr(result.out, "FAIL") ? strstr(result.out, "FAIL") : result.out, result.err);
}

TEST(net, perf_measures_one_link)
{
    struct command_result result =
        test_run("$weft perf net --ms 20 --interval_ms 5 -b 1 -e 1M -f 1024 --counters");
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "# net: tcp");
    CHECK_HAS(result.out, "     1048576 ");
    CHECK_HAS(result.out, "hardware counter");
    CHECK_HAS(test_run("$weft perf net --device eth9").err, "tcp has no device \"eth9\"");
}
