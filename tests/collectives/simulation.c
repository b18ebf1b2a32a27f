/* bench/simulation, whose times are simulated and so the same on every machine. */
#include <math.h>
#include <unistd.h>

#include "harness/harness.h"

struct row {
    char cell[96];
    double us, bound;
    int ranks;
};

static size_t simulate(const char *options, struct row *rows, size_t most)
{
    const char *program = test_format("%s/lib/weft-simulation", test_build_dir());
    size_t count = 0;

    if (access(program, X_OK) != 0 ||
        access(test_format("%s/lib/weft/accel_cuda.so", test_build_dir()), F_OK) != 0)
        test_skip("the simulation needs SimGrid and accel_cuda");
    struct command_result result = test_run("%s %s %s/tests/source/bench/simulation/machine.xml",
                                            program, options, test_build_dir());
    CHECKF(result.status == 0, "%s: %s", options, result.err);
    for (const char *line = result.out; *line && count < most; line = strchr(line, '\n') + 1) {
        struct row *row = &rows[count++];
        snprintf(row->cell, sizeof(row->cell), "%.49s", line);
        /* NOLINTNEXTLINE(cert-err34-c) */
        REQUIRE(sscanf(line, "%*s %*s %*s %*s %lf %lf %*s %*s %*s %*s %d", &row->us, &row->bound,
                       &row->ranks) == 3);
    }
    return count;
}

/* With all else free, each NIC carries 7 blocks of 8 MiB at 50 GB/s. */
TEST(simulation, a_long_all_gather_takes_what_its_bytes_need)
{
    struct row row;

    REQUIRE(simulate("-l 8x1 -p all_gather -s 64M -m launch=0.01 -m stage=0.01 -m hop=0.01 "
                     "-m message=0.01 -m step=0.01 -m load_rate=1e9 -m store_rate=1e9 "
                     "-m memory_rate=1e9",
                     &row, 1) == 1);
    CHECKF(fabs(row.us / (7.0 * (8 << 20) / 50000) - 1) < 0.01, "it takes %g us", row.us);
}

TEST(simulation, ranks_that_stand_in_for_others_give_the_time_of_all_and_none_beats_the_bound)
{
    struct row folded[60];
    struct row exact[60];
    int fewest = 64;

    REQUIRE(simulate("-l 8x8,3+3+2 -s 4K,1M,16M", folded, 60) == 60);
    REQUIRE(simulate("-l 8x8,3+3+2 -s 4K,1M,16M -x", exact, 60) == 60);
    for (size_t i = 0; i < 60; i++) {
        CHECKF(fabs(folded[i].us / exact[i].us - 1) < 0.1, "%s takes %g us, and %g folded",
               exact[i].cell, exact[i].us, folded[i].us);
        CHECKF(exact[i].us >= exact[i].bound, "%s takes %g us, below the bound of %g",
               exact[i].cell, exact[i].us, exact[i].bound);
        fewest = folded[i].ranks < fewest ? folded[i].ranks : fewest;
    }
    CHECK(fewest == 1);
}

TEST(simulation, a_layout_size_pattern_or_cost_that_makes_no_sense_is_refused)
{
    static const char *const options[] = { "-l 1x8", "-l 2+3",         "-l 4x",     "-s 4Q",
                                           "-s 4K,", "-p all_reduce,", "-m hop=-1", "-m speed=1" };
    struct row row;

    REQUIRE(simulate("-l 2x1 -p reduce -s 1K", &row, 1) == 1);
    for (size_t i = 0; i < LENGTH(options); i++) {
        struct command_result result =
            test_run("%s/lib/weft-simulation %s machine.xml", test_build_dir(), options[i]);
        CHECKF(result.status == 2 && strstr(result.err, "is not a"), "%s: %s", options[i],
               result.err);
    }
}
