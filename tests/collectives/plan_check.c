/* The plan checker must find flaws that only some types, operators, sizes or layouts show. */
#include "harness/harness.h"

static struct command_result verify_with(const char *flaw)
{
    return test_run("FLAW=%s $weft verify %s/tests/fixtures/flawed/coll_flawed.so --only 1_to_64",
                    flaw, test_build_dir());
}

TEST(plan_check, finds_each_planted_flaw_and_none_without)
{
    const struct {
        const char *flaw, *call, *finding;
    } rows[] = {
        { "narrow_slots", test_format("of type %d,", WEFT_FLOAT8_E5M2), "exactly once" },
        { "four_bytes", test_format("of type %d,", WEFT_FLOAT64), "exactly once" },
        { "unscaled", "with operator 5", "scaled by its own rank" },
        { "large_only", "hosts of host", "exactly once" },
        { "when_large", "hosts of host", "exactly once" },
        { "at_its_limit", "hosts of host", "exactly once" },
        { "gpu_only", "hosts of sm_90", "exactly once" },
    };
    struct command_result result = verify_with("none");

    CHECKF(result.status == 0, "%s%s", result.out, result.err);
    CHECK_HAS(result.out, "ok   plans_are_sound_on_1_to_64_ranks");
    for (size_t i = 0; i < LENGTH(rows); i++) {
        result = verify_with(rows[i].flaw);
        CHECKF(result.status == 1 && strstr(result.out, "FAIL plans_are_sound_on_1_to_64_ranks") &&
                   strstr(result.out, rows[i].call) && strstr(result.out, rows[i].finding),
               "%s: %s", rows[i].flaw, result.out);
    }
}
