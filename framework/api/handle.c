#include "api/handle.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/system.h"
#include "exec_gpu/host_fed/staging.h"
#include "exec_gpu/host_fed/worker.h"

#define POLL_SECONDS 100e-6
#define GPU_RELEASE_SECONDS 1.0

static bool copy_text(const char **text)
{
    bool given = *text != NULL;
    *text = given ? strdup(*text) : NULL;
    return *text || !given;
}

struct weft_comm *weft_engine_new(const weft_config *config)
{
    struct weft_comm *comm = calloc(1, sizeof(*comm));
    struct weft_engine *engine = calloc(1, sizeof(*engine));

    if (!comm || !engine) {
        free(comm);
        free(engine);
        return NULL;
    }
    comm->engine = engine;
    engine->references = 1;
    engine->config = *config;
    bool has_name = copy_text(&engine->config.name);
    bool has_settings = copy_text(&engine->config.settings);
    snprintf(comm->name, sizeof(comm->name), "%s", config->name ? config->name : "");
    engine->early_status = has_name && has_settings
                               ? weft_comm_open_components(comm, config->settings, config->device)
                               : weft_fail_memory();
    if (engine->early_status != WEFT_OK)
        snprintf(engine->early_error, sizeof(engine->early_error), "%s", weft_error_text());
    else
        engine->config.device =
            comm->accel_properties.host_memory ? WEFT_DEVICE_HOST : comm->accel_properties.device;
    return comm;
}

static weft_status build(struct weft_comm *comm)
{
    struct weft_engine *engine = comm->engine;

    if (engine->early_status != WEFT_OK)
        return weft_fail(engine->early_status, 0, "%s", engine->early_error);
    weft_status status = weft_comm_connect(comm);
    if (status == WEFT_OK)
        status = weft_timeline_open(comm, &engine->timeline);
    if (status == WEFT_OK && !comm->layout.host_memory)
        status = weft_staging_open(comm, &engine->staging);
    if (status == WEFT_OK && !comm->layout.host_memory)
        status = weft_worker_start(comm, &engine->worker);
    /* No rank passes this, and so none succeeds, unless all have got this far. */
    return status == WEFT_OK ? weft_comm_meet(comm) : status;
}

weft_status weft_engine_connect(struct weft_comm *comm, const weft_unique_id *id, int rank,
                                int nranks)
{
    weft_status status = weft_comm_take_id(comm, id, rank, nranks);
    if (status == WEFT_OK && (status = build(comm)) != WEFT_OK)
        weft_wireup_fail(&comm->wireup, status);
    if (status != WEFT_OK)
        return weft_while(status, "cannot create rank %d of %d", rank, nranks);

    weft_status_page_ready(comm);
    /* Either this sees an abort that came meanwhile, or the abort sees that creation is over. */
    comm->engine->is_made = true;
    if (comm->health.cancelled)
        weft_engine_stop(comm, "aborted");
    weft_log(rank ? WEFT_LOG_INFO : WEFT_LOG_VERSION,
             "Weft %d.%d.%d: rank %d of %d is ready, on %d host%s with accelerator %s", WEFT_MAJOR,
             WEFT_MINOR, WEFT_PATCH, rank, nranks, comm->layout.nhosts,
             comm->layout.nhosts == 1 ? "" : "s", comm->accel->name);
    return WEFT_OK;
}

void weft_engine_stop(struct weft_comm *comm, const char *how)
{
    weft_control_abort(comm->control, how);
    if (comm->engine->worker)
        comm->accel->ops.accel.abort(comm->accel->context);
}

void weft_engine_drain(struct weft_comm *comm)
{
    if (comm->engine->worker)
        weft_worker_drain(comm->engine->worker);
    else
        while (comm->engine->finished != comm->engine->issued)
            weft_sleep(POLL_SECONDS);
}

static void *demolish(void *argument)
{
    struct weft_comm *comm = argument;
    struct weft_engine *engine = comm->engine;

    weft_worker_stop(engine->worker);
    weft_timeline_close(engine->timeline);
    /* Peers hear of it first, since freeing on a GPU waits for their kernels in this process. */
    weft_control_close(comm->control);
    comm->control = NULL;
    weft_links_free(comm);
    weft_staging_close(comm, engine->staging);
    weft_comm_clear(comm);
    weft_plan_runner_free(&engine->plans);
    weft_p2p_free(&engine->p2p);
    free(engine->user_ops.items);
    free((char *)engine->config.name);
    free((char *)engine->config.settings);
    free(engine);
    free(comm);
    return NULL;
}

void weft_comm_release(struct weft_comm *comm)
{
    struct timespec until;
    pthread_t thread;

    if (atomic_fetch_sub_explicit(&comm->engine->references, 1, memory_order_acq_rel) != 1)
        return;
    /* A GPU may be busy with other work for any time, so there the caller waits only so long. */
    if (!comm->engine->worker ||
        weft_thread_start(&thread, "weft-free", demolish, comm) != WEFT_OK) {
        demolish(comm);
        return;
    }
    clock_gettime(CLOCK_REALTIME, &until);
    until =
        weft_timespec((double)until.tv_sec + (double)until.tv_nsec * 1e-9 + GPU_RELEASE_SECONDS);
    if (pthread_timedjoin_np(thread, NULL, &until) != 0)
        pthread_detach(thread);
}

weft_status weft_comm_raise(struct weft_comm *comm)
{
    const struct weft_error_state *failure = &comm->health.failure;

    if (!atomic_exchange(&comm->engine->failure_logged, true)) {
        weft_log(WEFT_LOG_ERROR, "rank %d%s%s: %s", comm->layout.rank, *comm->name ? " of " : "",
                 comm->name, failure->text);
        if (comm->status_page)
            memcpy(comm->status_page->failure, failure->text, sizeof(failure->text));
        weft_timeline_flush(comm->engine->timeline);
    }
    return weft_error_adopt(weft_error_status(failure), failure->text);
}

weft_status weft_comm_check_usable(struct weft_comm *comm)
{
    if (atomic_load_explicit(&comm->engine->jobs, memory_order_acquire))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the communicator is not ready; end the group, or poll "
                         "weft_comm_get_async_error until it no longer says in progress");
    if (weft_error_status(&comm->health.failure) != WEFT_OK)
        return weft_comm_raise(comm);
    if (comm->engine->is_finalized)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the communicator has been finalized; destroy it");
    return WEFT_OK;
}
