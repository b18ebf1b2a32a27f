#include "api/handle.h"

#include <stdio.h>

#include "api/attach.h"
#include "api/connect.h"
#include "base/clock.h"
#include "base/system.h"
#include "diagnosis/status_page.h"
#include "diagnosis/timeline.h"
#include "transfer/channel.h"
#include "wireup/consensus.h"

#define GPU_RELEASE_SECONDS 1.0

#define QUARANTINED 256

/*
 * The memory of a communicator is never freed, and is used again only after many others have been
 * destroyed. So a call on a stale handle finds out that it is one.
 */
struct block {
    struct weft_comm comm;
    struct weft_handle handle;
    struct block *next;
};

static pthread_mutex_t quarantine_lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *oldest, *newest;
static size_t quarantined;

static void lock_quarantine(void)
{
    pthread_mutex_lock(&quarantine_lock);
}

static void unlock_quarantine(void)
{
    pthread_mutex_unlock(&quarantine_lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_quarantine, unlock_quarantine, unlock_quarantine);
}

static struct block *take_block(void)
{
    lock_quarantine();
    struct block *block = quarantined > QUARANTINED ? oldest : NULL;
    if (block) {
        oldest = block->next;
        quarantined--;
    }
    unlock_quarantine();
    return block ? memset(block, 0, sizeof(*block)) : calloc(1, sizeof(*block));
}

static void quarantine(struct block *block)
{
    lock_quarantine();
    *(quarantined++ ? &newest->next : &oldest) = block;
    newest = block;
    unlock_quarantine();
}

static bool copy_text(const char **text)
{
    bool given = *text != NULL;
    *text = given ? strdup(*text) : NULL;
    return *text || !given;
}

static void call_closers(struct weft_memory *memory)
{
    for (struct weft_closer *closer; (closer = memory->closers); free(closer)) {
        memory->closers = closer->next;
        closer->call(closer->argument);
    }
}

static void close_parts(struct weft_comm *comm)
{
    if (comm->executor)
        comm->executor->stop(comm);
    weft_release_users_kernels(comm);
    weft_channels_stop(comm);
    /* Peers hear of it first, since freeing on a GPU waits for their kernels in this process. */
    weft_control_close(comm->wireup.control);
    comm->control = comm->wireup.control = NULL;
    weft_timeline_close(comm->timeline);
    weft_transfers_close(comm);
    if (comm->executor)
        comm->executor->close(comm);
    weft_attachments_free(comm);
    weft_channels_free(comm);
    call_closers(comm->memory);
    weft_windows_free(comm);
    weft_loans_close(comm);
    weft_mr_cache_free(&comm->memory->mr_cache);
    weft_comm_clear(comm);
}

static void *demolish(void *argument)
{
    struct weft_comm *comm = argument;
    struct weft_handle *handle = comm->handle;

    close_parts(comm);
    weft_hash_free_all(&handle->user_ops);
    free((char *)handle->config.name);
    free((char *)handle->config.settings);
    quarantine((struct block *)comm);
    return NULL;
}

static void destroy(struct weft_comm *comm)
{
    struct timespec until;
    pthread_t thread;

    comm->generation = 0;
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

static void note_early_status(struct weft_comm *comm, weft_status status)
{
    comm->handle->early_status = status;
    if (status != WEFT_OK)
        snprintf(comm->handle->early_error, sizeof(comm->handle->early_error), "%s",
                 weft_error_text());
}

struct weft_comm *weft_handle_new(const weft_config *config)
{
    struct block *block = take_block();

    if (!block)
        return NULL;
    struct weft_comm *comm = &block->comm;
    struct weft_handle *handle = &block->handle;
    comm->generation = weft_process_generation;
    comm->handle = handle;
    comm->host = &handle->host;
    comm->memory = &handle->memory;
    comm->references = 1;
    comm->destroy = destroy;
    handle->config = *config;
    bool has_name = copy_text(&handle->config.name);
    bool has_settings = copy_text(&handle->config.settings);
    weft_copy_cut(comm->name, sizeof(comm->name), config->name ? config->name : "");
    note_early_status(comm, has_name && has_settings
                                ? weft_comm_open_components(comm, config->settings, config->device)
                                : weft_fail_memory());
    if (handle->early_status == WEFT_OK)
        handle->config.device =
            comm->accel.properties.host_memory ? WEFT_DEVICE_HOST : comm->accel.properties.device;
    return comm;
}

void weft_handle_reset(struct weft_comm *comm)
{
    struct weft_handle *handle = comm->handle;

    close_parts(comm);
    memset(comm, 0, offsetof(struct weft_comm, handle));
    memset(&handle->host, 0, sizeof(handle->host));
    memset(&handle->memory, 0, sizeof(handle->memory));
    handle->persistent_bytes = 0;
    comm->health.failure.status = comm->health.loss.status = WEFT_OK;
    note_early_status(
        comm, weft_comm_open_components(comm, handle->config.settings, handle->config.device));
}

static weft_status prepare(struct weft_comm *comm)
{
    const struct weft_handle *handle = comm->handle;

    if (handle->early_status != WEFT_OK)
        return weft_fail(handle->early_status, 0, "%s", handle->early_error);
    comm->wireup.fails_at_once = handle->agrees_on_outcome;
    return weft_comm_prepare(comm);
}

static weft_status build(struct weft_comm *comm)
{
    weft_status status = weft_comm_connect(comm);
    if (status == WEFT_OK)
        status = weft_timeline_open(comm, &comm->timeline);
    if (status == WEFT_OK)
        status = weft_loans_open(comm);
    if (status == WEFT_OK && comm->runtime->core.eager_signals)
        status = weft_attach_one_sided(comm);
    if (status != WEFT_OK)
        return status;
    /* No rank passes this, and so none succeeds, unless all have got this far. */
    status = weft_comm_meet(comm);
    if (comm->handle->agrees_on_outcome)
        return weft_agree_on_outcome(&comm->wireup, status);
    /* What has gone wrong since another rank passed it is the next call's to report. */
    return weft_control_decide(comm->control, WEFT_UNDECIDED) == WEFT_COMMIT ? WEFT_OK : status;
}

static weft_status finish(struct weft_comm *comm, weft_status status)
{
    int rank = comm->layout.rank;
    int nranks = comm->layout.nranks;

    comm->control = comm->wireup.control;
    if (status == WEFT_OK)
        status = build(comm);
    comm->wireup.parent = NULL;
    comm->wireup.fails_at_once = false;
    if (status != WEFT_OK) {
        weft_wireup_fail(&comm->wireup, status);
        return status;
    }
    weft_status_page_ready(comm);
    weft_control_end_creation(comm->control);
    /* Either this sees an abort that came meanwhile, or the abort sees that creation is over. */
    comm->handle->is_made = true;
    if (comm->health.cancelled)
        weft_handle_stop(comm, WEFT_ABORTED);
    weft_log(rank ? WEFT_LOG_INFO : WEFT_LOG_VERSION,
             "Weft " WEFT_VERSION ": rank %d of %d is ready, on %d host%s with accelerator %s",
             rank, nranks, comm->layout.nhosts, comm->layout.nhosts == 1 ? "" : "s",
             comm->accel.name);
    return WEFT_OK;
}

weft_status weft_handle_connect(struct weft_comm *comm, const weft_unique_id *id, int rank,
                                int nranks)
{
    weft_comm_take_rank(comm, rank, nranks);
    weft_status status = weft_comm_take_id(comm, id);
    if (status == WEFT_OK)
        status = prepare(comm);
    if (status == WEFT_OK)
        status = weft_comm_join(comm);
    status = finish(comm, status);
    return status == WEFT_OK ? WEFT_OK
                             : weft_while(status, "cannot create rank %d of %d", rank, nranks);
}

weft_status weft_handle_adopt(struct weft_comm *comm, const struct weft_subset *subset)
{
    weft_comm_take_rank(comm, subset->rank, subset->nranks);
    weft_status status = prepare(comm);
    /* Even after a failure, which only the control thread can tell the others of. */
    weft_status started = weft_wireup_adopt(&comm->wireup, subset->table, subset->old_ranks);
    return finish(comm, started == WEFT_OK ? status : started);
}

void weft_handle_stop(struct weft_comm *comm, enum weft_presence how)
{
    weft_control_withdraw(comm->control, how);
    if (comm->gpu)
        comm->accel.gpu->abort(comm->accel.context);
    weft_release_users_kernels(comm);
}

weft_status weft_comm_check_state(struct weft_comm *comm, bool is_suspended)
{
    if (weft_error_status(&comm->health.failure) != WEFT_OK)
        return weft_comm_raise(comm);
    if (is_suspended)
        return weft_fail(WEFT_INVALID_USAGE, 0, "the communicator is suspended; resume it first");
    if (comm->handle->is_finalized)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the communicator has been finalized; destroy it");
    return WEFT_OK;
}

weft_status weft_comm_check_usable(struct weft_comm *comm)
{
    if (weft_comm_check_live(comm) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (atomic_load_explicit(&comm->handle->jobs, memory_order_acquire))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the communicator is not ready; end the group, or poll "
                         "weft_comm_get_async_error until it no longer says in progress");
    return weft_comm_check_state(comm, comm->handle->is_suspended);
}

weft_status weft_comm_check_made(struct weft_comm *comm)
{
    weft_status status = weft_comm_check_live(comm);
    return status == WEFT_OK && !comm->handle->is_made ? weft_comm_check_usable(comm) : status;
}

weft_status weft_report_unless_live(const char *call, const struct weft_comm *comm)
{
    return comm ? weft_report(weft_comm_check_live(comm)) : weft_report_null(call, "comm");
}

weft_status weft_check_timeout(const char *call, double seconds)
{
    if (seconds >= 0)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                     "%s: %g is no time; give seconds, or 0 to wait for ever", call, seconds);
}
