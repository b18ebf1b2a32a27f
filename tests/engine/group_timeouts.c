/* A group's calls may have a timeout of their own, longer or shorter than their communicator's. */
#include "engine/requests.h"

static weft_status barrier_within(weft_comm *comm, double seconds)
{
    weft_group_start();
    weft_group_set_timeout(seconds);
    weft_barrier(comm, NULL);
    return weft_group_end();
}

static void outlast_and_undercut(struct rank *self)
{
    _Atomic bool *has_timed_out = (_Atomic bool *)self->argument;

    CHECK_FAILS(weft_group_set_timeout(1), WEFT_INVALID_USAGE, "no group open");
    CHECK_FAILS(barrier_within(self->comm, -1), WEFT_INVALID_ARGUMENT, "is no time");
    weft_sleep(1.5 * self->rank);
    REQUIRE_OK(weft_comm_set_timeout(self->comm, 0.6));
    REQUIRE_OK(barrier_within(self->comm, 60));
    REQUIRE_OK(weft_comm_set_timeout(self->comm, 0));
    if (self->rank == 0) {
        CHECK_FAILS(barrier_within(self->comm, 0.6), WEFT_TIMEOUT, "rank 0 has waited");
        *has_timed_out = true;
    }
    AWAIT(*has_timed_out);
    abort_rank(self);
}

TEST(group_timeouts, replace_the_communicators_in_both_directions)
{
    job_run((struct job){ .nranks = 2, .run = outlast_and_undercut, .argument = test_shared(1) });
}

static weft_request *listen_for_ever(weft_comm *comm, int peer, char *data)
{
    weft_request *request;

    weft_group_start();
    weft_group_set_timeout(0);
    weft_recv_tagged(data, 1, WEFT_INT8, peer, 3, NULL, comm);
    REQUIRE_OK(weft_group_submit(&request));
    return request;
}

static void note_status(void *argument, weft_status status)
{
    *(_Atomic int *)argument = (int)status;
}

/* Rank 2 leaves at once, and rank 1 stays without sending. */
static void leave_receives_unanswered(struct rank *self)
{
    struct resources before = resources_held();
    _Atomic int at_destruction = WEFT_OK;
    char data[2] = { 0 };

    REQUIRE_OK(job_create(self, "{'wait': {'timeout': 30, 'warning': 0.6}}"));
    if (self->rank == 0) {
        weft_request *of_stayer = listen_for_ever(self->comm, 1, &data[0]);
        weft_request *of_leaver = listen_for_ever(self->comm, 2, &data[1]);
        REQUIRE_OK(weft_request_notify(&of_stayer, note_status, &at_destruction));
        CHECK_FAILS(weft_request_wait(&of_leaver), WEFT_REMOTE_ERROR, "rank 2");
    }
    meet_outside_weft(self);
    if (self->rank < 2)
        REQUIRE_OK(self->rank ? weft_recv(data, 1, WEFT_INT8, 0, self->comm, NULL)
                              : weft_send(data, 1, WEFT_INT8, 1, self->comm, NULL));
    CHECK_STATUS(weft_comm_destroy(self->comm), WEFT_OK);
    self->comm = NULL;
    if (self->rank == 0)
        AWAIT(at_destruction == WEFT_INVALID_USAGE);
    job_expect_resources(before, 5);
}

static void leave_or_stay(struct rank *self)
{
    if (self->rank < 2) {
        leave_receives_unanswered(self);
        return;
    }
    REQUIRE_OK(job_create(self, "{'wait': {'timeout': 30, 'warning': 0.6}}"));
    ++*(_Atomic int *)self->argument;
}

TEST(group_timeouts, a_receive_that_may_wait_for_ever_is_silent_and_fails_alone)
{
    job_run((struct job){ .nranks = 3,
                          .run = leave_or_stay,
                          .argument = test_shared(sizeof(int)),
                          .creates_itself = true });
    CHECKF(!strstr(test_log(), "has waited"), "%s", test_log());
}

static void await_an_old_receive(struct rank *self)
{
    _Atomic bool *has_timed_out = (_Atomic bool *)self->argument;
    char data;

    if (self->rank == 0) {
        weft_request *request = listen_for_ever(self->comm, 1, &data);
        weft_sleep(0.5);
        double start = weft_now();
        REQUIRE_OK(weft_request_set_timeout(request, 0.7));
        CHECK_FAILS(weft_request_wait(&request), WEFT_TIMEOUT, "for rank 1");
        CHECK(weft_now() - start >= 0.7);
        *has_timed_out = true;
    }
    AWAIT(*has_timed_out);
    abort_rank(self);
}

TEST(group_timeouts, one_that_an_open_request_is_given_counts_from_then)
{
    job_run((struct job){ .nranks = 2, .run = await_an_old_receive, .argument = test_shared(1) });
}

static void destroy_with_a_send_open(struct rank *self)
{
    enum {
        BYTES = 80 << 20
    }; /* more than a receiver keeps */
    static _Atomic int outcome = WEFT_OK;
    char *data = calloc(1, BYTES);
    weft_request *request;

    weft_group_start();
    weft_group_set_timeout(0);
    weft_send_tagged(data, BYTES, WEFT_INT8, !self->rank, 3, self->comm);
    REQUIRE_OK(weft_group_submit(&request));
    REQUIRE_OK(weft_request_notify(&request, note_status, &outcome));
    weft_comm_destroy(self->comm);
    self->comm = NULL;
    AWAIT(outcome != WEFT_OK);
    free(data);
}

TEST(group_timeouts, a_send_that_may_wait_for_ever_does_not_hang_destruction)
{
    job_run((struct job){ .nranks = 2, .run = destroy_with_a_send_open });
    CHECK_HAS(test_log(), "which has not been received");
}
