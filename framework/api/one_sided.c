/* The calls of weft/one_sided.h. */
#include <weft/one_sided.h>

#include "api/attach.h"
#include "api/group.h"
#include "select/table.h"

#define INVALID(...) weft_fail(WEFT_INVALID_ARGUMENT, 0, __VA_ARGS__)

static weft_status check_peer(const struct weft_comm *comm, int peer)
{
    if (peer >= 0 && peer < comm->layout.nranks)
        return WEFT_OK;
    return INVALID("peer %d is not a rank from 0 to %d", peer, comm->layout.nranks - 1);
}

static weft_status find_server(struct weft_task *task)
{
    const struct weft_comm *comm = task->comm;

    task->choice = weft_table_find(comm->table, &(struct weft_query){ .call = &task->call });
    if (!task->choice)
        return weft_fail(
            WEFT_INVALID_USAGE, 0,
            "no component serves one-sided calls on %s; see `weft info`, or use sends and receives",
            comm->layout.arch);
    if (!weft_is_attached(comm, task->choice->module))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "register a window first, or set windows.eager_signals "
                         "(NCCL_RMA_EAGER_INIT)");
    return WEFT_OK;
}

/* A peer that has yet to register its part has no known size, so the put is checked when it runs.
 */
static weft_status check_range(const struct weft_window *window, int peer, size_t offset,
                               size_t bytes)
{
    size_t size = weft_window_peer(window, peer).bytes;

    if (!size || (offset <= size && bytes <= size - offset))
        return WEFT_OK;
    return INVALID("%zu bytes at offset %zu do not fit the window of rank %d, which has %zu", bytes,
                   offset, peer, size);
}

static weft_status check_target(struct weft_comm *comm, const struct weft_call *put)
{
    if (!weft_has_window(comm, put->one_sided.window))
        return INVALID("the window is not of this communicator, or has been deregistered");
    return check_range(put->one_sided.window, put->peer, put->one_sided.offset,
                       put->count * weft_type_size(put->type));
}

static weft_status submit(struct weft_call call, struct weft_comm *comm, weft_stream stream)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    struct weft_task task = { .comm = comm, .call = call, .stream = stream };

    weft_status status = weft_check_task(&task);
    if (status != WEFT_OK)
        return weft_refuse(status);
    status = find_server(&task);
    if (status == WEFT_OK && call.op_class == WEFT_CLASS_PUT)
        status = check_target(comm, &call);
    if (status != WEFT_OK)
        return weft_refuse(weft_while(status, "weft_%s", weft_call_name(&call)));
    return weft_submit_task(&task);
}

weft_status weft_put_signal(const void *send, size_t count, weft_datatype type, int peer,
                            weft_window *window, size_t offset, int signal, weft_comm *comm,
                            weft_stream stream)
{
    struct weft_call call = { .op_class = WEFT_CLASS_PUT,
                              .type = type,
                              .count = count,
                              .send = send,
                              .peer = peer,
                              .one_sided = {
                                  .signal = signal, .window = window, .offset = offset } };
    return submit(call, comm, stream);
}

weft_status weft_signal(int peer, int signal, weft_comm *comm, weft_stream stream)
{
    struct weft_call call = { .op_class = WEFT_CLASS_SIGNAL,
                              .peer = peer,
                              .one_sided.signal = signal };
    return submit(call, comm, stream);
}

weft_status weft_wait_signal(int peer, int signal, size_t count, weft_comm *comm,
                             weft_stream stream)
{
    struct weft_call call = { .op_class = WEFT_CLASS_WAIT_SIGNAL,
                              .peer = peer,
                              .one_sided = { .signal = signal, .signals = count } };
    return submit(call, comm, stream);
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
    char *base = weft_window_peer(window, peer).here;
    *pointer = base ? base + offset : NULL;
    return WEFT_OK;
}
