/* The flags of nccl-tests, under `weft perf`. */
#include "harness/gpu.h"
#include "json_text.h"

TEST(cli, perf_runs_a_command_line_of_nccl_tests)
{
    static const struct {
        const char *flags, *heading;
    } rows[] = {
        { "-g 1", "ranks: 1 " },
        { "-g 2 -t 2", "ranks: 4 " },
        { "-g 1 -n 3 -z 1 -p 1", "ranks: 3 " },
        { "-z 2 -C 0 -S 0 -x 0 -D 0 -M 0 -I 0 -K 0", "ranks: 2 " },
    };

    setenv("WEFT_ACCEL", "host", 1);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        struct command_result result =
            test_run("$weft perf all_reduce_perf -b 8 -e 1K -f 16 %s", rows[i].flags);
        CHECKF(result.status == 0, "%s: %s", rows[i].flags, result.err);
        CHECK_HAS(result.out, rows[i].heading);
    }
    CHECK_HAS(test_run("$weft perf all_reduce -I 1").err, "-I only as 0; for each call's times");
    CHECK_HAS(test_run("$weft perf all_reduce -g 8 -n 20").err, "iterations are --iters");
}

/* Four ranks have blocks of 3, 2, 1 and 0 thirds of the count: half of the buffer. */
TEST(cli, perf_rates_an_uneven_call_by_the_blocks_that_it_moves)
{
    static const char *const calls[] = { "all_gatherv", "reduce_scatterv", "gatherv", "scatterv" };

    for (size_t i = 0; i < LENGTH(calls); i++) {
        json_object *json = json_tokener_parse(
            test_run("$weft perf %s -n 4 -b 3K -e 3K --iters 2 --json", calls[i]).out);
        long bytes = number_of(item_of(json, "results", 0), "size");
        CHECKF(bytes == 1536, "%s moves %ld bytes", calls[i], bytes);
        json_object_put(json);
    }
}

TEST(cli, perf_takes_a_gpu_per_rank_and_its_default_stream)
{
    gpu_choose("cuda");
    struct command_result result =
        test_run("$weft perf all_reduce -b 1K -e 1K --iters 2 -g 1 -y 1 -z 1");
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "buffers: device");
}

TEST(cli, perf_writes_json_to_a_file_beside_its_table)
{
    const char *path = test_format("%s/out.json", test_scratch_dir());

    CHECK_HAS(test_run("$weft perf all_gather -b 1K -e 2K -f 2 -J %s", path).out, "values : 0 OK");
    json_object *json = json_tokener_parse(test_read(path));
    CHECK(length_of(json, "results") == 2);
    json_object_put(json);
    struct command_result result = test_run("$weft perf all_gather -e 1K -J /dev/full");
    CHECK(result.status == 1);
    CHECK_HAS(result.err, "cannot write /dev/full");
}
