#include "api/arguments.h"

#include "api/handle.h"

#define INVALID(...) weft_fail(WEFT_INVALID_ARGUMENT, 0, __VA_ARGS__)

static weft_status check_buffers(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    const struct weft_layout *layout = &task->comm->layout;
    struct weft_blocks blocks = weft_task_blocks(task);
    uintptr_t send = (uintptr_t)call->send;
    uintptr_t recv = (uintptr_t)call->recv;
    ptrdiff_t all_bytes;

    if (__builtin_mul_overflow(call->count, weft_type_size(call->type) * (size_t)layout->nranks,
                               &all_bytes))
        return INVALID("count %zu is more than memory can hold; it is in elements", call->count);
    if ((blocks.send && !send) || (blocks.recv && !recv))
        return INVALID("the %s buffer is NULL", blocks.send && !send ? "send" : "receive");

    size_t block = call->count * weft_type_size(call->type);
    if (!blocks.send || !blocks.recv || send + blocks.send * block <= recv ||
        recv + blocks.recv * block <= send)
        return WEFT_OK;
    size_t own = (size_t)layout->rank * block;
    if (send + (blocks.send > blocks.recv ? own : 0) ==
        recv + (blocks.recv > blocks.send ? own : 0))
        return WEFT_OK;
    return INVALID("the buffers overlap; keep them apart, or work in place, with %s",
                   blocks.send > blocks.recv   ? "recv == send + rank * count"
                   : blocks.send < blocks.recv ? "send == recv + rank * count"
                                               : "send == recv");
}

static weft_status check_side(const char *side, const void *buffer, const size_t *counts,
                              const size_t *displs, const struct weft_task *task)
{
    size_t most = PTRDIFF_MAX / sizeof(double);

    if (!counts || !displs)
        return INVALID("the %s counts or displacements are NULL", side);
    for (int rank = 0; rank < task->comm->layout.nranks; rank++) {
        if (counts[rank] > most || (counts[rank] && displs[rank] > most - counts[rank]))
            return INVALID("the %s count or displacement for rank %d is more than memory can hold",
                           side, rank);
        if (counts[rank] && !buffer)
            return INVALID("the %s buffer is NULL", side);
    }
    return WEFT_OK;
}

static weft_status check_layouts(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    int rank = task->comm->layout.rank;

    weft_status status = check_side("send", call->send, call->send_counts, call->send_displs, task);
    if (status == WEFT_OK)
        status = check_side("receive", call->recv, call->recv_counts, call->recv_displs, task);
    if (status == WEFT_OK && call->send_counts[rank] != call->recv_counts[rank])
        return INVALID("rank %d sends itself %zu elements but receives %zu", rank,
                       call->send_counts[rank], call->recv_counts[rank]);
    return status;
}

weft_status weft_check_arguments(struct weft_task *task)
{
    const struct weft_call *call = &task->call;

    if (!task->comm)
        return INVALID("the communicator is NULL");
    if (!weft_type_size(call->type))
        return INVALID("type %d does not exist", (int)call->type);
    if (call->root < 0 || call->root >= task->comm->layout.nranks)
        return INVALID("%s %d is not a rank from 0 to %d",
                       task->kind == WEFT_TASK_COLLECTIVE ? "root" : "peer", call->root,
                       task->comm->layout.nranks - 1);
    if ((unsigned)call->op >= WEFT_NUM_OPS && weft_resolve_op(task) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (call->collective == WEFT_ALL_TO_ALLV)
        return check_layouts(task);
    return call->count ? check_buffers(task) : WEFT_OK;
}
