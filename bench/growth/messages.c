/* Messages from rank 0 to rank 1 that are all open at once. Each carries its number. */
#include "growth/job.h"

static uint64_t *value_of(const struct job *job, int rank, size_t index)
{
    return (uint64_t *)job->pieces[rank] + index;
}

static void send_tagged(const struct job *job, size_t index)
{
    *value_of(job, 0, index) = index + 1;
    ok(weft_send_tagged(value_of(job, 0, index), 1, WEFT_UINT64, 1, index, job->comms[0]));
}

static void recv_tagged(const struct job *job, size_t index)
{
    ok(weft_recv_tagged(value_of(job, 1, index), 1, WEFT_UINT64, 0, index, NULL, job->comms[1]));
}

static void finish(const struct job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        ok(weft_request_wait(&job->items[1][i].request));
        need(*value_of(job, 1, i) == i + 1, "a message");
        *value_of(job, 1, i) = 0;
    }
}

void receive_in_reverse(struct job *job)
{
    weft_group_start();
    for (size_t i = 0; i < job->count; i++)
        send_tagged(job, i);
    recv_tagged(job, job->count - 1);
    ok(weft_group_end());
    for (size_t i = job->count - 1; i--;)
        recv_tagged(job, i);
    finish(job);
}

/* One thread moves both ranks, so each send is waited for together with its receive. */
static void pass(struct job *job, size_t index, weft_request *send)
{
    weft_request **recv = &job->items[1][index].request;

    while (send || *recv) {
        weft_status sent = weft_request_test(&send);
        weft_status received = weft_request_test(recv);
        ok(sent == WEFT_IN_PROGRESS ? WEFT_OK : sent);
        ok(received == WEFT_IN_PROGRESS ? WEFT_OK : received);
    }
}

void send_in_reverse(struct job *job)
{
    weft_request *send;

    for (size_t i = 0; i < job->count; i++) {
        weft_group_start();
        recv_tagged(job, i);
        ok(weft_group_submit(&job->items[1][i].request));
    }
    for (size_t i = job->count; i--;) {
        weft_group_start();
        send_tagged(job, i);
        ok(weft_group_submit(&send));
        pass(job, i, send);
    }
    finish(job);
}

void queue_receives(struct job *job)
{
    weft_request *send;

    for (size_t i = 0; i < job->count; i++) {
        weft_group_start();
        weft_recv(value_of(job, 1, i), 1, WEFT_UINT64, 0, job->comms[1], NULL);
        ok(weft_group_submit(&job->items[1][i].request));
    }
    for (size_t i = 0; i < job->count; i++) {
        *value_of(job, 0, i) = i + 1;
        weft_group_start();
        weft_send(value_of(job, 0, i), 1, WEFT_UINT64, 1, job->comms[0], NULL);
        ok(weft_group_submit(&send));
        pass(job, i, send);
    }
    finish(job);
}
