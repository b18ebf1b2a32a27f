#include "exec/gpu/executor.h"

#include "comm/placement.h"
#include "diagnosis/reports.h"

#define PROGRAM_REPORTS ((size_t)WEFT_REPORTS_PER_BLOCK * WEFT_MAX_PROGRAM_BLOCKS)

static weft_status open_for_programs(struct weft_comm *comm, struct weft_gpu_executor *gpu)
{
    struct weft_doorbells *doorbells;

    gpu->pool.accel = &comm->accel;
    weft_status status = weft_pinned_take(&gpu->pool, sizeof(*doorbells), (void **)&doorbells);
    if (status == WEFT_OK)
        status =
            weft_reports_add(comm, gpu, WEFT_GPU_TRAFFICS * PROGRAM_REPORTS, NULL, gpu->reports);
    if (status != WEFT_OK)
        return status;
    gpu->reports[WEFT_TRAFFIC_P2P] = gpu->reports[0] + PROGRAM_REPORTS;
    weft_jobs_open(&gpu->jobs, doorbells);
    gpu->thread = (struct weft_proxy_thread){
        .monitor.comm = comm,
        .jobs = &gpu->jobs,
        .proxy = weft_proxy_new(comm, gpu->fifos, &gpu->jobs),
    };
    return gpu->thread.proxy ? weft_proxy_thread_start(&gpu->thread) : weft_fail_memory();
}

weft_status weft_gpu_find_paths(struct weft_comm *comm)
{
    comm->gpu = calloc(1, sizeof(*comm->gpu));
    if (!comm->gpu)
        return weft_fail_memory();
    bool was_capable = !comm->layout.p2p_incapable;
    weft_status status = weft_fifos_open(comm, &comm->gpu->fifos);
    if (status == WEFT_OK && comm->gpu->fifos->has_refusals && was_capable)
        weft_placement_conclude(comm);
    return status;
}

weft_status weft_gpu_open(struct weft_comm *comm)
{
    weft_status status = comm->gpu ? WEFT_OK : weft_gpu_find_paths(comm);
    return status == WEFT_OK ? open_for_programs(comm, comm->gpu) : status;
}

void weft_gpu_stop(struct weft_comm *comm)
{
    if (!comm->gpu)
        return;
    weft_gpu_drain(comm);
    weft_proxy_thread_stop(&comm->gpu->thread);
}

void weft_gpu_close(struct weft_comm *comm)
{
    struct weft_gpu_executor *gpu = comm->gpu;

    if (!gpu)
        return;
    weft_proxy_free(gpu->thread.proxy);
    weft_jobs_close(&gpu->jobs);
    weft_program_cache_free(&gpu->cache);
    free(gpu->p2p.flows.items);
    weft_builder_free(&gpu->builder);
    weft_reports_remove(comm, gpu);
    weft_pinned_pool_free(&gpu->pool);
    weft_fifos_close(comm, gpu->fifos);
    free(gpu);
}

const char *weft_gpu_path_name(const struct weft_comm *comm, int peer)
{
    static const char *const names[] = {
        [WEFT_PATH_NET] = "net", [WEFT_PATH_PEER] = "peer", [WEFT_PATH_SHARED] = "shared"
    };

    return comm->gpu && comm->gpu->fifos ? names[comm->gpu->fifos->peers[peer].path] : NULL;
}
