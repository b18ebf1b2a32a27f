/* What can be learnt of a job from outside: status, timeline, and who is on which side. */
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "harness/job.h"
#include "json_text.h"

static void wait_while_looked_at(struct rank *self)
{
    pid_t *waiter = (pid_t *)self->argument;
    struct command_result result = { .out = "" };

    *(self->rank ? &(pid_t){ 0 } : waiter) = getpid();
    job_try(self, (struct guarded_trial){ .trial = { .kind = TRIAL_SEND_RECV, .count = 777 } });
    job_try(self, (struct guarded_trial){ .trial = { .count = 9 } });
    for (double until = weft_now() + 30;
         self->rank && !strstr(result.out, "is behind") && weft_now() < until; weft_sleep(0.2))
        result = test_run("$weft status %d", *waiter);
    if (self->rank) {
        CHECK_HAS(result.out, "rank 0 of 2, ready, after 2 collective calls");
        CHECK_HAS(result.out, "last     #1 all_reduce(count 9, int8, sum)");
        CHECK_HAS(result.out, "pending  #2 barrier");
        CHECK_HAS(result.out, "for rank 1, which is behind");
        kill(*waiter, SIGSTOP);
        json_object *json = json_tokener_parse(test_run("$weft status %d --json", *waiter).out);
        kill(*waiter, SIGCONT);
        json_object *peer = item_of(item_of(json, "communicators", 0), "peers", 0);
        CHECK(number_of(peer, "p2p_bytes_sent") == 777 && strcmp(text_of(peer, "net"), "shm") == 0);
        json_object_put(json);
    }
    REQUIRE_OK(weft_barrier(self->comm, NULL));
}

TEST(diagnosis, status_shows_calls_waits_and_traffic_even_of_a_stopped_rank)
{
    job_run((struct job){
        .nranks = 2, .run = wait_while_looked_at, .argument = test_shared(sizeof(pid_t)) });
    CHECK_HAS(test_run("$weft status $$").out, "has no communicator");
    CHECK_HAS(test_run("$weft status 2147483647").err, "there is no process");
    CHECK(test_run("$weft status twelve").status == 2);
}

static void make_many_calls(struct rank *self)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.name = "a \"name\"\n";
    config.settings = self->argument;
    weft_status status =
        weft_comm_init_rank_config(&self->comm, self->nranks, self->id, self->rank, &config);
    if (strstr(config.settings, "notes")) {
        CHECK_FAILS(status, WEFT_INVALID_USAGE, "holds something else");
        return;
    }
    for (int i = 0; i < 1500; i++)
        REQUIRE_OK(weft_barrier(self->comm, NULL));
    job_try(self, (struct guarded_trial){ .trial = { .kind = TRIAL_SEND_RECV, .count = 7 } });
}

TEST(diagnosis, ranks_share_a_timeline_and_no_other_file_is_harmed)
{
    const char *path = test_format("%s/trace.json", test_scratch_dir());
    const char *notes = test_write("notes", "mine\n");
    size_t calls = 0;

    for (int i = 0; i < 2; i++)
        job_run((struct job){ .nranks = 3,
                              .run = make_many_calls,
                              .creates_itself = true,
                              .argument =
                                  test_format("{'log': {'timeline': '%s'}}", i ? notes : path) });
    CHECK(strcmp(test_read(notes), "mine\n") == 0);
    json_object *trace = json_object_from_file(path);
    REQUIRE(json_object_is_type(trace, json_type_array));
    for (size_t i = 0; i < json_object_array_length(trace); i++)
        calls += strcmp(text_of(json_object_array_get_idx(trace, i), "ph"), "X") == 0;
    CHECK(calls == 3 * 1501);
    CHECK_HAS(text_of(json_object_object_get(json_object_array_get_idx(trace, 1), "args"), "name"),
              "a \"name\"\n");
    json_object_put(trace);
}

static void take_sides(struct rank *self)
{
    weft_status status = WEFT_OK;
    int values[4] = { 0 };

    if (self->rank != 4)
        status = weft_all_reduce(values, values, 1 + (self->argument && self->rank % 2), WEFT_INT32,
                                 WEFT_SUM, self->comm, NULL);
    while (status == WEFT_OK && weft_comm_get_async_error(self->comm, &status) == WEFT_OK)
        weft_sleep(0.01);
    CHECK_HAS(weft_get_last_error(self->comm),
              self->argument ? "; ranks with another: " : "this rank's call: 0-3; ranks behind: 4");
}

TEST(diagnosis, f1_errors_list_the_ranks_on_each_side_and_those_behind)
{
    job_run((struct job){ .nranks = 5, .run = take_sides, .argument = "differ" });
    job_run(
        (struct job){ .nranks = 5, .run = take_sides, .settings = "{'wait': {'timeout': 1.5}}" });
}
