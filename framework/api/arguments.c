#include "api/arguments.h"

#include "api/handle.h"

#define INVALID(...) weft_fail(WEFT_INVALID_ARGUMENT, 0, __VA_ARGS__)

static struct weft_blocks blocks_of(const struct weft_task *task)
{
    const struct weft_layout *layout = &task->comm->layout;

    if (task->kind != WEFT_TASK_COLLECTIVE)
        return (struct weft_blocks){ task->kind == WEFT_TASK_SEND, task->kind == WEFT_TASK_RECV };
    return weft_collective_blocks(task->call.collective, layout->nranks,
                                  layout->rank == task->call.root);
}

static weft_status check_buffers(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    const struct weft_layout *layout = &task->comm->layout;
    struct weft_blocks blocks = blocks_of(task);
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

void weft_register_for_call(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    struct weft_blocks blocks = blocks_of(task);
    size_t size = weft_type_size(call->type);

    /* What lies between the blocks of an all-to-allv need not be mapped. */
    for (int rank = 0; call->send_counts && rank < task->comm->layout.nranks; rank++) {
        if (call->recv_counts[rank])
            weft_mr_cache_add_for_call(&task->comm->mr_cache,
                                       (char *)call->recv + call->recv_displs[rank] * size,
                                       call->recv_counts[rank] * size);
        if (call->send_counts[rank] && call->send != call->recv)
            weft_mr_cache_add_for_call(&task->comm->mr_cache,
                                       (const char *)call->send + call->send_displs[rank] * size,
                                       call->send_counts[rank] * size);
    }
    weft_mr_cache_add_for_call(&task->comm->mr_cache, call->send, blocks.send * call->count * size);
    weft_mr_cache_add_for_call(&task->comm->mr_cache, call->recv, blocks.recv * call->count * size);
}

static weft_status examine(const struct weft_task *task, const char *what, const void *data,
                           size_t bytes, unsigned *reach)
{
    const struct weft_module *accel = task->comm->accel;

    weft_status status =
        bytes ? accel->ops.accel.examine(accel->context, data, bytes, reach) : WEFT_OK;
    return status == WEFT_OK
               ? WEFT_OK
               : weft_while(status, "rank %d cannot use its %s", task->comm->layout.rank, what);
}

weft_status weft_examine_buffers(struct weft_task *task)
{
    struct weft_call *call = &task->call;
    struct weft_blocks blocks = blocks_of(task);
    size_t size = weft_type_size(call->type);
    unsigned reach;

    weft_status status = examine(task, "send buffer", call->send, blocks.send * call->count * size,
                                 &call->send_reach);
    if (status == WEFT_OK)
        status =
            examine(task, "receive buffer", call->recv, blocks.recv * call->count * size, &reach);
    if (status == WEFT_OK && call->scalar_at)
        status = examine(task, "operator's scalar", call->scalar_at, size, &reach);
    for (int rank = 0; call->send_counts && rank < task->comm->layout.nranks && status == WEFT_OK;
         rank++) {
        if (call->send_counts[rank])
            status = examine(task, "send buffer",
                             (const char *)call->send + call->send_displs[rank] * size,
                             call->send_counts[rank] * size, &reach);
        if (call->recv_counts[rank] && status == WEFT_OK)
            status =
                examine(task, "receive buffer", (char *)call->recv + call->recv_displs[rank] * size,
                        call->recv_counts[rank] * size, &reach);
    }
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
