/* `weft perf moe` and `weft verify`. */
#include "harness/gpu.h"

#define SMALL "--hidden 200 --experts 7 --top_k 3 -e 9 -f 4 --iters 2"

TEST(moe, perf_times_and_checks)
{
    struct command_result run = test_run("$weft perf moe -n 3 " SMALL " --format to_fp8");
    CHECKF(run.status == 0, "%s", run.err);
    CHECK_HAS(run.out, "3 ranks on host; 200 bfloat16 a token, top-3 of 7 experts");
    CHECK(test_count(run.out, "\n") == 2 + 3);

    run = test_run("$weft perf moe -n 2 --accel %s --device 0 -t 2 -G 2 --in_place --json " SMALL,
                   gpu_choose("cuda"));
    CHECKF(run.status == 0, "%s", run.err);
    json_object *rows = json_tokener_parse(run.out);
    CHECK(rows && json_object_array_length(rows) == 3);
    json_object_put(rows);
}

TEST(moe, perf_refuses_bad_options)
{
    static const char *const bad[] = { "--top_k 33", "--layout flat", "-b 9 -e 8", "-G 1",
                                       "extra" };

    for (size_t i = 0; i < LENGTH(bad); i++)
        CHECKF(test_run("$weft perf moe %s", bad[i]).status == 2, "%s", bad[i]);
}

TEST(moe, the_component_passes_verification)
{
    gpu_choose("cuda");
    struct command_result run = test_run("$weft verify coll/moe");

    CHECKF(run.status == 0, "%s%s", run.out, run.err);
    CHECK_HAS(run.out, "ok   dispatch_and_combine_are_right");
    CHECK_HAS(run.out, "ok   a_dispatch_names_a_bad_id");
}
