/* bench/cluster on the double: its NICs, its plugin and its pretended hosts, under Weft. */
#include "harness/gpu.h"

static struct command_result run_bench(const char *options, const char *layout)
{
    if (real_gpu())
        test_skip("`make bench-cluster` runs it on a real GPU");
    gpu_choose("cuda");
    return test_run("b=%s; GPU_DOUBLE_KERNELS=$b/tests/doubles/libnics.so NCCL_MAX_CTAS=2 "
                    "$b/bin/cluster-bench -b 1 -c 2 -t 2 -w 40 %s weft %s "
                    "$b/lib/weft-compat/libnccl.so.2",
                    test_build_dir(), options, layout);
}

TEST(cluster_bench, every_pattern_is_right_over_the_emulated_nics)
{
    struct command_result result = run_bench("-s 1K,301K", "2+1");

    CHECKF(result.status == 0, "%s", result.err);
    CHECKF(test_count(result.out, " right\n") == 18, "%s", result.out);
}

/* Each rank sends once, so the busiest NIC has the least possible only if none is shared. */
TEST(cluster_bench, each_rank_has_the_nic_and_the_rail_that_the_plugin_gives_it)
{
    setenv("NCCL_DEBUG", "INFO", 1);
    struct command_result result = run_bench("-s 64K -p send", "2x2");

    CHECK_HAS(result.out, " 1.00 right\n");
    CHECK_HAS(result.err, "rank 0 sends to rank 2 over nccl, device rail0");
    CHECK_HAS(result.err, "rank 1 sends to rank 3 over nccl, device rail1");
}
