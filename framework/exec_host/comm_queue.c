#include "exec_host/comm_queue.h"

#include "base/clock.h"
#include "diagnosis/failure.h"
#include "diagnosis/sign.h"
#include "diagnosis/status_page.h"
#include "diagnosis/timeline.h"
#include "exec_host/offload.h"

/* The buffers stay allocated until the call ends, so one region per link serves all of it. */
static void register_for_call(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    struct weft_blocks blocks = weft_task_blocks(task);
    size_t size = weft_type_size(call->type);

    /* What lies between the blocks of an all-to-allv need not be mapped. */
    for (int rank = 0; call->send_counts && rank < task->comm->layout.nranks; rank++) {
        if (call->recv_counts[rank])
            weft_mr_cache_add_for_call(task->comm->mr_cache,
                                       (char *)call->recv + call->recv_displs[rank] * size,
                                       call->recv_counts[rank] * size);
        if (call->send_counts[rank] && call->send != call->recv)
            weft_mr_cache_add_for_call(task->comm->mr_cache,
                                       (const char *)call->send + call->send_displs[rank] * size,
                                       call->send_counts[rank] * size);
    }
    weft_mr_cache_add_for_call(task->comm->mr_cache, call->send, blocks.send * call->count * size);
    weft_mr_cache_add_for_call(task->comm->mr_cache, call->recv, blocks.recv * call->count * size);
}

static weft_status start_collective(struct weft_comm_queue *queue, struct weft_task *task)
{
    struct weft_comm *comm = task->comm;
    const struct weft_choice *choice = task->choice;

    if (!comm->offload)
        weft_task_sign(task);
    if (!choice)
        return WEFT_OK;
    if (task->call.scalar_at && comm->offload)
        task->call.scalar = comm->offload->read_scalar(task->comm, task->call.scalar_at,
                                                       weft_type_size(task->call.type));
    else if (task->call.scalar_at)
        memcpy(&task->call.scalar, task->call.scalar_at, weft_type_size(task->call.type));
    queue->running = task;
    queue->running_since = comm->timeline ? weft_now() : 0;
    atomic_store_explicit(&task->comm->status_page->running, task->record.sequence,
                          memory_order_relaxed);
    if (choice->module->ops.coll.plan)
        return weft_plan_runner_start(&comm->host->plans, task->comm, choice, &task->call);
    choice->module->ops.coll.start(choice->module->context, choice->offer.algorithm, &task->call);
    return WEFT_OK;
}

static weft_status progress_collectives(struct weft_comm_queue *queue,
                                        struct weft_progress *progress)
{
    weft_status status = WEFT_OK;

    while (status == WEFT_OK && (queue->running || queue->next < queue->end)) {
        if (!queue->running) {
            struct weft_task *task = queue->next++;
            if (task->comm == queue->comm && task->kind == WEFT_TASK_COLLECTIVE)
                status = start_collective(queue, task);
            continue;
        }
        const struct weft_module *module = queue->running->choice->module;
        progress->peer = -1;
        status = module->ops.coll.plan
                     ? weft_plan_runner_progress(&queue->comm->host->plans, progress)
                     : module->ops.coll.progress(module->context, progress);
        if (status == WEFT_OK) {
            if (queue->comm->timeline)
                weft_timeline_add(queue->comm->timeline, queue->running, queue->running_since,
                                  false);
            atomic_store_explicit(&queue->comm->status_page->running, 0, memory_order_relaxed);
            queue->running = NULL;
            progress->moved = true;
        }
    }
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return weft_watch_explain(queue->running, status, progress);
    return status;
}

static weft_status progress_p2p(struct weft_comm_queue *queue, bool *moved)
{
    struct weft_p2p *p2p = &queue->comm->host->p2p;
    struct weft_progress progress = { .peer = -1 };

    weft_status status = weft_p2p_progress(p2p, queue->comm, &progress);
    *moved |= progress.moved;
    if (status == WEFT_OK && queue->p2p_since) {
        weft_timeline_add(queue->comm->timeline, &(struct weft_task){ .kind = WEFT_TASK_SEND },
                          queue->p2p_since, false);
        queue->p2p_since = 0;
    }
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return weft_watch_explain(p2p->waiting, status, &progress);
    return status;
}

static weft_status advance(struct weft_comm_queue *queue, bool *moved)
{
    struct weft_progress progress = { .peer = -1 };
    weft_status p2p = WEFT_OK;

    if (!queue->started && queue->comm->registers && queue->comm->layout.host_memory)
        for (const struct weft_task *task = queue->next; task < queue->end; task++)
            if (task->comm == queue->comm)
                register_for_call(task);
    if (queue->has_p2p && !queue->started && queue->comm->timeline)
        queue->p2p_since = weft_now();
    if (queue->has_p2p && !queue->started)
        p2p = weft_p2p_start(&queue->comm->host->p2p, queue->comm, queue->next,
                             (size_t)(queue->end - queue->next));
    queue->started = true;
    if (queue->has_p2p && p2p == WEFT_OK)
        p2p = progress_p2p(queue, moved);
    if (p2p != WEFT_OK && p2p != WEFT_IN_PROGRESS)
        return p2p;

    weft_status status = progress_collectives(queue, &progress);
    *moved |= progress.moved;
    queue->peer = progress.peer;
    return status == WEFT_OK ? p2p : status;
}

static weft_status watch(struct weft_comm_queue *queue, double seconds)
{
    const struct weft_task *waiting = queue->comm->host->p2p.waiting;

    if (seconds < queue->stall.asked_at)
        queue->stall = (struct weft_stall){ 0 };
    weft_status status = WEFT_OK;
    if (queue->running)
        status = weft_watch_stall(&queue->stall, queue->running, queue->peer, seconds);
    else if (waiting)
        status = weft_watch_stall(&queue->stall, waiting, waiting->call.root, seconds);
    return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
}

/* After this, nothing reads or writes the application's buffers. */
static void abandon(struct weft_comm_queue *queue)
{
    const struct weft_module *module = queue->running ? queue->running->choice->module : NULL;

    if (module && module->ops.coll.cancel)
        module->ops.coll.cancel(module->context);
    weft_plan_runner_cancel(&queue->comm->host->plans);
    weft_p2p_cancel(&queue->comm->host->p2p);
    weft_links_free(queue->comm);
}

weft_status weft_comm_queue_progress(struct weft_comm_queue *queue, double stalled_seconds,
                                     bool *moved)
{
    struct weft_comm *comm = queue->comm;

    if (!queue->started &&
        atomic_load_explicit(&comm->host->finished, memory_order_acquire) != queue->ticket)
        return WEFT_IN_PROGRESS;

    weft_status status = weft_error_status(&comm->health.failure);
    if (status == WEFT_OK)
        status = advance(queue, moved);
    if (status == WEFT_IN_PROGRESS && !*moved && stalled_seconds > WEFT_WATCH_AFTER_SECONDS)
        status = watch(queue, stalled_seconds);
    if (status == WEFT_IN_PROGRESS)
        return status;

    if (status == WEFT_OK && comm->offload)
        status = comm->accel->ops.accel.health(comm->accel->context);
    if (status != WEFT_OK) {
        weft_comm_fail(comm,
                       status); /* the reason comes first, since a driver may block in closing */
        abandon(queue);
    }
    if (comm->registers)
        weft_mr_cache_end_call(comm->mr_cache);
    *comm->status_page->waiting = '\0';
    queue->finished = true;
    atomic_store_explicit(&comm->host->finished, queue->ticket + 1, memory_order_release);
    return status;
}
