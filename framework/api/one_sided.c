/* The calls of weft/one_sided.h. */
#include "api/group.h"
#include "rma/rma.h"

#define INVALID(...) weft_fail(WEFT_INVALID_ARGUMENT, 0, __VA_ARGS__)

static weft_status check_peer(const struct weft_comm *comm, int peer)
{
    if (peer >= 0 && peer < comm->layout.nranks)
        return WEFT_OK;
    return INVALID("peer %d is not a rank from 0 to %d", peer, comm->layout.nranks - 1);
}

static weft_status check_call(struct weft_comm *comm, const struct weft_rma_call *call)
{
    if (!comm) {
        INVALID("the communicator is NULL");
        return WEFT_INVALID_ARGUMENT;
    }
    weft_status status = weft_comm_check_usable(comm);
    if (status != WEFT_OK)
        return status;
    if (!weft_rma_is_possible(comm))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "accel %s cannot run one-sided calls on %s; use sends and receives",
                         comm->accel.name, comm->layout.arch);
    if (!comm->rma)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "register a window first, or set windows.eager_signals "
                         "(NCCL_RMA_EAGER_INIT)");
    if (call->signal < 0 || call->signal >= WEFT_SIGNALS)
        return INVALID("signal %d is not from 0 to %d", call->signal, WEFT_SIGNALS - 1);
    return check_peer(comm, call->peer);
}

static weft_status submit(const char *name, weft_status status, const struct weft_rma_call *call,
                          struct weft_comm *comm, weft_stream stream)
{
    if (status != WEFT_OK)
        return weft_refuse(weft_while(status, "%s", name));
    struct weft_task task = { .comm = comm,
                              .call = weft_rma_pack(call),
                              .choice = &comm->rma->choices[call->kind],
                              .stream = stream };
    return weft_submit_task(&task);
}

/* A peer that has yet to register its part has no known size, and checks the put when it comes. */
static weft_status check_range(const struct weft_window *window, int peer, size_t offset,
                               size_t bytes)
{
    size_t size = window->peers[peer].bytes ? window->peers[peer].bytes : PTRDIFF_MAX;

    if (offset <= size && bytes <= size - offset)
        return WEFT_OK;
    return INVALID("%zu bytes at offset %zu do not fit the window of rank %d, which has %zu", bytes,
                   offset, peer, size);
}

/* A graph's own allocation has no mapping until it runs, so a captured call is never refused. */
static weft_status check_reach(const struct weft_comm *comm, const struct weft_rma_call *call,
                               weft_stream stream)
{
    const struct weft_accel *accel = &comm->accel;
    uint64_t capture;
    unsigned reach;

    if (comm->layout.host_memory || !call->count)
        return WEFT_OK;
    weft_status status = accel->gpu->capture_of(accel->context, stream, &capture);
    return status != WEFT_OK || capture
               ? status
               : accel->memory->examine(accel->context, call->from, call->count, &reach);
}

static weft_status complete_put(struct weft_rma_call *call, size_t count, weft_datatype type,
                                const struct weft_window *window, const struct weft_comm *comm)
{
    if (!weft_type_size(type))
        return INVALID("type %d does not exist", (int)type);
    if (__builtin_mul_overflow(count, weft_type_size(type), &call->count))
        return INVALID("count %zu is more than memory can hold; it is in elements", count);
    if (count && !call->from)
        return INVALID("the send buffer is NULL");
    if (!weft_has_window(comm, window))
        return INVALID("the window is not of this communicator, or has been deregistered");
    call->window = window->number;
    return check_range(window, call->peer, call->offset, call->count);
}

weft_status weft_put_signal(const void *send, size_t count, weft_datatype type, int peer,
                            weft_window *window, size_t offset, int signal, weft_comm *comm,
                            weft_stream stream)
{
    struct weft_rma_call call = { WEFT_RMA_PUT, peer, signal, .from = send, .offset = offset };

    weft_status status = check_call(comm, &call);
    if (status == WEFT_OK)
        status = complete_put(&call, count, type, window, comm);
    if (status == WEFT_OK)
        status = check_reach(comm, &call, stream);
    return submit(__func__, status, &call, comm, stream);
}

weft_status weft_signal(int peer, int signal, weft_comm *comm, weft_stream stream)
{
    struct weft_rma_call call = { .kind = WEFT_RMA_SIGNAL, .peer = peer, .signal = signal };

    return submit(__func__, check_call(comm, &call), &call, comm, stream);
}

weft_status weft_wait_signal(int peer, int signal, size_t count, weft_comm *comm,
                             weft_stream stream)
{
    struct weft_rma_call call = { WEFT_RMA_WAIT_SIGNAL, peer, signal, .count = count };

    weft_status status = check_call(comm, &call);
    if (status == WEFT_OK && count > INT32_MAX)
        status = INVALID("count %zu is above the limit of %d", count, INT32_MAX);
    return submit(__func__, status, &call, comm, stream);
}

static weft_status find_owner(const char *call, const struct weft_window *window,
                              const void *answer, struct weft_comm **comm)
{
    *comm = weft_window_owner(window);
    if (!answer)
        return weft_report_null(call, "the place for the answer");
    if (*comm)
        return WEFT_OK;
    INVALID("%s: that is no window, or it has been deregistered", call);
    return weft_report(WEFT_INVALID_ARGUMENT);
}

weft_status weft_window_comm(weft_window *window, weft_comm **comm)
{
    struct weft_comm *owner;

    weft_status status = find_owner(__func__, window, comm, &owner);
    if (status == WEFT_OK)
        *comm = owner;
    return status;
}

weft_status weft_window_pointer(weft_window *window, size_t offset, int peer, void **pointer)
{
    struct weft_comm *comm;

    weft_status status = find_owner(__func__, window, pointer, &comm);
    if (status != WEFT_OK)
        return status;
    status = check_peer(comm, peer);
    if (status == WEFT_OK)
        status = check_range(window, peer, offset, 1);
    if (status != WEFT_OK)
        return weft_report(weft_while(status, "%s", __func__));
    char *base = weft_window_at_peer(window, peer);
    *pointer = base ? base + offset : NULL;
    return WEFT_OK;
}
