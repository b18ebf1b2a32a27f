/* `weft config check` says of a file what a job with that file says. */
#include "harness/harness.h"

#define RULE(members) "{\"tuning\": {\"a\": {" members "}}}"

TEST(config_check, it_refuses_what_a_job_refuses_or_ignores)
{
    static const struct {
        const char *json, *words;
        bool job_runs; /* and only warns, since it may be one that the rule is not for */
    } rows[] = {
        { "{\"topo\": {\"p2p_level\": \"bogus\"}}", "topo.p2p_level must be", false },
        { "{\"topo\": {\"netdevs_policy\": \"MAX 2\"}}", "MAX:N", false },
        { "{\"net\": {\"select\": [\"tcp\", \"^shm\"]}}", "both includes and excludes", false },
        { "{\"algorithms\": \"allreduse:ring\"}", "does not start with a collective", false },
        { "{\"engine\": {\"message_bytes\": \"4MB\"}}", "engine.message_bytes must be", false },
        { "{\"wait\": {\"timeout\": 5}", "not valid JSON", false },
        { RULE("\"use\": \"plan/rign\""), "tuning.a has no effect", true },
        { RULE("\"use\": \"plan/ring\", \"collective\": \"barrier\""), "tuning.a has no effect",
          true },
        { RULE("\"use\": \"plan\", \"min_bytes\": \"2M\", \"max_bytes\": \"1M\""),
          "tuning.a has no effect", true },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        const char *file = test_write("a.json", rows[i].json);
        struct command_result check = test_run("$weft config check %s", file);
        struct command_result job = test_run("WEFT_CONFIG=%s $weft perf barrier -n 2", file);
        CHECKF(check.status == 1 && (job.status == 0) == rows[i].job_runs,
               "%s: the check gives %d, and a job %d", rows[i].json, check.status, job.status);
        CHECK_HAS(check.err, rows[i].words);
        CHECK_HAS(job.err, rows[i].words);
        CHECK(!strstr(check.err, "UTF"));
    }
}

TEST(config_check, what_it_accepts_takes_effect_in_any_letter_case)
{
    static const struct {
        const char *json, *call, *uses;
    } rows[] = {
        { RULE("\"use\": \"Plan/RING\", \"arch\": \"HOST\""),
          "all_reduce --ranks 4 --bytes 1M --host", "plan/ring" },
        { RULE("\"use\": \"plan/ring\", \"ranks\": 8.0, \"min_bytes\": \"1.5M\""),
          "all_reduce --ranks 8 --bytes 1536K --host", "plan/ring" },
        { "{\"Coll\": {\"DDA\": {\"limits\": {\"GFX942\": {\"alltoall\": \"16 MiB\"}}}}}",
          "all_to_all --ranks 8 --bytes 16M", "dda/" },
    };
    const char *machine =
        test_format("%s/tests/source/tests/topo/machines/mi300x.xml", test_build_dir());

    for (size_t i = 0; i < LENGTH(rows); i++) {
        const char *file = test_write("a.json", rows[i].json);
        struct command_result check = test_run("$weft config check %s", file);
        CHECKF(check.status == 0 && !*check.err, "%s: %s", rows[i].json, check.err);
        CHECK_HAS(
            test_run("WEFT_CONFIG=%s $weft explain %s --topo %s", file, rows[i].call, machine).out,
            test_format("uses  %s", rows[i].uses));
    }
}
