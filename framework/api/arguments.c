#include "api/arguments.h"

#include "api/handle.h"
#include "comm/names.h"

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

/* The smaller buffer of a v-collective must miss every block of the larger, or be this rank's. */
static weft_status check_own_block(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    bool gathers = call->collective == WEFT_ALL_GATHERV || call->collective == WEFT_GATHERV;
    const size_t *counts = gathers ? call->recv_counts : call->send_counts;
    const size_t *displs = gathers ? call->recv_displs : call->send_displs;
    size_t size = weft_type_size(call->type);
    uintptr_t own = (uintptr_t)(gathers ? call->send : call->recv);
    size_t own_bytes = counts[task->comm->layout.rank] * size;

    for (int rank = 0; own_bytes && rank < task->comm->layout.nranks; rank++) {
        uintptr_t block = (uintptr_t)(gathers ? call->recv : call->send) + displs[rank] * size;
        if (counts[rank] && own < block + counts[rank] * size && block < own + own_bytes &&
            (own != block || rank != task->comm->layout.rank))
            return INVALID("the buffers overlap; keep them apart, or work in place, with %s",
                           gathers ? "send == recv + displs[rank]" : "recv == send + displs[rank]");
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
    return status == WEFT_OK && call->collective != WEFT_ALL_TO_ALLV ? check_own_block(task)
                                                                     : status;
}

static weft_status check_op(struct weft_task *task)
{
    const struct weft_call *call = &task->call;

    if (call->op < WEFT_BAND || call->op > WEFT_LXOR)
        return weft_resolve_op(task);
    if (call->type >= WEFT_FLOAT16)
        return INVALID("%s takes integers, not %s", weft_op_name(call->op),
                       weft_type_name(call->type));
    return WEFT_OK;
}

static weft_status check_tagged(const struct weft_task *task)
{
    if (!task->comm->layout.host_memory)
        return INVALID("tags need a communicator on the host");
    if (task->call.root == task->comm->layout.rank || task->comm->layout.nranks == 1)
        return INVALID("rank %d cannot exchange a tagged message with itself",
                       task->comm->layout.rank);
    return WEFT_OK;
}

weft_status weft_check_arguments(struct weft_task *task)
{
    const struct weft_call *call = &task->call;

    if (!task->comm)
        return INVALID("the communicator is NULL");
    if (!weft_type_size(call->type))
        return INVALID("type %d does not exist", (int)call->type);
    bool from_any = task->is_tagged && task->kind == WEFT_TASK_RECV && call->root == WEFT_ANY_PEER;
    if (!from_any && (call->root < 0 || call->root >= task->comm->layout.nranks))
        return INVALID("%s %d is not a rank from 0 to %d",
                       task->kind == WEFT_TASK_COLLECTIVE ? "root" : "peer", call->root,
                       task->comm->layout.nranks - 1);
    if ((unsigned)call->op >= WEFT_NUM_OPS && check_op(task) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (task->is_tagged && check_tagged(task) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (weft_collective_is_uneven(call->collective))
        return check_layouts(task);
    return call->count ? check_buffers(task) : WEFT_OK;
}
