/* What a component may serve, and how it declines to. */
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

static void meet_without_the_switch(struct rank *self)
{
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    CHECK_HAS(job_last_algorithm(self->comm), "dda/");
}

TEST(selection, a_job_runs_with_one_warning_beside_a_component_that_declines)
{
    use_fixtures("switch");
    for (int exchanges = 0; exchanges <= 2; exchanges++) {
        setenv("SWITCH_DOWN_AT", test_format("%d", exchanges), 1);
        setenv("SWITCH_DOWN_AFTER", test_format("%d", exchanges), 1);
        job_run((struct job){ .nranks = 3, .run = meet_without_the_switch });
        CHECK_HAS(test_log(),
                  test_format("no rank uses switch: it has declined on rank %d: the switch is down",
                              exchanges));
        CHECKF(test_count(test_log(), "\n") == 1 + (size_t)exchanges, "%s", test_log());
    }
}

static void wait_for_the_switch(struct rank *self)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.name = "experts";
    REQUIRE_OK(
        weft_comm_init_rank_config(&self->comm, self->nranks, self->id, self->rank, &config));
    REQUIRE_OK(weft_comm_set_timeout(self->comm, 0.6));
    CHECK(weft_barrier(self->comm, NULL) != WEFT_OK);
    CHECK_HAS(weft_get_last_error(NULL), "in barrier, collective number 1, for the switch");
    weft_comm_abort(self->comm);
    self->comm = NULL;
}

TEST(selection, a_component_learns_the_communicators_name_and_says_what_it_waits_for)
{
    use_fixtures("switch");
    setenv("NCCL_DEBUG", "INFO", 1);
    job_run((struct job){ .nranks = 2, .run = wait_for_the_switch, .creates_itself = true });
    CHECK_HAS(test_log(), "the switch makes a group for \"experts\"");
}
