/*
 * What a component is handed: sends and receives if it offers them, and nothing newer than itself.
 */
#include "harness/gpu.h"

#define EXPLAIN "$weft explain send_recv --ranks 2 --datatype int32 "

static void use_fixtures(const char *directory)
{
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/%s", test_build_dir(), directory),
           1);
}

static void send_short_and_long(struct rank *self)
{
    for (size_t count = 16; count <= 17; count++)
        job_try(self,
                (struct guarded_trial){ .trial = { TRIAL_SEND_RECV, WEFT_INT32, .count = count } });
}

TEST(selection, a_component_serves_the_sends_that_it_offers_unless_json_says_otherwise)
{
    const char *rule = "{'tuning': {'mine': {'collective': 'send_recv', 'use': 'core/links'}}}";

    use_fixtures("mailbox");
    job_run((struct job){
        .nranks = 2, .run = send_short_and_long, .settings = rule, .as_threads = true });
    CHECKF(!*test_log(), "%s", test_log());
    job_run((struct job){ .nranks = 2, .run = send_short_and_long, .as_threads = true });
    CHECK_HAS(test_log(), "it sends 16 elements");
    CHECK_HAS(test_log(), "it receives 16 elements");
    CHECK(!strstr(test_log(), "17 elements"));

    CHECK_HAS(test_run(EXPLAIN "--bytes 64").out, "it serves only what no component takes");
    CHECK_HAS(test_run(EXPLAIN "--bytes 68").out, "uses  core/links");
    CHECK(test_run("$weft config check %s", test_write("rule.json", rule)).status == 0);
}

TEST(selection, on_gpus_a_component_gets_a_whole_group_if_it_takes_every_size)
{
    const char *job = "$weft perf send_recv -n 2 -b 64 -e 64 --iters 1";

    use_fixtures("mailbox");
    gpu_choose("cuda");
    CHECK_HAS(test_run("%s", job).err, "it got 2 calls, the first a send of 16");
    setenv("MAILBOX_IS_NARROW", "1", 1);
    CHECK(test_run("%s", job).status == 0);
    CHECK_HAS(test_run(EXPLAIN "--bytes 64").out, "need an offer for every size and type");
}
