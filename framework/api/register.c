/* The public calls that register buffers. */
#include "api/attach.h"
#include "api/group.h"
#include "diagnosis/failure.h"

weft_status weft_comm_register(weft_comm *comm, void *buffer, size_t bytes, void **handle)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    struct weft_registration *registration = NULL;

    if (!comm || !handle)
        return weft_report_null(__func__, "comm or handle");
    weft_status status = weft_comm_check_made(comm);
    if (status == WEFT_OK && buffer && bytes)
        status = weft_register_buffer(comm, buffer, bytes, &registration);
    *handle = registration;
    if (status == WEFT_OK && buffer && bytes)
        weft_lend_registered(comm, buffer, bytes, handle);
    return weft_report(status);
}

weft_status weft_comm_deregister(weft_comm *comm, void *handle)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (weft_report_unless_live(__func__, comm) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (handle && comm->handle->is_made)
        handle = weft_recall_registered(comm, handle, comm->executor->drain);
    if (!handle || weft_mr_cache_remove(&comm->memory->mr_cache, handle))
        return WEFT_OK;
    return weft_report(weft_fail(
        WEFT_INVALID_ARGUMENT, 0,
        "%s: the handle is not of this communicator, or has been deregistered", __func__));
}

static weft_status run_window(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;

    if (weft_comm_has_failed(comm))
        return weft_comm_raise(comm);
    if (!weft_windows_need_no_exchange(comm))
        weft_wireup_resume(&comm->wireup, false);
    weft_status status = weft_attach_one_sided(comm);
    if (status == WEFT_OK)
        status = weft_window_open(comm, job->window.buffer, job->window.bytes, job->window.result);
    if (status != WEFT_OK)
        weft_control_fail(comm->control, status); /* or the others would wait for this rank */
    return status;
}

weft_status weft_comm_window_register(weft_comm *comm, void *buffer, size_t bytes,
                                      weft_window **window, int flags)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm || !buffer || !window)
        return weft_refuse(weft_report_null(__func__, "comm, buffer or window"));
    *window = NULL;
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_refuse(WEFT_INVALID_ARGUMENT);
    if (!bytes || flags & ~WEFT_WINDOW_SYMMETRIC)
        return WEFT_REFUSE_ARGUMENT(
            "%s takes at least one byte, and no flag but WEFT_WINDOW_SYMMETRIC", __func__);
    if (!comm->handle->is_made)
        return weft_refuse(weft_comm_check_usable(comm));
    if (comm->memory->windows.count + (size_t)comm->handle->jobs >= WEFT_MOST_WINDOWS)
        return weft_refuse(weft_fail(WEFT_INVALID_USAGE, 0,
                                     "a communicator can have %d windows; deregister some first",
                                     WEFT_MOST_WINDOWS));
    struct weft_async_job job = { .run = run_window,
                                  .call = "weft_comm_window_register",
                                  .comm = comm,
                                  .window = { buffer, bytes, window } };
    return weft_submit_job(&job, NULL);
}

weft_status weft_comm_window_deregister(weft_comm *comm, weft_window *window)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (weft_report_unless_live(__func__, comm) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (!window)
        return WEFT_OK;
    if (weft_window_owner(window) != comm)
        return weft_report(weft_fail(
            WEFT_INVALID_ARGUMENT, 0,
            "%s: the window is not of this communicator, or has been deregistered", __func__));
    comm->executor->drain(comm);
    weft_window_close(window);
    return WEFT_OK;
}
