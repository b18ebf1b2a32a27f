/* The calls of weft/resources.h. */
#include <sys/param.h>
#include <weft/resources.h>

#include "api/attach.h"
#include "api/connect.h"
#include "api/group.h"
#include "diagnosis/failure.h"
#include "select/table.h"

static weft_status check_query(const char *call, weft_comm *comm, const size_t *size)
{
    if (!comm || !size)
        return weft_report_null(call, "comm, or the place for the answer,");
    if (*size < sizeof(*size))
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s: set size first", call));
    return weft_report(weft_comm_check_made(comm));
}

weft_status weft_comm_get_properties(weft_comm *comm, struct weft_comm_properties *properties)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_status status = check_query(__func__, comm, (const size_t *)properties);
    if (status != WEFT_OK)
        return status;
    const struct weft_memory_ops *memory = comm->accel.memory;
    const struct weft_call signal = { .op_class = WEFT_CLASS_SIGNAL };
    struct weft_comm_properties all = {
        .size = properties->size,
        .rank = comm->layout.rank,
        .nranks = comm->layout.nranks,
        .nhosts = comm->layout.nhosts,
        .device = comm->handle->config.device,
        .arch = comm->layout.arch,
        .bus_id = comm->accel.properties.bus_id,
        .hash = weft_comm_hash(comm),
        .team_size = weft_team_size(comm),
        .has_one_sided =
            weft_table_find(comm->table, &(struct weft_query){ .call = &signal }) != NULL,
        .has_flat_windows =
            comm->accel.gpu && memory->has_virtual && memory->has_virtual(comm->accel.context) &&
            (weft_team_size(comm) > 1 || comm->layout.nranks == comm->layout.nhosts),
    };
    memcpy(properties, &all, MIN(properties->size, sizeof(all)));
    return WEFT_OK;
}

weft_status weft_comm_memory_stats(weft_comm *comm, struct weft_memory_stats *stats)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_status status = check_query(__func__, comm, (const size_t *)stats);
    if (status == WEFT_OK && comm->handle->jobs)
        status = weft_report(weft_comm_check_usable(comm));
    if (status != WEFT_OK)
        return status;
    const struct weft_handle *handle = comm->handle;
    uint64_t held = weft_comm_reserved_bytes(comm);
    struct weft_memory_stats all = { .size = stats->size, .is_suspended = handle->is_suspended };

    all.persistent = handle->is_suspended || weft_graphs_are_alive(&comm->memory->graphs)
                         ? held
                         : handle->persistent_bytes;
    all.suspendable = handle->is_suspended ? handle->suspended_bytes : held - all.persistent;
    memcpy(stats, &all, MIN(stats->size, sizeof(all)));
    return WEFT_OK;
}

static weft_status free_buffers(struct weft_comm *comm)
{
    uint64_t before = weft_comm_reserved_bytes(comm);

    weft_wireup_resume(&comm->wireup, false);
    weft_status status = comm->executor->suspend(comm, &comm->handle->has_freed_buffers);
    if (status != WEFT_OK || !comm->handle->has_freed_buffers)
        return status;
    weft_detach_components(comm);
    comm->handle->suspended_bytes = before - weft_comm_reserved_bytes(comm);
    /* Memory is free only when every peer has unmapped it. */
    return weft_comm_meet(comm);
}

static weft_status restore_buffers(struct weft_comm *comm)
{
    weft_wireup_resume(&comm->wireup, false);
    weft_status status = comm->executor->open(comm);
    if (status == WEFT_OK)
        status = weft_attach_components(comm);
    return status == WEFT_OK ? weft_comm_meet(comm) : status;
}

/* An earlier job of the group may have failed, and left the buffers half made. */
static weft_status run_suspend(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;

    if (weft_comm_has_failed(comm))
        return weft_comm_raise(comm);
    comm->executor->drain(comm);
    comm->handle->suspended_bytes = 0;
    weft_status status = comm->executor->suspend ? free_buffers(comm) : WEFT_OK;
    comm->handle->is_suspended = status == WEFT_OK;
    if (status != WEFT_OK)
        weft_comm_fail(comm, weft_while(status, "cannot suspend"));
    return status;
}

static weft_status run_resume(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;

    if (weft_comm_has_failed(comm))
        return weft_comm_raise(comm);
    weft_status status = comm->handle->has_freed_buffers ? restore_buffers(comm) : WEFT_OK;
    comm->handle->is_suspended = comm->handle->has_freed_buffers = false;
    if (status != WEFT_OK)
        weft_comm_fail(comm, weft_while(status, "cannot resume"));
    return status;
}

static weft_status submit(weft_comm *comm, weft_status (*run)(struct weft_async_job *job))
{
    struct weft_async_job job = {
        .run = run,
        .comm = comm,
        .call = run == run_suspend ? "weft_comm_suspend" : "weft_comm_resume",
        .leaves = run == run_suspend ? WEFT_LEAVES_SUSPENDED : WEFT_LEAVES_RESUMED
    };
    return weft_submit_job(&job, NULL);
}

weft_status weft_comm_suspend(weft_comm *comm)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm)
        return weft_refuse(weft_report_null(__func__, "comm"));
    weft_status status = weft_comm_check_ready(comm);
    return status == WEFT_OK ? submit(comm, run_suspend) : weft_refuse(status);
}

weft_status weft_comm_resume(weft_comm *comm)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm)
        return weft_refuse(weft_report_null(__func__, "comm"));
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_refuse(WEFT_INVALID_ARGUMENT);
    if (weft_comm_will_be_suspended(comm))
        return submit(comm, run_resume);
    weft_status status = weft_comm_check_ready(comm);
    return weft_refuse(
        status != WEFT_OK
            ? status
            : weft_fail(WEFT_INVALID_USAGE, 0, "%s: the communicator is not suspended", __func__));
}
