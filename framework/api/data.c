/* The public calls that move data. */
#include "api/arguments.h"
#include "api/group.h"
#include "comm/names.h"

static weft_status submit(struct weft_task *task, weft_stream stream)
{
    weft_status status = task->comm ? weft_comm_check_usable(task->comm) : WEFT_OK;
    if (status != WEFT_OK)
        return weft_refuse(status);
    task->stream = stream;
    status = weft_check_arguments(task);
    if (status == WEFT_OK)
        return weft_submit_task(task);

    const char *name = task->kind == WEFT_TASK_SEND ? "send" : "recv";
    if (task->kind == WEFT_TASK_COLLECTIVE)
        name = weft_collective_name(task->call.collective);
    return weft_refuse(weft_while(status, "weft_%s", name));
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

weft_status weft_send(const void *send, size_t count, weft_datatype type, int peer, weft_comm *comm,
                      weft_stream stream)
{
    struct weft_task task = { .kind = WEFT_TASK_SEND,
                              .comm = comm,
                              .call = {
                                  .type = type, .root = peer, .count = count, .send = send } };
    return submit(&task, stream);
}

weft_status weft_recv(void *recv, size_t count, weft_datatype type, int peer, weft_comm *comm,
                      weft_stream stream)
{
    struct weft_task task = { .kind = WEFT_TASK_RECV,
                              .comm = comm,
                              .call = {
                                  .type = type, .root = peer, .count = count, .recv = recv } };
    return submit(&task, stream);
}
