#include "reference/trial.h"

#include <stdlib.h>

#define STACK_RANKS 64

static weft_status call_with_counts(const struct trial *t, const size_t *out, const size_t *in,
                                    const size_t *displs, weft_red_op op, weft_stream stream)
{
    switch (t->kind) {
    case TRIAL_ALL_GATHERV:
        return weft_all_gatherv(t->send, t->recv, in, displs, t->type, t->comm, stream);
    case TRIAL_REDUCE_SCATTERV:
        return weft_reduce_scatterv(t->send, out, displs, t->recv, t->type, op, t->comm, stream);
    case TRIAL_GATHERV:
        return weft_gatherv(t->send, out[t->root], t->recv, in, displs, t->type, t->root, t->comm,
                            stream);
    case TRIAL_SCATTERV:
        return weft_scatterv(t->send, out, displs, t->recv, in[t->root], t->type, t->root, t->comm,
                             stream);
    default:
        return weft_all_to_allv(t->send, out, displs, t->recv, in, displs, t->type, t->comm,
                                stream);
    }
}

static weft_status call_uneven(const struct trial *trial, weft_red_op op, weft_stream stream)
{
    size_t nranks = (size_t)trial->nranks;
    size_t few[3 * STACK_RANKS];
    size_t *displs = nranks <= STACK_RANKS ? few : calloc(3 * nranks, sizeof(size_t));
    if (!displs)
        return WEFT_SYSTEM_ERROR;
    size_t *send_counts = displs + nranks;
    size_t *recv_counts = send_counts + nranks;

    for (int peer = 0; peer < trial->nranks; peer++) {
        displs[peer] = (size_t)peer * trial->count;
        send_counts[peer] = trial_uneven_count(trial, trial->rank, peer);
        recv_counts[peer] = trial_uneven_count(trial, peer, trial->rank);
    }
    weft_status status = call_with_counts(trial, send_counts, recv_counts, displs, op, stream);
    if (displs != few)
        free(displs);
    return status;
}

/* The group's end returns any error of the calls inside it. */
static weft_status call_send_recv(const struct trial *trial, weft_stream stream)
{
    weft_group_start();
    weft_send(trial->send, trial->count, trial->type, (trial->rank + 1) % trial->nranks,
              trial->comm, stream);
    weft_recv(trial->recv, trial->count, trial->type,
              (trial->rank + trial->nranks - 1) % trial->nranks, trial->comm, stream);
    return weft_group_end();
}

static weft_status call_with(const struct trial *t, weft_red_op op, weft_stream stream)
{
    switch (t->kind) {
    case TRIAL_ALL_REDUCE:
        return weft_all_reduce(t->send, t->recv, t->count, t->type, op, t->comm, stream);
    case TRIAL_REDUCE_SCATTER:
        return weft_reduce_scatter(t->send, t->recv, t->count, t->type, op, t->comm, stream);
    case TRIAL_REDUCE:
        return weft_reduce(t->send, t->recv, t->count, t->type, op, t->root, t->comm, stream);
    case TRIAL_BROADCAST:
        return weft_broadcast(t->send, t->recv, t->count, t->type, t->root, t->comm, stream);
    case TRIAL_GATHER:
        return weft_gather(t->send, t->recv, t->count, t->type, t->root, t->comm, stream);
    case TRIAL_SCATTER:
        return weft_scatter(t->send, t->recv, t->count, t->type, t->root, t->comm, stream);
    case TRIAL_ALL_GATHER:
        return weft_all_gather(t->send, t->recv, t->count, t->type, t->comm, stream);
    case TRIAL_ALL_TO_ALL:
        return weft_all_to_all(t->send, t->recv, t->count, t->type, t->comm, stream);
    case TRIAL_SEND_RECV:
        return call_send_recv(t, stream);
    case TRIAL_BARRIER:
        return weft_barrier(t->comm, stream);
    default:
        return call_uneven(t, op, stream);
    }
}

static char *shifted(const char *pointer, uintptr_t shift)
{
    return (char *)((uintptr_t)pointer + shift); /* NOLINT(performance-no-int-to-ptr) */
}

weft_status trial_call(const struct trial *given, weft_stream stream)
{
    struct trial there = *given;
    const struct trial *trial = &there;
    weft_red_op op;

    there.send = shifted(given->send, given->send_shift);
    there.recv = shifted(given->recv, given->recv_shift);
    if (trial->op != NUMBER_MUL_SUM)
        return call_with(trial, trial->op, stream);
    uint64_t scalar = trial_scalar(trial, trial->rank);
    weft_status status = weft_red_op_create_pre_mul_sum(
        &op, trial->scalar_at ? trial->scalar_at : &scalar, trial->type,
        trial->scalar_at ? WEFT_SCALAR_DEVICE : WEFT_SCALAR_HOST_IMMEDIATE, trial->comm);
    if (status != WEFT_OK)
        return status;
    status = call_with(trial, op, stream);
    weft_red_op_destroy(op, trial->comm);
    return status;
}
