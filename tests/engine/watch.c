/* Each open call is watched by itself, whatever else its communicator is doing. */
#include <signal.h>

#include "engine/requests.h"
#include "harness/gpu.h"
#include "harness/side_by_side.h"

enum awaited {
    A_RECEIVE,
    A_TAGGED_RECEIVE,
    A_LONG_SEND,
    A_LONG_TAGGED_SEND,
    A_BARRIER,
    AWAITED_KINDS
};

static enum awaited awaited;
static bool peer_dies;
static char long_message[80 << 20];

static weft_request *start_awaited(weft_comm *comm)
{
    weft_request *request;

    weft_group_start();
    if (awaited == A_RECEIVE)
        weft_recv(long_message, 1, WEFT_INT8, 2, comm, NULL);
    else if (awaited == A_TAGGED_RECEIVE)
        weft_recv_tagged(long_message, 1, WEFT_INT8, 2, 7, NULL, comm);
    else if (awaited == A_LONG_SEND)
        weft_send(long_message, sizeof(long_message), WEFT_INT8, 2, comm, NULL);
    else if (awaited == A_LONG_TAGGED_SEND)
        weft_send_tagged(long_message, sizeof(long_message), WEFT_INT8, 2, 7, comm);
    else
        weft_barrier(comm, NULL);
    REQUIRE_OK(weft_group_submit(&request));
    return request;
}

/* Rank 0 waits for rank 2, and meanwhile sends rank 1 a heartbeat without a pause. */
static void wait_beside_a_heartbeat(struct rank *self)
{
    const char *settings = peer_dies ? NULL : "{'wait': {'timeout': 1.5}}";
    _Atomic int *stage = (_Atomic int *)self->argument;
    weft_request *request = NULL;
    weft_status status = WEFT_OK;
    char beat = 0;

    REQUIRE_OK(job_create(self, job_on_host(self->rank, settings)));
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    meet_outside_weft(self);
    if (self->rank == 2 && peer_dies)
        raise(SIGKILL);
    if (self->rank == 0)
        request = start_awaited(self->comm);
    for (double until = weft_now() + 20; self->rank < 2 && status == WEFT_OK;) {
        REQUIRE(weft_now() < until);
        status = self->rank ? weft_recv(&beat, 1, WEFT_INT8, 0, self->comm, NULL)
                            : weft_send(&beat, 1, WEFT_INT8, 1, self->comm, NULL);
    }
    if (self->rank == 0) {
        CHECK_FAILS(weft_request_wait(&request), peer_dies ? WEFT_REMOTE_ERROR : WEFT_TIMEOUT,
                    peer_dies              ? "rank 2 has died"
                    : awaited == A_BARRIER ? "in barrier"
                                           : "for rank 2");
        *stage = 100;
    }
    AWAIT(*stage == 100);
    abort_rank(self);
}

static void run_heartbeat_row(size_t row)
{
    awaited = (enum awaited)row;
    job_run((struct job){ .nranks = 3,
                          .run = wait_beside_a_heartbeat,
                          .argument = test_shared(sizeof(int)),
                          .creates_itself = true,
                          .may_die = 1 << 2 });
}

TEST(watch, a_heartbeat_to_one_rank_does_not_hide_the_death_of_another)
{
    peer_dies = true;
    run_side_by_side(AWAITED_KINDS, run_heartbeat_row);
}

TEST(watch, a_heartbeat_to_one_rank_does_not_put_off_the_timeout_for_another)
{
    run_side_by_side(AWAITED_KINDS, run_heartbeat_row);
}

static void miss_one_tag_among_many(struct rank *self)
{
    weft_request *request = NULL;
    weft_status status = WEFT_OK;
    char data = 0;

    if (self->rank == 0)
        START(&request, weft_recv_tagged(long_message, 1, WEFT_INT8, 1, 7, NULL, self->comm));
    for (double until = weft_now() + 20; status == WEFT_OK;) {
        REQUIRE(weft_now() < until);
        status = self->rank ? weft_send_tagged(&data, 1, WEFT_INT8, 0, 8, self->comm)
                            : weft_recv_tagged(&data, 1, WEFT_INT8, 1, 8, NULL, self->comm);
    }
    if (self->rank == 0)
        CHECK_FAILS(weft_request_wait(&request), WEFT_TIMEOUT, "peer 1, tag 7");
    abort_rank(self);
}

TEST(watch, messages_with_other_tags_do_not_put_off_a_timeout)
{
    job_run((struct job){
        .nranks = 2, .run = miss_one_tag_among_many, .settings = "{'wait': {'timeout': 1}}" });
}

static void wait_for_two_peers(struct rank *self)
{
    _Atomic bool *is_done = (_Atomic bool *)self->argument;
    weft_request *requests[3];
    char data[3] = { 0 };

    if (self->rank) {
        AWAIT(*is_done);
        REQUIRE_OK(weft_send(data, 1, WEFT_INT8, 0, self->comm, NULL));
        return;
    }
    for (int peer = 1; peer < 3; peer++)
        START(&requests[peer], weft_recv(&data[peer], 1, WEFT_INT8, peer, self->comm, NULL));
    for (int peer = 1; peer < 3; peer++) {
        AWAIT(strstr(test_log(), test_format("for rank %d", peer)));
        CHECK_FAILS(weft_request_wait_for(&requests[peer], 0), WEFT_IN_PROGRESS,
                    test_format("for rank %d", peer));
    }
    *is_done = true;
    for (int peer = 1; peer < 3; peer++)
        CHECK_STATUS(weft_request_wait(&requests[peer]), WEFT_OK);
}

TEST(watch, each_stalled_request_is_warned_of_and_names_its_own_peer)
{
    job_run((struct job){ .nranks = 3,
                          .run = wait_for_two_peers,
                          .settings = "{'wait': {'warning': 0.6}}",
                          .argument = test_shared(1) });
}

static void receive_from_anyone_left(struct rank *self)
{
    weft_request *request;
    char data;

    REQUIRE_OK(job_create(self, job_on_host(self->argument ? self->rank : 0, NULL)));
    if (self->rank)
        return;
    START(&request, weft_recv_tagged(&data, 1, WEFT_INT8, WEFT_ANY_PEER, 0, NULL, self->comm));
    CHECK_FAILS(weft_request_wait_for(&request, 20), WEFT_REMOTE_ERROR,
                "every other rank has ended");
    abort_rank(self);
}

static void run_deserted_row(size_t across_hosts)
{
    job_run((struct job){ .nranks = 4,
                          .run = receive_from_anyone_left,
                          .argument = across_hosts ? "" : NULL,
                          .creates_itself = true });
}

TEST(watch, a_receive_from_any_rank_fails_once_all_others_have_left)
{
    run_side_by_side(2, run_deserted_row);
}
