/* Calls that their caller does not wait for, and sends and receives in any order. */
#include <semaphore.h>

#include "engine/requests.h"

#define LONG (1 << 19) /* elements; no link holds so many before their receive is posted */

static int out[3][LONG];
static int in[3][LONG];

static void receive_before_sending(struct rank *self)
{
    int peer = 1 - self->rank;
    weft_request *requests[2];
    weft_stream streams[2];

    out[0][LONG - 1] = 10 + self->rank;
    START(&requests[0], weft_recv(in[0], LONG, WEFT_INT32, peer, self->comm, NULL));
    START(&requests[1], weft_send(out[0], LONG, WEFT_INT32, peer, self->comm, NULL));
    REQUIRE_OK(weft_request_wait(&requests[0]));
    while (weft_request_test(&requests[1]) == WEFT_IN_PROGRESS)
        continue;
    CHECK(in[0][LONG - 1] == 10 + peer && !requests[0] && !requests[1]);

    for (int i = 0; i < 2; i++)
        REQUIRE_OK(weft_stream_create(&streams[i]));
    REQUIRE_OK(weft_recv(in[1], LONG, WEFT_INT32, peer, self->comm, streams[0]));
    REQUIRE_OK(weft_send(out[0], LONG, WEFT_INT32, peer, self->comm, streams[1]));
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(weft_stream_destroy(streams[i]));
    CHECK(in[1][LONG - 1] == 10 + peer);
}

TEST(requests, both_ranks_may_receive_before_they_send)
{
    on_each_net(2, receive_before_sending);
}

static void cross_a_collective(struct rank *self)
{
    weft_request *request = NULL;
    int sum = 1;

    out[0][7] = 7;
    if (self->rank == 0)
        START(&request, weft_recv(in[0], LONG, WEFT_INT32, 1, self->comm, NULL));
    REQUIRE_OK(weft_all_reduce(&sum, &sum, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL));
    if (self->rank == 1) {
        START(&request, weft_all_reduce(&sum, &sum, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL));
        REQUIRE_OK(weft_send(out[0], LONG, WEFT_INT32, 0, self->comm, NULL));
    }
    REQUIRE_OK(weft_request_wait(&request));
    if (self->rank == 0)
        REQUIRE_OK(weft_all_reduce(&sum, &sum, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL));
    CHECK(sum == 4 && (self->rank || in[0][7] == 7));
}

TEST(requests, sends_and_collectives_do_not_wait_for_each_other)
{
    on_each_net(2, cross_a_collective);
}

struct chain {
    weft_comm *comm;
    int value, rounds;
    weft_status status;
    char error[1024];
    sem_t done;
};

static void next_round(void *argument, weft_status status)
{
    struct chain *chain = argument;
    weft_request *request;

    if (status != WEFT_OK || chain->rounds-- == 0) {
        chain->status = status;
        snprintf(chain->error, sizeof(chain->error), "%s", weft_get_last_error(NULL));
        sem_post(&chain->done);
        return;
    }
    START(&request, weft_all_reduce(&chain->value, &chain->value, 1, WEFT_INT32, WEFT_SUM,
                                    chain->comm, NULL));
    REQUIRE_OK(weft_request_notify(&request, next_round, chain));
}

static void chain_callbacks(struct rank *self)
{
    struct chain chain = { self->comm, 1, .rounds = 10 };

    sem_init(&chain.done, 0, 0);
    weft_sleep(0.05 * self->rank);
    next_round(&chain, WEFT_OK);
    sem_wait(&chain.done);
    CHECK(chain.status == WEFT_OK && chain.value == 59049);

    chain.rounds = 1;
    if (self->rank == 0)
        next_round(&chain, WEFT_OK);
    meet_outside_weft(self);
    if (self->rank) {
        weft_comm_abort(self->comm);
        self->comm = NULL;
        return;
    }
    sem_wait(&chain.done);
    CHECK(chain.status == WEFT_REMOTE_ERROR);
    CHECK_HAS(chain.error, "aborted");
    abort_rank(self);
}

TEST(requests, callbacks_come_with_nobody_waiting_and_carry_failures)
{
    job_run(
        (struct job){ .nranks = 3, .run = chain_callbacks, .argument = test_shared(sizeof(int)) });
}

static void match_tags(struct rank *self)
{
    weft_request *requests[3];
    int sources[2];

    for (int tag = 0; tag < 3; tag++) {
        out[tag][LONG - 1] = 10 * self->rank + tag;
        if (self->rank)
            START(&requests[tag], weft_send_tagged(out[tag], LONG, WEFT_INT32, 0, tag, self->comm));
    }
    for (int tag = 0; tag < 3 && self->rank; tag++)
        REQUIRE_OK(weft_request_wait(&requests[tag]));
    for (int peer = 2; peer > 0 && self->rank == 0; peer--) {
        for (int tag = 2; tag > 0; tag--) {
            REQUIRE_OK(weft_recv_tagged(in[0], LONG, WEFT_INT32, peer, tag, NULL, self->comm));
            CHECK(in[0][LONG - 1] == 10 * peer + tag);
        }
    }
    for (int i = 0; i < 2 && self->rank == 0; i++) {
        REQUIRE_OK(
            weft_recv_tagged(in[0], LONG, WEFT_INT32, WEFT_ANY_PEER, 0, &sources[i], self->comm));
        CHECK(in[0][LONG - 1] == 10 * sources[i] && (!i || sources[0] + sources[1] == 3));
    }
    meet_outside_weft(self);

    if (self->rank == 1)
        weft_send_tagged(out[0], 3, WEFT_INT32, 0, 9, self->comm);
    if (self->rank == 0)
        CHECK_FAILS(weft_recv_tagged(in[0], 4, WEFT_INT32, 1, 9, NULL, self->comm),
                    WEFT_INVALID_USAGE, "with tag 9, but rank 1 sends 3");
    CHECK(weft_barrier(self->comm, NULL) != WEFT_OK);
    abort_rank(self);
}

TEST(requests, tags_match_out_of_order_and_from_any_peer)
{
    on_each_net(3, match_tags);
}

static int raise_flag(void *flag)
{
    *(_Atomic bool *)flag = true;
    return 0;
}

static void wait_with_a_hook(struct rank *self)
{
    _Atomic bool *flag = (_Atomic bool *)self->argument;

    if (self->rank == 0)
        REQUIRE_OK(weft_comm_set_wait_hook(self->comm, raise_flag, (void *)flag));
    while (self->rank == 1 && !*flag)
        weft_sleep(1e-3);
    CHECK_STATUS(weft_barrier(self->comm, NULL), WEFT_OK);
}

TEST(requests, the_hook_runs_while_a_call_waits)
{
    job_run((struct job){ .nranks = 2, .run = wait_with_a_hook, .argument = test_shared(1) });
}

static int always_work(void *unused)
{
    (void)unused;
    return 1;
}

static void time_out_beside_a_busy_hook(struct rank *self)
{
    _Atomic bool *has_timed_out = (_Atomic bool *)self->argument;

    if (self->rank == 0) {
        REQUIRE_OK(weft_comm_set_wait_hook(self->comm, always_work, NULL));
        REQUIRE_OK(weft_comm_set_timeout(self->comm, 0.6));
        CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_TIMEOUT, "rank 0 has waited");
        *has_timed_out = true;
    }
    AWAIT(*has_timed_out);
    abort_rank(self);
}

TEST(requests, a_hook_that_has_work_does_not_hide_a_stall)
{
    job_run((struct job){
        .nranks = 2, .run = time_out_beside_a_busy_hook, .argument = test_shared(1) });
}

static void misuse_and_time_out(struct rank *self)
{
    weft_request *request = NULL;

    CHECK_STATUS(weft_request_wait(&request), WEFT_OK);
    CHECK_FAILS(weft_request_test(NULL), WEFT_INVALID_ARGUMENT, "NULL");
    CHECK_FAILS(weft_request_wait_for(&request, -1), WEFT_INVALID_ARGUMENT, "-1 seconds");
    CHECK_FAILS(weft_group_submit(&request), WEFT_INVALID_USAGE, "no group open");
    weft_group_start();
    weft_group_start();
    CHECK_FAILS(weft_group_submit(&request), WEFT_INVALID_USAGE, "outermost");
    CHECK_STATUS(weft_group_end(), WEFT_INVALID_USAGE);
    START(&request, 0);
    CHECK_STATUS(weft_request_test(&request), WEFT_OK);

    if (self->rank == 0) {
        START(&request, weft_barrier(self->comm, NULL));
        while (weft_request_wait_for(&request, 0.1) == WEFT_IN_PROGRESS &&
               !strstr(weft_get_last_error(NULL), "behind"))
            continue;
        CHECK_HAS(weft_get_last_error(NULL), "in barrier, collective number 1, for rank 1");
        *(_Atomic bool *)self->argument = true;
        CHECK_STATUS(weft_request_wait(&request), WEFT_OK);
        return;
    }
    while (!*(_Atomic bool *)self->argument)
        weft_sleep(1e-3);
    CHECK_STATUS(weft_barrier(self->comm, NULL), WEFT_OK);
}

TEST(requests, misuse_is_named_and_a_bounded_wait_says_whom_it_waits_for)
{
    job_run((struct job){ .nranks = 2, .run = misuse_and_time_out, .argument = test_shared(1) });
}

static void queue_behind_a_slow_peer(struct rank *self)
{
    weft_stream streams[2] = { NULL, NULL };
    int values[13];

    for (int i = 0; i < 2 && self->rank == 0; i++)
        REQUIRE_OK(weft_stream_create(&streams[i]));
    for (int i = 0; i < 13; i++) {
        values[i] = i;
        weft_sleep(0.3 * self->rank);
        REQUIRE_OK(weft_all_reduce(&values[i], &values[i], 1, WEFT_INT32, WEFT_SUM, self->comm,
                                   streams[i == 12]));
    }
    for (int i = 0; i < 2; i++)
        CHECK_STATUS(weft_stream_destroy(streams[i]), WEFT_OK);
    CHECK(values[11] == 22 && values[12] == 24);
}

TEST(requests, time_in_a_queue_is_no_stall)
{
    job_run((struct job){
        .nranks = 2, .run = queue_behind_a_slow_peer, .settings = "{'wait': {'timeout': 2}}" });
}

static weft_status settle(weft_comm *comm)
{
    weft_status status = WEFT_IN_PROGRESS;

    while (weft_comm_get_async_error(comm, &status) == WEFT_OK && status == WEFT_IN_PROGRESS)
        weft_sleep(1e-3);
    return status;
}

static void receive_without_blocking(struct rank *self)
{
    _Atomic int *step = (_Atomic int *)self->argument;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_status status;
    int value = 5 * self->rank;

    config.blocking = self->rank;
    weft_comm_init_rank_config(&self->comm, 2, self->id, self->rank, &config);
    REQUIRE_OK(settle(self->comm));
    if (self->rank == 1) {
        while (*step < 1)
            weft_sleep(1e-3);
        REQUIRE_OK(weft_send(&value, 1, WEFT_INT32, 0, self->comm, NULL));
        while (*step < 2)
            weft_sleep(1e-3);
    } else {
        CHECK_STATUS(weft_recv(&value, 1, WEFT_INT32, 1, self->comm, NULL), WEFT_IN_PROGRESS);
        CHECK(weft_comm_get_async_error(self->comm, &status) == WEFT_OK &&
              status == WEFT_IN_PROGRESS);
        *step = 1;
        CHECK(settle(self->comm) == WEFT_OK && value == 5);
        weft_group_start();
        REQUIRE_OK(weft_recv(&value, 1, WEFT_INT32, 1, self->comm, NULL));
        CHECK_STATUS(weft_group_end(), WEFT_IN_PROGRESS);
    }
    CHECK_STATUS(weft_comm_abort(self->comm), WEFT_OK);
    self->comm = NULL;
    *step = 2;
}

TEST(requests, a_non_blocking_receive_from_an_idle_peer_returns_and_can_be_aborted)
{
    job_run((struct job){ .nranks = 2,
                          .run = receive_without_blocking,
                          .argument = test_shared(sizeof(int)),
                          .creates_itself = true });
}
