#include "exec_host/progress.h"

#include "diagnosis/failure.h"
#include "diagnosis/sign.h"
#include "diagnosis/timeline.h"

#define LOCK_SPIN_SECONDS 1e-6 /* a poll that finds nothing is over by then */

void weft_executor_wait_for_lock(struct weft_host_executor *host)
{
    struct weft_waiter waiter = { .spin_seconds = LOCK_SPIN_SECONDS };

    host->posters++;
    while (host->is_locked || !weft_executor_try_lock(host))
        weft_waiter_rest(&waiter);
    host->posters--;
}

void weft_executor_post(struct weft_task *task, struct weft_completion *completion)
{
    struct weft_comm *comm = task->comm;
    struct weft_host_executor *host = comm->host;
    bool is_queued = false;

    task->completion = completion;
    weft_task_begin(task);
    if (task->kind != WEFT_TASK_COLLECTIVE && !weft_comm_has_failed(comm)) {
        if (!task->is_tagged)
            weft_task_note_message(task);
        weft_status status = task->is_tagged && task->kind == WEFT_TASK_RECV
                                 ? weft_tagged_post(&host->tagged, task)
                                 : weft_p2p_post(&host->p2p, task);
        is_queued = status == WEFT_OK;
        if (!is_queued)
            weft_comm_fail(comm, status);
    }
    if (!is_queued) /* where a failed communicator starts nothing */
        weft_task_push(&host->collectives.queue, task);
}

static weft_status progress_p2p(struct weft_comm *comm, bool *moved)
{
    struct weft_host_executor *host = comm->host;

    if (comm->timeline && !host->p2p_since)
        host->p2p_since = weft_now();
    weft_status status = weft_tagged_is_busy(&host->tagged)
                             ? weft_tagged_progress(&host->tagged, &host->p2p, comm, moved)
                             : WEFT_OK;
    if (status == WEFT_OK)
        status = weft_p2p_progress(&host->p2p, comm, moved);
    if (host->p2p_since && !host->p2p.waiting && !weft_tagged_is_busy(&host->tagged)) {
        if (*moved)
            weft_timeline_add(comm->timeline, &(struct weft_task){ .kind = WEFT_TASK_SEND },
                              host->p2p_since, false);
        host->p2p_since = 0;
    }
    return status;
}

/* Only a task that has started can stall: time in a queue or on a stream does not count. */
static weft_status watch(struct weft_host_executor *host, double now)
{
    const struct weft_task *task = host->collectives.running;

    if (!task)
        task = host->p2p.waiting ? host->p2p.waiting : host->tagged.posted.first;
    if (!task || weft_task_is_held(task))
        return WEFT_OK;
    if (!host->stalled_since) {
        host->stalled_since = now;
        host->stall = (struct weft_stall){ 0 };
    }
    double seconds = now - host->stalled_since;
    if (seconds <= WEFT_WATCH_AFTER_SECONDS)
        return WEFT_OK;
    host->stall.blocks_caller = host->tasks == 1 && task->completion &&
                                !task->completion->is_request && !task->stream && !task->is_tagged;
    return weft_watch_stall(&host->stall, task,
                            host->collectives.running ? host->collectives.peer : task->call.root,
                            seconds);
}

/* After this, nothing reads or writes the application's buffers. */
static void abandon(struct weft_comm *comm)
{
    struct weft_host_executor *host = comm->host;
    const struct weft_task *running = host->collectives.running;
    struct weft_task_queue *dropped = &host->collectives.queue;
    const struct weft_module *served = running ? running->choice->module : NULL;
    const struct weft_module *module;
    size_t cursor = 0;

    if (served && served->ops.coll.cancel)
        served->ops.coll.cancel(served->context);
    while ((module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor)))
        if (module != served && module->ops.coll.cancel && weft_p2p_uses(&host->p2p, module))
            module->ops.coll.cancel(module->context);
    host->collectives.running = NULL;
    weft_plan_runner_cancel(&host->collectives.plans);
    weft_p2p_cancel(&host->p2p, dropped);
    weft_tagged_cancel(&host->tagged, dropped);
    for (struct weft_task *task = dropped->first; task; task = task->next)
        weft_task_release_regions(task);
    weft_links_free(comm);
    weft_tasks_fail(dropped);
}

bool weft_executor_progress(struct weft_comm *comm, double now)
{
    struct weft_host_executor *host = comm->host;
    bool moved = false;

    weft_status status = weft_error_status(&comm->health.failure);
    if (status == WEFT_OK && (weft_p2p_is_busy(&host->p2p) || weft_tagged_is_busy(&host->tagged)))
        status = progress_p2p(comm, &moved);
    if (status == WEFT_OK)
        status = weft_collectives_progress(&host->collectives, &moved);
    if (status == WEFT_OK && !moved && now)
        status = watch(host, now);
    if (status != WEFT_OK) {
        weft_comm_fail(comm, status); /* first, since a driver may block in closing */
        abandon(comm);
        moved = true;
    }
    if (comm->registers && comm->layout.host_memory)
        comm->mr_cache->for_call = NULL;
    if (moved && host->stalled_since) {
        host->stalled_since = 0;
        *comm->status_page->waiting = '\0';
        atomic_store_explicit(&comm->status_page->blocked_in, 0, memory_order_relaxed);
    }
    return moved;
}

bool weft_executor_poll(struct weft_comm *comm, double now)
{
    struct weft_host_executor *host = comm->host;

    if (!host->tasks || host->posters || !weft_executor_try_lock(host))
        return false;
    bool moved = weft_executor_progress(comm, now);
    weft_executor_unlock(host);
    return moved;
}
