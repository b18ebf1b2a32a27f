/* The public calls that move data. */
#include "api/group.h"
#include "transfer/transfer.h"

#define RANKS_ON_THE_STACK 64

static inline weft_status submit_held(struct weft_task *task, weft_stream stream)
{
    task->stream = stream;
    weft_status status = weft_check_task(task);
    return status == WEFT_OK ? weft_submit_task(task) : weft_refuse(status);
}

static weft_status submit(struct weft_task *task, weft_stream stream)
{
    WEFT_HOLD_UNTIL_RETURN(task->comm);
    return submit_held(task, stream);
}

static inline weft_status collective(enum weft_collective which, const void *send, void *recv,
                                     size_t count, weft_datatype type, weft_red_op op, int root,
                                     weft_comm *comm, weft_stream stream)
{
    struct weft_task task = {
        .comm = comm,
        .call = { .collective = which,
                  .type = type,
                  .op = op,
                  .root = root,
                  .count = count,
                  .send = send,
                  .recv = recv },
    };
    return submit(&task, stream);
}

weft_status weft_all_reduce(const void *send, void *recv, size_t count, weft_datatype type,
                            weft_red_op op, weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_ALL_REDUCE, send, recv, count, type, op, 0, comm, stream);
}

weft_status weft_reduce(const void *send, void *recv, size_t count, weft_datatype type,
                        weft_red_op op, int root, weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_REDUCE, send, recv, count, type, op, root, comm, stream);
}

weft_status weft_reduce_scatter(const void *send, void *recv, size_t count, weft_datatype type,
                                weft_red_op op, weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_REDUCE_SCATTER, send, recv, count, type, op, 0, comm, stream);
}

weft_status weft_broadcast(const void *send, void *recv, size_t count, weft_datatype type, int root,
                           weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_BROADCAST, send, recv, count, type, WEFT_SUM, root, comm, stream);
}

weft_status weft_all_gather(const void *send, void *recv, size_t count, weft_datatype type,
                            weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_ALL_GATHER, send, recv, count, type, WEFT_SUM, 0, comm, stream);
}

weft_status weft_gather(const void *send, void *recv, size_t count, weft_datatype type, int root,
                        weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_GATHER, send, recv, count, type, WEFT_SUM, root, comm, stream);
}

weft_status weft_scatter(const void *send, void *recv, size_t count, weft_datatype type, int root,
                         weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_SCATTER, send, recv, count, type, WEFT_SUM, root, comm, stream);
}

weft_status weft_all_to_all(const void *send, void *recv, size_t count, weft_datatype type,
                            weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_ALL_TO_ALL, send, recv, count, type, WEFT_SUM, 0, comm, stream);
}

weft_status weft_barrier(weft_comm *comm, weft_stream stream)
{
    return collective(WEFT_BARRIER, NULL, NULL, 0, WEFT_UINT8, WEFT_SUM, 0, comm, stream);
}

weft_status weft_all_to_allv(const void *send, const size_t send_counts[],
                             const size_t send_displs[], void *recv, const size_t recv_counts[],
                             const size_t recv_displs[], weft_datatype type, weft_comm *comm,
                             weft_stream stream)
{
    struct weft_task task = {
        .comm = comm,
        .call = { .collective = WEFT_ALL_TO_ALLV,
                  .type = type,
                  .send = send,
                  .recv = recv,
                  .send_counts = send_counts,
                  .send_displs = send_displs,
                  .recv_counts = recv_counts,
                  .recv_displs = recv_displs },
    };
    return submit(&task, stream);
}

/* What a v-collective is given: the blocks of its larger buffer, and the count of its smaller. */
struct blocks {
    const size_t *counts, *displs;
    size_t count;
};

/* Say what goes to and comes from each rank, in four arrays at @p arrays, as all-to-allv does. */
static void spell_out(struct weft_call *call, const struct weft_layout *layout,
                      const struct blocks *given, size_t *arrays)
{
    size_t nranks = (size_t)layout->nranks;
    bool has_root = weft_collective_has_root(call->collective);
    bool has_blocks = !has_root || call->root == layout->rank;
    bool gathers = call->collective == WEFT_ALL_GATHERV || call->collective == WEFT_GATHERV;
    size_t *blocks = arrays + (gathers ? 2 * nranks : 0);
    size_t *own = arrays + (gathers ? 0 : 2 * nranks);

    memset(arrays, 0, 4 * nranks * sizeof(size_t));
    call->send_counts = arrays;
    call->send_displs = arrays + nranks;
    call->recv_counts = arrays + 2 * nranks;
    call->recv_displs = arrays + 3 * nranks;
    if (has_blocks && !given->counts) {
        *(gathers ? &call->recv_counts : &call->send_counts) = NULL; /* for the check to name */
        return;
    }
    for (size_t rank = 0, end = 0; rank < nranks; end += blocks[rank++]) {
        if (has_blocks) {
            blocks[rank] = given->counts[rank];
            blocks[nranks + rank] = given->displs ? given->displs[rank] : end;
        }
        if (!has_root)
            own[rank] = given->counts[layout->rank];
        else if ((int)rank == call->root)
            own[rank] = given->count;
    }
}

static weft_status uneven(struct weft_task *task, const struct blocks *given, weft_stream stream)
{
    WEFT_HOLD_UNTIL_RETURN(task->comm);
    weft_comm *comm = task->comm;
    size_t few[4 * RANKS_ON_THE_STACK];
    size_t *many = NULL;

    if (comm && weft_comm_check_ready(comm) == WEFT_OK) {
        size_t nranks = (size_t)comm->layout.nranks;
        if (nranks > RANKS_ON_THE_STACK && !(many = malloc(4 * nranks * sizeof(size_t))))
            return weft_refuse(weft_fail_memory());
        spell_out(&task->call, &comm->layout, given, many ? many : few);
    }
    weft_status status = submit_held(task, stream);
    free(many);
    return status;
}

weft_status weft_all_gatherv(const void *send, void *recv, const size_t counts[],
                             const size_t displs[], weft_datatype type, weft_comm *comm,
                             weft_stream stream)
{
    struct weft_task task = {
        .comm = comm,
        .call = { .collective = WEFT_ALL_GATHERV, .type = type, .send = send, .recv = recv }
    };
    return uneven(&task, &(struct blocks){ counts, displs, 0 }, stream);
}

weft_status weft_reduce_scatterv(const void *send, const size_t counts[], const size_t displs[],
                                 void *recv, weft_datatype type, weft_red_op op, weft_comm *comm,
                                 weft_stream stream)
{
    struct weft_task task = { .comm = comm,
                              .call = { .collective = WEFT_REDUCE_SCATTERV,
                                        .type = type,
                                        .op = op,
                                        .send = send,
                                        .recv = recv } };
    return uneven(&task, &(struct blocks){ counts, displs, 0 }, stream);
}

weft_status weft_gatherv(const void *send, size_t count, void *recv, const size_t counts[],
                         const size_t displs[], weft_datatype type, int root, weft_comm *comm,
                         weft_stream stream)
{
    struct weft_task task = { .comm = comm,
                              .call = { .collective = WEFT_GATHERV,
                                        .type = type,
                                        .root = root,
                                        .send = send,
                                        .recv = recv } };
    return uneven(&task, &(struct blocks){ counts, displs, count }, stream);
}

weft_status weft_scatterv(const void *send, const size_t counts[], const size_t displs[],
                          void *recv, size_t count, weft_datatype type, int root, weft_comm *comm,
                          weft_stream stream)
{
    struct weft_task task = { .comm = comm,
                              .call = { .collective = WEFT_SCATTERV,
                                        .type = type,
                                        .root = root,
                                        .send = send,
                                        .recv = recv } };
    return uneven(&task, &(struct blocks){ counts, displs, count }, stream);
}

static inline struct weft_task p2p(bool sends, const void *data, size_t count, weft_datatype type,
                                   int peer, weft_comm *comm)
{
    struct weft_task task = weft_task_with_peer(comm, weft_p2p_class(sends), peer, count, type);

    task.call.send = sends ? data : NULL;
    task.call.recv = sends ? NULL : (void *)data;
    task.call.signature = (uint32_t)weft_p2p_tag(&task.call);
    return task;
}

weft_status weft_send(const void *send, size_t count, weft_datatype type, int peer, weft_comm *comm,
                      weft_stream stream)
{
    struct weft_task task = p2p(true, send, count, type, peer, comm);
    return submit(&task, stream);
}

weft_status weft_recv(void *recv, size_t count, weft_datatype type, int peer, weft_comm *comm,
                      weft_stream stream)
{
    struct weft_task task = p2p(false, recv, count, type, peer, comm);
    return submit(&task, stream);
}

static weft_status submit_tagged(struct weft_task task, uint64_t tag, int *source, size_t *received)
{
    task.call.p2p = (struct weft_p2p_arguments){
        .is_tagged = true, .tag = tag, .source = source, .received = received
    };
    return submit(&task, NULL);
}

weft_status weft_send_tagged(const void *send, size_t count, weft_datatype type, int peer,
                             uint64_t tag, weft_comm *comm)
{
    return submit_tagged(p2p(true, send, count, type, peer, comm), tag, NULL, NULL);
}

weft_status weft_recv_tagged(void *recv, size_t count, weft_datatype type, int peer, uint64_t tag,
                             int *source, weft_comm *comm)
{
    return submit_tagged(p2p(false, recv, count, type, peer, comm), tag, source, NULL);
}

weft_status weft_recv_tagged_up_to(void *recv, size_t count, weft_datatype type, int peer,
                                   uint64_t tag, int *source, size_t *received, weft_comm *comm)
{
    if (!received)
        return weft_refuse(weft_report_null(__func__, "received"));
    return submit_tagged(p2p(false, recv, count, type, peer, comm), tag, source, received);
}
