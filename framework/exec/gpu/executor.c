#include "exec/gpu/executor.h"

#include "comm/placement.h"
#include "diagnosis/reports.h"
#include "exec/executor.h"
#include "exec/gpu/enqueue.h"
#include "memory/memory.h"

#define PROGRAM_REPORTS ((size_t)WEFT_REPORTS_PER_BLOCK * WEFT_MAX_PROGRAM_BLOCKS)

/* Only mapping a GPU's memory shows whether the driver allows it. */
static weft_status open_fifos(struct weft_comm *comm, struct weft_gpu_executor *gpu)
{
    bool was_capable = !comm->layout.p2p_incapable;

    weft_status status = weft_fifos_open(comm, &gpu->fifos);
    if (status == WEFT_OK && gpu->fifos->has_refusals && was_capable)
        weft_placement_conclude(comm);
    return status;
}

static weft_status open_programs(struct weft_comm *comm, struct weft_gpu_executor *gpu)
{
    gpu->pool.accel = &comm->accel;
    weft_status status = open_fifos(comm, gpu);
    if (status == WEFT_OK)
        status = weft_pinned_take(&gpu->pool, sizeof(struct weft_doorbells),
                                  (void **)&gpu->jobs.doorbells);
    if (status == WEFT_OK)
        status =
            weft_reports_add(comm, gpu, WEFT_GPU_TRAFFICS * PROGRAM_REPORTS, NULL, gpu->reports);
    if (status != WEFT_OK)
        return status;
    gpu->reports[WEFT_TRAFFIC_P2P] = gpu->reports[0] + PROGRAM_REPORTS;
    gpu->thread.proxy = weft_proxy_new(comm, gpu->fifos, &gpu->jobs);
    return gpu->thread.proxy ? weft_connector_start(comm, gpu->fifos, &gpu->thread.connector)
                             : weft_fail_memory();
}

/* Its thread has stopped. It is left all zero. */
static void close_programs(struct weft_comm *comm, struct weft_gpu_executor *gpu)
{
    weft_connector_free(gpu->thread.connector);
    weft_proxy_free(gpu->thread.proxy);
    weft_graphs_sweep(&comm->memory->graphs, true);
    weft_jobs_close(&gpu->jobs);
    weft_program_cache_free(&gpu->cache);
    free(gpu->p2p.flows.items);
    weft_builder_free(&gpu->builder);
    weft_reports_remove(comm, gpu);
    weft_pinned_pool_free(&gpu->pool);
    weft_fifos_close(comm, gpu->fifos);
    memset(gpu, 0, sizeof(*gpu));
}

static weft_status open_executor(struct weft_comm *comm)
{
    weft_status status = comm->accel.memory->meet_peers(comm->accel.context, &comm->team);

    if (status != WEFT_OK)
        return status;
    if (comm->gpu) {
        weft_proxy_thread_stop(&comm->gpu->thread);
    } else {
        weft_comm_read_accel_properties(comm);
        if (!(comm->gpu = calloc(1, sizeof(*comm->gpu))))
            return weft_fail_memory();
    }
    status = open_programs(comm, comm->gpu);
    weft_status started = weft_proxy_thread_start(&comm->gpu->thread, comm, &comm->gpu->jobs);
    return status == WEFT_OK ? started : status;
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

/* Once all have answered, no kernel uses a peer's memory any more. Puts may still be coming in. */
static weft_status suspend(struct weft_comm *comm, bool *has_freed)
{
    struct weft_gpu_executor *gpu = comm->gpu;
    struct claim own = { .has_graph = weft_graphs_are_alive(&comm->memory->graphs) };
    struct claim *all = calloc((size_t)comm->layout.nranks, sizeof(*all));

    weft_status status =
        all ? weft_fifos_balance(comm, gpu->fifos, &own.balance) : weft_fail_memory();
    if (status == WEFT_OK)
        status = weft_wireup_all_gather(&comm->wireup, &own, all, sizeof(own));
    *has_freed = all && status == WEFT_OK && may_free(all, comm->layout.nranks);
    free(all);
    if (!*has_freed)
        return status;
    weft_proxy_thread_stop(&gpu->thread);
    close_programs(comm, gpu);
    return weft_proxy_thread_start(&gpu->thread, comm, &gpu->jobs);
}

static void stop(struct weft_comm *comm)
{
    if (!comm->gpu)
        return;
    weft_gpu_drain(comm);
    weft_proxy_thread_stop(&comm->gpu->thread);
}

static void close_executor(struct weft_comm *comm)
{
    if (comm->gpu)
        close_programs(comm, comm->gpu);
    free(comm->gpu);
}

const struct weft_executor_ops weft_gpu_executor = {
    .open = open_executor,
    .run = weft_enqueue_task,
    .launch = weft_enqueue_batch,
    .drain = weft_gpu_drain,
    .catch_up = weft_gpu_catch_up,
    .suspend = suspend,
    .stop = stop,
    .close = close_executor,
};
