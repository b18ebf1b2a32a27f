/* bench/moe/cluster on the double, whose NICs count what crosses. */
#include "harness/gpu.h"

TEST(moe, a_gpu_token_crosses_once_to_each_host_and_once_back)
{
    if (real_gpu())
        test_skip("`make bench-moe-cluster` runs it on a real GPU");
    gpu_choose("cuda");
    struct command_result result =
        test_run("b=%s; GPU_DOUBLE_KERNELS=$b/tests/doubles/libnics.so NCCL_MAX_CTAS=3 "
                 "$b/bin/moe-cluster-bench -H 65536 -b 1 -w 40 2+1 7",
                 test_build_dir());

    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, " 1.001 right\n");
}
