/* The public calls that query, adjust and end communicators. */
#include "api/group.h"
#include "api/moe.h"
#include "base/clock.h"
#include "diagnosis/audit.h"

#define POLL_SECONDS 100e-6
#define RELEASE_SECONDS 0.6

weft_status weft_get_version(int *version)
{
    if (!version)
        return weft_report_null(__func__, "version");
    *version = WEFT_VERSION_CODE;
    return WEFT_OK;
}

const char *weft_get_last_error(weft_comm *comm)
{
    if (comm && comm->generation && weft_error_status(&comm->health.failure) != WEFT_OK)
        return comm->health.failure.text;
    return weft_error_text();
}

static weft_status run_finalize(struct weft_async_job *job)
{
    job->comm->executor->drain(job->comm);
    return WEFT_OK;
}

weft_status weft_comm_finalize(weft_comm *comm)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm)
        return WEFT_OK;
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_refuse(WEFT_INVALID_ARGUMENT);
    weft_status status = comm->health.revoked || weft_comm_will_be_suspended(comm)
                             ? WEFT_OK
                             : weft_comm_check_ready(comm);
    if (status != WEFT_OK)
        return weft_refuse(status);
    comm->handle->is_finalized = true;
    return weft_submit_job(&(struct weft_async_job){ .run = run_finalize, .comm = comm }, NULL);
}

weft_status weft_comm_revoke(weft_comm *comm)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm)
        return WEFT_OK;
    weft_status status = weft_comm_check_made(comm);
    if (status != WEFT_OK)
        return weft_report(status);
    comm->health.revoked = true;
    weft_handle_stop(comm, WEFT_REVOKED);
    return WEFT_OK;
}

/*
 * A running batch lets go within moments, and then nothing uses its buffers. One that is queued
 * behind other work may take any time, but never starts, so it can be left to do the freeing.
 */
static void release_when_unused(weft_comm *comm)
{
    double until = weft_now() + RELEASE_SECONDS;

    comm->generation = 0;
    while (comm->references > 1 && weft_now() < until)
        weft_sleep(POLL_SECONDS);
    weft_comm_release(comm);
}

/* A forked child may run its parent's exit handlers, and must leave the parent's job alone. */
static bool is_inherited(const weft_comm *comm)
{
    return comm->generation && comm->generation != weft_process_generation;
}

weft_status weft_comm_destroy(weft_comm *comm)
{
    if (!comm || is_inherited(comm))
        return WEFT_OK;
    if (!comm->generation || atomic_exchange(&comm->handle->is_ending, true))
        return weft_report(
            weft_fail(WEFT_INVALID_ARGUMENT, 0, "the communicator has been destroyed already"));
    weft_group_forget(comm);
    while (comm->handle->jobs)
        weft_sleep(POLL_SECONDS);
    weft_host_executor_begin_ending(comm);
    if (comm->handle->is_made)
        comm->executor->drain(comm);
    weft_moe_close_all(comm);
    weft_host_executor_withdraw_receives(comm);
    weft_status status = comm->handle->is_made ? weft_audit_finish(comm) : WEFT_OK;
    release_when_unused(comm);
    return status;
}

weft_status weft_comm_abort(weft_comm *comm)
{
    if (!comm || is_inherited(comm))
        return WEFT_OK;
    if (!comm->generation || !weft_comm_hold_unless_freed(comm))
        return weft_report(
            weft_fail(WEFT_INVALID_ARGUMENT, 0, "the communicator has been destroyed already"));
    weft_group_forget(comm);
    comm->health.cancelled = true;
    if (comm->handle->is_made)
        weft_handle_stop(comm, WEFT_ABORTED);
    /* A watchdog may be freeing a thread that is stuck in destroying it. */
    bool is_first = !atomic_exchange(&comm->handle->is_ending, true);
    weft_comm_release(comm);
    if (is_first)
        release_when_unused(comm);
    return WEFT_OK;
}

static weft_status query(const char *call, const weft_comm *comm, int *answer, const int *value)
{
    if (!comm || !answer)
        return weft_report_null(call, "comm, or the place for the answer,");
    weft_status status = weft_comm_check_made((weft_comm *)comm);
    if (status == WEFT_OK)
        *answer = *value;
    return weft_report(status);
}

weft_status weft_comm_count(const weft_comm *comm, int *count)
{
    return query(__func__, comm, count, comm ? &comm->layout.nranks : NULL);
}

weft_status weft_comm_user_rank(const weft_comm *comm, int *rank)
{
    return query(__func__, comm, rank, comm ? &comm->layout.rank : NULL);
}

weft_status weft_comm_device(const weft_comm *comm, int *device)
{
    return query(__func__, comm, device, comm ? &comm->handle->config.device : NULL);
}

weft_status weft_comm_get_async_error(weft_comm *comm, weft_status *error)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm || !error)
        return weft_report_null(__func__, "comm or error");
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_report(WEFT_INVALID_ARGUMENT);
    *error = comm->handle->jobs ? WEFT_IN_PROGRESS : WEFT_OK;
    if (*error != WEFT_OK || comm->health.revoked)
        return WEFT_OK;
    if (comm->handle->is_made && comm->executor->catch_up)
        comm->executor->catch_up(comm);
    *error = weft_error_status(&comm->health.loss);
    if (weft_error_status(&comm->health.failure) != WEFT_OK)
        *error = weft_comm_raise(comm);
    else if (*error != WEFT_OK)
        weft_error_adopt(*error, comm->health.loss.text);
    return WEFT_OK;
}

weft_status weft_comm_set_timeout(weft_comm *comm, double seconds)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm)
        return weft_report_null(__func__, "comm");
    if (weft_check_timeout(__func__, seconds) != WEFT_OK)
        return weft_report(WEFT_INVALID_ARGUMENT);
    weft_status status = weft_comm_check_made(comm);
    if (status == WEFT_OK)
        comm->wireup.call_timeout = seconds;
    return weft_report(status);
}
