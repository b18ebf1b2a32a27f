/* The calls of weft/resources.h. */
#include <sys/param.h>
#include <weft/resources.h>

#include "api/attach.h"
#include "api/connect.h"
#include "api/group.h"
#include "base/hash.h"
#include "exec/gpu/executor.h"
#include "memory/graphs.h"
#include "rma/rma.h"

static weft_status check_query(const char *call, weft_comm *comm, const size_t *size)
{
    if (!comm || !size)
        return weft_report_null(call, "comm, or the place for the answer,");
    if (*size < sizeof(*size))
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s: set size first", call));
    return weft_report(weft_comm_check_made(comm));
}

static int greatest_common_divisor(int a, int b)
{
    return b ? greatest_common_divisor(b, a % b) : a;
}

static int team_size_of(const struct weft_comm *comm)
{
    int size = comm->layout.nranks;

    if ((comm->layout.host_memory ? comm->layout.p2p_too_far : comm->layout.p2p_incapable) ||
        !comm->runtime->core.windows)
        return 1;
    for (int rank = 1; rank < comm->layout.nranks; rank++)
        if (comm->host_of[rank] != comm->host_of[rank - 1])
            size = greatest_common_divisor(size, rank);
    return size;
}

/* It is half as long as the secret, and so cannot give that away. */
static uint64_t hash_of(const struct weft_comm *comm)
{
    uint64_t halves[2];

    memcpy(halves, comm->wireup.id.rendezvous.secret, sizeof(halves));
    return weft_hash_mix(comm->wireup.id.rendezvous.port, halves[0] ^ halves[1]);
}

weft_status weft_comm_get_properties(weft_comm *comm, struct weft_comm_properties *properties)
{
    weft_status status = check_query(__func__, comm, (const size_t *)properties);
    if (status != WEFT_OK)
        return status;
    struct weft_comm_properties all = {
        .size = properties->size,
        .rank = comm->layout.rank,
        .nranks = comm->layout.nranks,
        .nhosts = comm->layout.nhosts,
        .device = comm->handle->config.device,
        .arch = comm->layout.arch,
        .bus_id = comm->accel.properties.bus_id,
        .hash = hash_of(comm),
        .team_size = team_size_of(comm),
        .has_one_sided = weft_rma_is_possible(comm),
    };
    memcpy(properties, &all, MIN(properties->size, sizeof(all)));
    return WEFT_OK;
}

static uint64_t reserved_bytes(const struct weft_comm *comm)
{
    struct weft_accel_properties now = { .size = sizeof(now) };

    comm->accel_module->ops.accel.properties(comm->accel.context, &now);
    return now.reserved_bytes;
}

weft_status weft_comm_memory_stats(weft_comm *comm, struct weft_memory_stats *stats)
{
    weft_status status = check_query(__func__, comm, (const size_t *)stats);
    if (status == WEFT_OK && comm->handle->jobs)
        status = weft_report(weft_comm_check_usable(comm));
    if (status != WEFT_OK)
        return status;
    uint64_t held = reserved_bytes(comm);
    struct weft_memory_stats all = { .size = stats->size, .is_suspended = comm->is_suspended };

    all.persistent = comm->is_suspended || weft_is_in_a_graph(comm) ? held
                     : comm->rma                                    ? comm->rma->device_bytes
                                                                    : 0;
    all.suspendable = comm->is_suspended ? comm->suspended_bytes : held - all.persistent;
    memcpy(stats, &all, MIN(stats->size, sizeof(all)));
    return WEFT_OK;
}

/** What may keep a rank's buffers from being freed. */
struct claim {
    int64_t balance; /* as in weft_fifos_balance() */
    int64_t has_graph;
};

static bool may_free(const struct claim *claims, int nranks)
{
    int64_t balance = 0;

    for (int rank = 0; rank < nranks; rank++) {
        balance += claims[rank].balance;
        if (!claims[rank].has_graph)
            continue;
        weft_log(WEFT_LOG_WARN,
                 "suspending frees no GPU memory, since rank %d has a graph that uses the "
                 "communicator; destroy such graphs first",
                 rank);
        return false;
    }
    if (balance)
        weft_log(WEFT_LOG_WARN, "suspending frees no GPU memory, since it holds a message that has "
                                "yet to be received; receive it first");
    return !balance;
}

/* Once all have answered, no kernel uses a peer's memory any more. */
static weft_status agree_to_free(struct weft_comm *comm, bool *frees)
{
    struct claim own = { .has_graph = weft_is_in_a_graph(comm) };
    struct claim *all = calloc((size_t)comm->layout.nranks, sizeof(*all));

    weft_wireup_resume(&comm->wireup, false);
    weft_status status =
        all ? weft_fifos_balance(comm, comm->gpu->fifos, &own.balance) : weft_fail_memory();
    if (status == WEFT_OK)
        status = weft_wireup_all_gather(&comm->wireup, &own, all, sizeof(own));
    *frees = all && status == WEFT_OK && may_free(all, comm->layout.nranks);
    free(all);
    return status;
}

static weft_status free_buffers(struct weft_comm *comm)
{
    uint64_t before = reserved_bytes(comm);
    bool frees;

    weft_status status = agree_to_free(comm, &frees);
    if (!frees)
        return status;
    weft_gpu_stop(comm);
    weft_gpu_close(comm);
    comm->gpu = NULL;
    weft_detach_components(comm);
    comm->suspended_bytes = before - reserved_bytes(comm);
    /* Memory is free only when every peer has unmapped it. */
    return weft_comm_meet(comm);
}

static weft_status restore_buffers(struct weft_comm *comm)
{
    weft_wireup_resume(&comm->wireup, false);
    weft_status status = weft_attach_components(comm);
    if (status == WEFT_OK)
        status = weft_gpu_open(comm);
    return status == WEFT_OK ? weft_comm_meet(comm) : status;
}

static weft_status run_suspend(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;

    weft_handle_drain(comm);
    comm->suspended_bytes = 0;
    weft_status status = comm->layout.host_memory ? WEFT_OK : free_buffers(comm);
    comm->is_suspended = status == WEFT_OK;
    if (status != WEFT_OK)
        weft_comm_fail(comm, weft_while(status, "cannot suspend"));
    return status;
}

static weft_status run_resume(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;

    weft_status status = comm->layout.host_memory || comm->gpu ? WEFT_OK : restore_buffers(comm);
    comm->is_suspended = false;
    if (status != WEFT_OK)
        weft_comm_fail(comm, weft_while(status, "cannot resume"));
    return status;
}

static weft_status submit(weft_comm *comm, weft_status (*run)(struct weft_async_job *job))
{
    struct weft_async_job *job = malloc(sizeof(*job));

    if (!job)
        return weft_refuse(weft_fail_memory());
    *job = (struct weft_async_job){
        .run = run,
        .comm = comm,
        .call = run == run_suspend ? "weft_comm_suspend" : "weft_comm_resume",
        .leaves = run == run_suspend ? WEFT_LEAVES_SUSPENDED : WEFT_LEAVES_RESUMED,
        .blocking = comm->handle->config.blocking
    };
    return weft_submit_job(job);
}

weft_status weft_comm_suspend(weft_comm *comm)
{
    if (!comm)
        return weft_refuse(weft_report_null(__func__, "comm"));
    weft_status status = weft_comm_check_ready(comm);
    return status == WEFT_OK ? submit(comm, run_suspend) : weft_refuse(status);
}

weft_status weft_comm_resume(weft_comm *comm)
{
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
