#include "api/handle.h"

#include <stdio.h>

#include "api/connect.h"
#include "base/clock.h"
#include "base/system.h"
#include "comm/captures.h"
#include "diagnosis/status_page.h"
#include "diagnosis/timeline.h"
#include "exec_gpu/executor.h"
#include "rma/rma.h"

#define GPU_RELEASE_SECONDS 1.0

static bool copy_text(const char **text)
{
    bool given = *text != NULL;
    *text = given ? strdup(*text) : NULL;
    return *text || !given;
}

static void *demolish(void *argument)
{
    struct weft_comm *comm = argument;
    struct weft_handle *handle = comm->handle;

    weft_gpu_stop(comm);
    weft_rma_stop(comm);
    weft_host_executor_stop(comm);
    weft_timeline_close(comm->timeline);
    /* Peers hear of it first, since freeing on a GPU waits for their kernels in this process. */
    weft_control_close(comm->control);
    comm->control = NULL;
    weft_links_free(comm);
    weft_gpu_close(comm);
    weft_rma_close(comm);
    weft_captures_release(comm->captures);
    weft_windows_free(comm);
    weft_mr_cache_free(comm->mr_cache);
    weft_comm_clear(comm);
    weft_host_executor_free(&handle->host);
    free(handle->user_ops.items);
    free((char *)handle->config.name);
    free((char *)handle->config.settings);
    free(handle);
    free(comm);
    return NULL;
}

static void destroy(struct weft_comm *comm)
{
    struct timespec until;
    pthread_t thread;

    /* A GPU may be busy with other work for any time, so there the caller waits only so long. */
    if (!comm->gpu || weft_thread_start(&thread, "weft-free", demolish, comm) != WEFT_OK) {
        demolish(comm);
        return;
    }
    clock_gettime(CLOCK_REALTIME, &until);
    until =
        weft_timespec((double)until.tv_sec + (double)until.tv_nsec * 1e-9 + GPU_RELEASE_SECONDS);
    if (pthread_timedjoin_np(thread, NULL, &until) != 0)
        pthread_detach(thread);
}

struct weft_comm *weft_handle_new(const weft_config *config)
{
    struct weft_comm *comm = calloc(1, sizeof(*comm));
    struct weft_handle *handle = calloc(1, sizeof(*handle));

    if (!comm || !handle) {
        free(comm);
        free(handle);
        return NULL;
    }
    comm->handle = handle;
    comm->host = &handle->host;
    comm->mr_cache = &handle->mr_cache;
    comm->references = 1;
    comm->destroy = destroy;
    handle->config = *config;
    bool has_name = copy_text(&handle->config.name);
    bool has_settings = copy_text(&handle->config.settings);
    snprintf(comm->name, sizeof(comm->name), "%s", config->name ? config->name : "");
    handle->early_status = has_name && has_settings
                               ? weft_comm_open_components(comm, config->settings, config->device)
                               : weft_fail_memory();
    if (handle->early_status != WEFT_OK)
        snprintf(handle->early_error, sizeof(handle->early_error), "%s", weft_error_text());
    else
        handle->config.device =
            comm->accel_properties.host_memory ? WEFT_DEVICE_HOST : comm->accel_properties.device;
    return comm;
}

static weft_status build(struct weft_comm *comm)
{
    struct weft_handle *handle = comm->handle;

    if (handle->early_status != WEFT_OK)
        return weft_fail(handle->early_status, 0, "%s", handle->early_error);
    weft_status status = weft_comm_connect(comm);
    if (status == WEFT_OK)
        status = weft_timeline_open(comm, &comm->timeline);
    if (status == WEFT_OK && !comm->layout.host_memory)
        status = weft_gpu_open(comm);
    if (status == WEFT_OK && comm->runtime->core.eager_signals)
        status = weft_rma_open(comm);
    /* No rank passes this, and so none succeeds, unless all have got this far. */
    return status == WEFT_OK ? weft_comm_meet(comm) : status;
}

weft_status weft_handle_connect(struct weft_comm *comm, const weft_unique_id *id, int rank,
                                int nranks)
{
    weft_status status = weft_comm_take_id(comm, id, rank, nranks);
    if (status == WEFT_OK && (status = build(comm)) != WEFT_OK)
        weft_wireup_fail(&comm->wireup, status);
    if (status != WEFT_OK)
        return weft_while(status, "cannot create rank %d of %d", rank, nranks);

    weft_status_page_ready(comm);
    /* Either this sees an abort that came meanwhile, or the abort sees that creation is over. */
    comm->handle->is_made = true;
    if (comm->health.cancelled)
        weft_handle_stop(comm, "aborted");
    weft_log(rank ? WEFT_LOG_INFO : WEFT_LOG_VERSION,
             "Weft %d.%d.%d: rank %d of %d is ready, on %d host%s with accelerator %s", WEFT_MAJOR,
             WEFT_MINOR, WEFT_PATCH, rank, nranks, comm->layout.nhosts,
             comm->layout.nhosts == 1 ? "" : "s", comm->accel->name);
    return WEFT_OK;
}

void weft_handle_stop(struct weft_comm *comm, const char *how)
{
    weft_control_abort(comm->control, how);
    if (comm->gpu)
        comm->accel->ops.accel.abort(comm->accel->context);
}

void weft_handle_drain(struct weft_comm *comm)
{
    if (comm->gpu)
        weft_gpu_drain(comm);
    else
        weft_host_executor_drain(comm);
}

weft_status weft_comm_check_usable(struct weft_comm *comm)
{
    if (atomic_load_explicit(&comm->handle->jobs, memory_order_acquire))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the communicator is not ready; end the group, or poll "
                         "weft_comm_get_async_error until it no longer says in progress");
    if (weft_error_status(&comm->health.failure) != WEFT_OK)
        return weft_comm_raise(comm);
    if (comm->is_suspended)
        return weft_fail(WEFT_INVALID_USAGE, 0, "the communicator is suspended; resume it first");
    if (comm->handle->is_finalized)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the communicator has been finalized; destroy it");
    return WEFT_OK;
}
