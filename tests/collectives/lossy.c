/* A lossy offer serves only where it is asked for by name, and is held to its own bound. */
#include <weft/configured.h>

#include "harness/job.h"
#include "mutation/mutation.h"

#define FIXTURE "tests/fixtures/coll_rounding.c"
#define RULE(use) "{'tuning': {'a': {'use': '" use "'}}}"
#define PERF "$weft perf %s -n 3 -b 12 -e 1M -f 32 --iters 1"

static void use_fixture(void)
{
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/rounding", test_build_dir()), 1);
}

struct row {
    const char *name, *settings, *own_list;
    bool loses;
    const char *offers_name; /* or NULL for its usual one */
};

static void sum_thirds(struct rank *self)
{
    const struct row *row = self->argument;
    struct weft_call_config config = { .size = sizeof(config), .algorithms = row->own_list };
    float third = 1.0F / 3;
    float sum;

    REQUIRE_OK(weft_collective_with(WEFT_ALL_REDUCE, &third, &sum, 1, WEFT_FLOAT32, WEFT_SUM, 0,
                                    self->comm, NULL, &config));
    CHECKF((sum != 2 * third) == row->loses, "%s: %s gave %.9g", row->name,
           job_last_algorithm(self->comm), sum);
}

TEST(lossy, it_serves_only_where_it_is_asked_for_by_name)
{
    static const struct row rows[] = {
        { .name = "by its priority alone" },
        { "a rule for it", RULE("rounding/bf16"), .loses = true },
        { "a rule for its component", RULE("rounding"), .loses = false },
        { "a rule for other sizes", "{'tuning': {'a': {'use': 'rounding/bf16', 'min_bytes': 8}}}",
          .loses = false },
        { "the setting", "{'algorithms': 'allreduce:BF16'}", .loses = true },
        { "the setting for another call", "{'algorithms': 'allgather:bf16'}", .loses = false },
        { "the setting with its component", "{'algorithms': 'rounding'}", .loses = false },
        { "avoiding all others", "{'algorithms': '^one_shot,two_shot,ring,direct,doubling'}",
          .loses = false },
        { "avoiding it", "{'algorithms': '^bf16'}", .loses = false },
        { "the call's list", .own_list = "bf16", .loses = true },
        { "the call's list of others", .own_list = "^one_shot", .loses = false },
        { "the call's list against a rule", RULE("rounding/bf16"), "^bf16", .loses = false },
        { "a name that an exact one has", "{'algorithms': 'Ring'}", .offers_name = "ring" },
        { "that name in the call's list", .own_list = "ring", .offers_name = "ring" },
        { "that name in full", "{'algorithms': 'rounding/ring'}", .loses = true, "ring" },
        { "deterministic", "{'deterministic': true, 'algorithms': 'bf16'}", .loses = false },
    };

    use_fixture();
    for (size_t i = 0; i < LENGTH(rows); i++) {
        setenv("ROUNDING_NAME", rows[i].offers_name ? rows[i].offers_name : "bf16", 1);
        job_run((struct job){ .nranks = 2,
                              .settings = rows[i].settings,
                              .run = sum_thirds,
                              .argument = &rows[i],
                              .as_threads = true });
    }
    CHECK_HAS(test_log(), "tuning.a has no effect: \"rounding\"");
}

TEST(lossy, a_call_that_nothing_else_takes_fails_and_loses_nothing)
{
    use_fixture();
    struct command_result result = test_run("WEFT_COLL=rounding " PERF, "all_reduce");
    CHECK(result.status == 1);
    CHECK_HAS(result.err, "no selected component offers");
}

static void ask_for_proposals(struct rank *self)
{
    bool is_possible;

    REQUIRE_OK(weft_comm_set_proposal(self->comm, NULL, &is_possible));
    CHECK(is_possible);
}

TEST(lossy, one_that_nobody_asks_for_leaves_proposals_possible)
{
    use_fixture();
    job_run((struct job){ .nranks = 2, .run = ask_for_proposals, .as_threads = true });
}

TEST(lossy, explain_says_why_it_lost_and_what_it_may_lose)
{
    const char *explain = "$weft explain all_reduce --ranks 2 --bytes 1M --host";

    use_fixture();
    CHECK_HAS(test_run("%s", explain).out,
              "it is lossy, so a tuning rule or `algorithms` must name rounding/bf16");
    CHECK_HAS(test_run("NCCL_ALGO=bf16 %s", explain).out, "uses  rounding/bf16 (max_error: 0.0039");
    CHECK_HAS(test_run("%s --json", explain).out, "\"max_error\": 0.0039");
    CHECK(test_run("$weft config check %s", test_write("a.json", RULE("rounding/bf16"))).status ==
          0);
    CHECK_HAS(test_run("$weft config check %s", test_write("b.json", RULE("rounding"))).err,
              "the nearest that is, is \"rounding/bf16\"");
}

TEST(lossy, tune_never_picks_it_even_if_it_is_the_fastest)
{
    static const struct mutant instant = {
        "takes no time", "    if (own->posted != self->piece) {",
        "    if (call) return WEFT_OK;\n    if (own->posted != self->piece) {", NULL, NULL
    };

    setenv("WEFT_COMPONENT_PATH", mutant_build(FIXTURE, &instant, 0), 1);
    const char *file = test_format("%s/tuned.json", test_scratch_dir());
    struct command_result result = test_run("$weft tune %s -n 2 -b 256K -e 256K", file);
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.err, "all_reduce");
    CHECKF(!strstr(result.err, "rounding") && !strstr(test_read(file), "rounding"), "%s",
           result.err);
}

TEST(lossy, perf_holds_each_offer_to_its_own_bound)
{
    static const struct mutant mutants[] = {
        { "cuts where it should round", "(bits + 0x8000) >> 16", "bits >> 16 & ~1U", NULL, NULL },
        { "claims to be exact", ".max_error = 0x1.01p-8", ".max_error = 0", NULL, NULL },
    };
    static const char *const collectives[] = { "all_reduce", "all_gather" };

    setenv("NCCL_ALGO", "bf16", 1);
    use_fixture();
    for (size_t c = 0; c < LENGTH(collectives); c++) {
        struct command_result result = test_run(PERF, collectives[c]);
        CHECKF(result.status == 0, "%s%s", result.out, result.err);
        CHECK_HAS(result.out, "# rounding/bf16, lossy: checked to within 0.0039");
    }
    for (size_t i = 0; i < LENGTH(mutants); i++) {
        setenv("WEFT_COMPONENT_PATH", mutant_build(FIXTURE, &mutants[i], i), 1);
        for (size_t c = 0; c < LENGTH(collectives); c++) {
            struct command_result result = test_run(PERF, collectives[c]);
            CHECKF(result.status == 1 && strstr(result.out, "FAILED"), "%s: %s", mutants[i].bug,
                   result.out);
        }
    }
}
