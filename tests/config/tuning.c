/* The conditions of tuning rules, and when `weft tune` writes one. */
#include "comm/names.h"
#include "harness/gpu.h"
#include "tune/verdict.h"

static const char *rules_file(const char *rules)
{
    return test_write("rules.json", test_format("{'tuning': {%s}}", rules));
}

#define RULE(name, conditions) "'" name "': {'use': 'plan/ring', " conditions "},"

TEST(tuning, the_rule_with_the_most_conditions_that_hold_wins)
{
    static const struct {
        const char *job, *rule;
    } rows[] = {
        { "--ranks 3", NULL },
        { "--ranks 4", "a_range" },
        { "--ranks 16", "a_range" },
        { "--ranks 17", NULL },
        { "--ranks 8", "exact" },
        { "--ranks 8 --nodes 2", "hosts" },
        { "--ranks 8 --nodes 5", "exact" },
        { "--ranks 8 --datatype bfloat16", "type" },
        { "--ranks 3 --name tp_1", "named" },
        { "--ranks 3 --name dp_1", NULL },
    };
    const char *file =
        rules_file(RULE("a_range", "'min_ranks': 4, 'max_ranks': 16") RULE("exact", "'ranks': 8")
                       RULE("hosts", "'min_ranks': 2, 'min_hosts': 2, 'max_hosts': 4")
                           RULE("type", "'min_ranks': 2, 'type': 'BFloat16'")
                               RULE("named", "'communicator': 'tp_*'"));

    CHECK(test_run("$weft config check %s", file).status == 0);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const char *out =
            test_run("WEFT_CONFIG=%s $weft explain all_reduce --host --bytes 1M %s | grep -m1 uses",
                     file, rows[i].job)
                .out;
        const char *rule = strstr(out, " by tuning.");
        CHECKF(rows[i].rule ? rule && strstr(rule, rows[i].rule) : *out && !rule, "%s: %s",
               rows[i].job, out);
    }
}

TEST(tuning, a_rule_that_can_never_hold_is_refused_by_the_check)
{
    static const char *const rows[][2] = {
        { RULE("a", "'min_ranks': 9, 'max_ranks': 8"), "no count meets its ranks" },
        { RULE("a", "'hosts': 2, 'min_hosts': 3"), "no count meets its hosts" },
        { RULE("a", "'min_hosts': 9, 'max_ranks': 8"), "more hosts than ranks" },
        { RULE("a", "'type': 'float'"), "float16,float32" },
        { "'a': {'use': 'dda', 'min_hosts': 2}", "is not offered" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_HAS(test_run("$weft config check %s", rules_file(rows[i][0])).err, rows[i][1]);
}

static weft_status create_named(struct rank *self, const char *name)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.name = name;
    return weft_comm_init_rank_config(&self->comm, self->nranks, self->id, self->rank, &config);
}

static void reduce_each_type(struct rank *self)
{
    const weft_datatype *ruled = self->argument;

    REQUIRE_OK(create_named(self, "tp"));
    for (weft_datatype type = 0; type < WEFT_NUM_TYPES; type++) {
        job_try(self, (struct guarded_trial){ .trial = { .type = type, .count = 100 } });
        CHECK_HAS(job_last_algorithm(self->comm), type == *ruled ? "plan/ring" : "dda/");
    }
}

TEST(tuning, a_job_follows_the_type_and_the_name)
{
    for (weft_datatype type = 0; type < WEFT_NUM_TYPES; type++) {
        setenv("WEFT_TUNING",
               test_format("{" RULE("a", "'communicator': 'tp', 'type': '%s'") "}",
                           weft_type_name(type)),
               1);
        job_run((struct job){
            .nranks = 2, .run = reduce_each_type, .argument = &type, .creates_itself = true });
    }
}

static void differ_in_name(struct rank *self)
{
    CHECK(create_named(self, self->rank ? "dp" : "tp") != WEFT_OK);
    CHECK_HAS(weft_get_last_error(NULL), "whether tuning.a fits the communicator's name");
}

TEST(tuning, ranks_whose_names_pick_different_rules_are_told)
{
    setenv("WEFT_TUNING", "{" RULE("a", "'communicator': 'tp'") "}", 1);
    job_run((struct job){ .nranks = 2, .run = differ_in_name, .creates_itself = true });
}

TEST(tuning, no_rule_splits_the_sends_of_a_gpu_between_components)
{
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/mailbox", test_build_dir()), 1);
    setenv("WEFT_TUNING", "{'a': {'use': 'core/links', 'type': 'int32'}}", 1);
    gpu_choose("cuda");
    struct command_result result =
        test_run("$weft explain send_recv --ranks 2 --bytes 64 --datatype int32");
    CHECK_HAS(result.out, "uses  mailbox");
    CHECK_HAS(result.err, "tuning.a has no effect");
}

/* Uniform within @p spread of @p seconds, and one time in @p stalls_every is ten times as long. */
static struct times draw_times(unsigned *seed, int count, double seconds, double spread,
                               int stalls_every)
{
    struct times times = { .count = count };

    for (int i = 0; i < count; i++) {
        times.seconds[i] = seconds * (1 + spread * (2.0 * rand_r(seed) / RAND_MAX - 1));
        if (stalls_every && rand_r(seed) % stalls_every == 0)
            times.seconds[i] *= 10;
    }
    return times;
}

TEST(tuning, a_gain_counts_only_above_the_noise)
{
    static const struct {
        const char *name;
        double challenger, spread;
        int stalls_every, rounds;
        int least_rules, most_rules; /* in 1,000 races */
    } rows[] = {
        { "equal, on a busy machine", 1, 0.5, 3, 15, 0, 5 },
        { "equal, stalled half the time", 1, 0.1, 2, MAX_ROUNDS, 0, 5 },
        { "a tenth faster, in much noise", 0.9, 0.8, 0, 15, 0, 20 },
        { "a tenth faster, on an idle machine", 0.9, 0.02, 0, 15, 1000, 1000 },
        { "twice as fast, on a busy machine", 0.5, 0.2, 5, MAX_ROUNDS, 990, 1000 },
        { "surely but barely faster", 0.97, 0.001, 0, 15, 0, 0 },
    };
    unsigned seed = 1;

    for (size_t i = 0; i < LENGTH(rows); i++) {
        int rules = 0;
        for (int race = 0; race < 1000; race++) {
            struct times usual =
                draw_times(&seed, rows[i].rounds, 1, rows[i].spread, rows[i].stalls_every);
            struct times other = draw_times(&seed, rows[i].rounds, rows[i].challenger,
                                            rows[i].spread, rows[i].stalls_every);
            rules += compare_times(&usual, &other).outcome == TUNE_CLEAR_GAIN;
        }
        CHECKF(rules >= rows[i].least_rules && rules <= rows[i].most_rules, "%s: %d rules",
               rows[i].name, rules);
    }
}

TEST(tuning, tune_writes_rules_for_the_type_that_it_is_given)
{
    const char *file = test_format("%s/tuned.json", test_scratch_dir());

    /* Plans over TCP come first here, and dda is many times faster. */
    struct command_result result =
        test_run("WEFT_COLL_PLAN_PRIORITY=99 WEFT_NET=tcp $weft tune %s -e 64 -d half", file);
    CHECK_HAS(result.err, "%, noise ");
    CHECK_HAS(test_read(file), "\"type\": \"float16\"");
    CHECK(test_run("$weft config check %s", file).status == 0);
}
