/* Calls that cannot finish must end, and say why. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "harness/job.h"

static const char *const paths[] = {
    NULL,
    "{'coll': {'select': 'plan'}}",
    "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}",
};

static void run_on_every_path(struct job job)
{
    for (size_t i = 0; i < LENGTH(paths); i++) {
        job.settings = paths[i];
        job_run(job);
    }
}

struct mismatch {
    struct trial usual, on_rank_1;
    const char *message;
};

/* A rank that only sends may finish, but never with wrong data, and its next call fails. */
static void call_differently(struct rank *self)
{
    const struct mismatch *row = self->argument;
    struct guarded_trial guarded = { .trial = self->rank == 1 ? row->on_rank_1 : row->usual };

    guarded_begin(&guarded, self);
    weft_status status = trial_call(&guarded.trial, NULL);
    if (status == WEFT_OK) {
        CHECK(trial_count_wrong(&guarded.trial) == 0);
        status = weft_barrier(self->comm, NULL);
    }
    CHECK_FAILS(status, WEFT_INVALID_USAGE, row->message);
    CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_INVALID_USAGE, row->message);
    free(guarded.blocks[0]);
    free(guarded.blocks[1]);
}

TEST(faults, mismatched_calls_name_the_field)
{
    static const struct mismatch rows[] = {
        { { .count = 8 }, { .count = 9 }, "the count of collective number 1" },
        { { .count = 8 }, { .count = 900000 }, "the count of" },
        { { .count = 8 }, { .count = 8, .type = WEFT_UINT8 }, "the type of" },
        { { .count = 8 }, { .count = 8, .op = WEFT_MAX }, "all_reduce(count 8, int8, max)" },
        { { .count = 8 }, { .count = 8, .kind = TRIAL_ALL_TO_ALL }, "the collective of" },
        { { .count = 8, .kind = TRIAL_REDUCE },
          { .count = 8, .kind = TRIAL_REDUCE, .root = 1 },
          "the root of" },
        { { .count = 30, .kind = TRIAL_ALL_TO_ALLV },
          { .count = 60, .kind = TRIAL_ALL_TO_ALLV },
          "has another call or count" },
        { { .count = 8, .kind = TRIAL_SEND_RECV },
          { .count = 9, .kind = TRIAL_SEND_RECV },
          "has another count or type" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++)
        run_on_every_path(
            (struct job){ .nranks = 3, .run = call_differently, .argument = &rows[i] });
}

static void group_on_one_rank(struct rank *self)
{
    int value = 0;

    if (self->rank)
        weft_group_start();
    weft_status status = weft_all_reduce(&value, &value, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL);
    CHECK_FAILS(self->rank ? weft_group_end() : status, WEFT_INVALID_USAGE,
                "set coll.dda.limits.host.in_group to true");
}

TEST(faults, ranks_that_differ_in_grouping_are_told_the_setting)
{
    job_run(
        (struct job){ .nranks = 2,
                      .run = group_on_one_rank,
                      .settings = "{'coll': {'dda': {'limits': {'host': {'in_group': false}}}}}" });
}

static void lose_rank_2(struct rank *self)
{
    static char data[300000];
    weft_status status = WEFT_OK;

    for (int i = 0; status == WEFT_OK; i++) {
        if (self->rank == 2 && i == 20)
            raise(SIGKILL);
        status = weft_all_reduce(data, data, sizeof(data), WEFT_INT8, WEFT_SUM, self->comm, NULL);
    }
    CHECK_FAILS(status, WEFT_REMOTE_ERROR, "rank 2 has died");
    CHECK(weft_comm_get_async_error(self->comm, &status) == WEFT_OK && status == WEFT_REMOTE_ERROR);
}

TEST(faults, a_dead_rank_is_named_on_every_survivor)
{
    run_on_every_path((struct job){ .nranks = 5, .run = lose_rank_2, .may_die = 1 << 2 });
}

static void exit_without_destroying(struct rank *self)
{
    job_try(self, (struct guarded_trial){ .trial = { .kind = TRIAL_BROADCAST, .count = 100000 } });
    _exit(0);
}

TEST(faults, a_rank_may_exit_once_its_part_is_done)
{
    run_on_every_path((struct job){ .nranks = 5, .run = exit_without_destroying });
    CHECK(strcmp(test_log(), "") == 0);
}

static void leave_early(struct rank *self)
{
    if (self->rank == 0)
        CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_REMOTE_ERROR,
                    "needs rank 1, but it has destroyed its communicator");
}

TEST(faults, waiting_for_a_rank_that_has_left_is_an_error)
{
    job_run((struct job){ .nranks = 2, .run = leave_early });
}

static void lag(struct rank *self)
{
    weft_status status = WEFT_OK;

    if (self->rank == 1)
        weft_sleep(1.5);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    if (self->rank == 0)
        CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_TIMEOUT, "raise wait.timeout");
    while (weft_comm_get_async_error(self->comm, &status) == WEFT_OK && status == WEFT_OK)
        weft_sleep(0.01);
    CHECK_HAS(weft_get_last_error(self->comm), "is behind: it has made 1 collective calls");
}

TEST(faults, a_slow_rank_draws_a_warning_and_only_the_deadline_is_an_error)
{
    job_run((struct job){
        .nranks = 2, .run = lag, .settings = "{'wait': {'warning': 0.8, 'timeout': 4}}" });
    CHECK_HAS(test_log(), "in barrier, collective number 1, for rank 1, which is behind");
}

static void lag_with_a_new_deadline(struct rank *self)
{
    CHECK_FAILS(weft_comm_set_timeout(self->comm, -1), WEFT_INVALID_ARGUMENT, "-1 is no time");
    CHECK_STATUS(weft_comm_set_timeout(self->comm, NAN), WEFT_INVALID_ARGUMENT);
    CHECK_STATUS(weft_comm_set_timeout(NULL, 1), WEFT_INVALID_ARGUMENT);
    REQUIRE_OK(weft_comm_set_timeout(self->comm, 4));
    lag(self);
}

TEST(faults, a_live_communicators_deadline_can_be_put_off_or_set)
{
    static const char *const settings[] = { "{'wait': {'timeout': 1}}", "{}" };

    for (size_t i = 0; i < LENGTH(settings); i++)
        job_run(
            (struct job){ .nranks = 2, .run = lag_with_a_new_deadline, .settings = settings[i] });
}

static void *abort_soon(void *comm)
{
    weft_sleep(0.3);
    CHECK_STATUS(weft_comm_abort(comm), WEFT_OK);
    return NULL;
}

static void abort_a_waiting_call(struct rank *self)
{
    weft_status status = WEFT_OK;
    weft_stream stream;
    pthread_t watchdog;

    if (self->rank == 1) {
        while (weft_comm_get_async_error(self->comm, &status) == WEFT_OK && status == WEFT_OK)
            weft_sleep(0.01);
        CHECK_FAILS(status, WEFT_REMOTE_ERROR, "has aborted its communicator");
        return;
    }
    REQUIRE_OK(weft_stream_create(&stream));
    REQUIRE_OK(weft_barrier(self->comm, stream));
    REQUIRE(pthread_create(&watchdog, NULL, abort_soon, self->comm) == 0);
    CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_INVALID_USAGE, "aborted");
    CHECK_FAILS(weft_stream_destroy(stream), WEFT_INVALID_USAGE, "aborted");
    pthread_join(watchdog, NULL);
    self->comm = NULL;
}

TEST(faults, abort_releases_callers_and_streams_and_tells_the_peers)
{
    run_on_every_path((struct job){ .nranks = 2, .run = abort_a_waiting_call });
}
