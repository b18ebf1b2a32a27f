/* The example of a GPU algorithm, built as a vendor would: elsewhere, against an installed tree. */
#include "harness/gpu.h"

TEST(gpu_example, it_builds_outside_the_tree_passes_verify_and_is_picked_by_json)
{
    const char *accel = gpu_choose("cuda");
    const char *built = test_format("%s/tests/coll_push", test_build_dir());
    const char *choice = test_write(
        "push.json",
        test_format(
            "{ \"component_dirs\": [\"%s\"], \"coll\": { \"push\": { \"priority\": 99 } } }",
            built));

    setenv("GPU_DOUBLE_KERNELS", test_format("%s/kernels/cpu.so", built), 1);
    struct command_result result = test_run("$weft verify %s/coll_push.so", built);
    CHECKF(result.status == 0, "%s%s", result.out, result.err);
    CHECK_HAS(result.out, "ok   jobs_on_a_gpu");
    result = test_run("WEFT_CONFIG=%s $weft perf all_gather --accel %s -n 4 -t 4 --device 0 -G 2 "
                      "-b 64 -e 64K -f 4 --iters 3",
                      choice, accel);
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "# push/lines");
    CHECK_HAS(result.out, "values : 0 OK");
}
