#include "engine/track.h"

#include "base/clock.h"
#include "engine/arguments.h"
#include "engine/relay.h"

void weft_task_sign(struct weft_task *task)
{
    struct weft_comm *comm = task->comm;
    struct weft_call *call = &task->call;
    const struct weft_choice *best =
        &comm->table.choices.items[comm->table.first[call->collective]];
    struct weft_record record = { .sequence = ++comm->engine->sequence,
                                  .count = call->count,
                                  .root = call->root,
                                  .collective = (uint8_t)call->collective,
                                  .type = (uint8_t)call->type,
                                  .op = (uint8_t)call->op,
                                  .choice = task->choice ? (uint8_t)(task->choice - best) : 0 };

    call->signature = 0;
    if (comm->runtime->core.diagnose) {
        weft_history_add(&comm->dashboard->history, &record);
        call->signature = weft_record_signature(&record);
    }
    call->sequence = (uint32_t)record.sequence;
    task->record = record;
    if (task->choice)
        comm->engine->last_choice = task->choice;
}

static weft_status start_collective(struct weft_track *track, struct weft_task *task)
{
    struct weft_engine *engine = task->comm->engine;
    const struct weft_choice *choice = task->choice;

    if (!engine->relay)
        weft_task_sign(task);
    if (!choice)
        return WEFT_OK;
    if (task->call.scalar_at && engine->relay)
        task->call.scalar = weft_relay_read_scalar(task->comm, task->call.scalar_at,
                                                   weft_type_size(task->call.type));
    else if (task->call.scalar_at)
        memcpy(&task->call.scalar, task->call.scalar_at, weft_type_size(task->call.type));
    track->running = task;
    track->running_since = engine->timeline ? weft_now() : 0;
    atomic_store_explicit(&task->comm->dashboard->running, task->record.sequence,
                          memory_order_relaxed);
    if (choice->module->ops.coll.plan)
        return weft_plan_runner_start(&engine->plans, task->comm, choice, &task->call);
    choice->module->ops.coll.start(choice->module->context, choice->offer.algorithm, &task->call);
    return WEFT_OK;
}

static weft_status progress_collectives(struct weft_track *track, struct weft_progress *progress)
{
    weft_status status = WEFT_OK;

    while (status == WEFT_OK && (track->running || track->next < track->end)) {
        if (!track->running) {
            struct weft_task *task = track->next++;
            if (task->comm == track->comm && task->kind == WEFT_TASK_COLLECTIVE)
                status = start_collective(track, task);
            continue;
        }
        const struct weft_module *module = track->running->choice->module;
        progress->peer = -1;
        status = module->ops.coll.plan
                     ? weft_plan_runner_progress(&track->comm->engine->plans, progress)
                     : module->ops.coll.progress(module->context, progress);
        if (status == WEFT_OK) {
            if (track->comm->engine->timeline)
                weft_timeline_add(track->comm->engine->timeline, track->running,
                                  track->running_since, false);
            atomic_store_explicit(&track->comm->dashboard->running, 0, memory_order_relaxed);
            track->running = NULL;
            progress->moved = true;
        }
    }
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return weft_watch_explain(track->running, status, progress);
    return status;
}

static weft_status progress_p2p(struct weft_track *track, bool *moved)
{
    struct weft_p2p *p2p = &track->comm->engine->p2p;
    struct weft_progress progress = { .peer = -1 };

    weft_status status = weft_p2p_progress(p2p, track->comm, &progress);
    *moved |= progress.moved;
    if (status == WEFT_OK && track->p2p_since) {
        weft_timeline_add(track->comm->engine->timeline,
                          &(struct weft_task){ .kind = WEFT_TASK_SEND }, track->p2p_since, false);
        track->p2p_since = 0;
    }
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return weft_watch_explain(p2p->waiting, status, &progress);
    return status;
}

static weft_status advance(struct weft_track *track, bool *moved)
{
    struct weft_progress progress = { .peer = -1 };
    weft_status p2p = WEFT_OK;

    if (!track->started && track->comm->registers && track->comm->layout.host_memory)
        for (const struct weft_task *task = track->next; task < track->end; task++)
            if (task->comm == track->comm)
                weft_promise_buffers(task);
    if (track->has_p2p && !track->started && track->comm->engine->timeline)
        track->p2p_since = weft_now();
    if (track->has_p2p && !track->started)
        p2p = weft_p2p_start(&track->comm->engine->p2p, track->comm, track->next,
                             (size_t)(track->end - track->next));
    track->started = true;
    if (track->has_p2p && p2p == WEFT_OK)
        p2p = progress_p2p(track, moved);
    if (p2p != WEFT_OK && p2p != WEFT_IN_PROGRESS)
        return p2p;

    weft_status status = progress_collectives(track, &progress);
    *moved |= progress.moved;
    track->peer = progress.peer;
    return status == WEFT_OK ? p2p : status;
}

static weft_status watch(struct weft_track *track, double seconds)
{
    const struct weft_task *waiting = track->comm->engine->p2p.waiting;

    if (seconds < track->stall.asked_at)
        track->stall = (struct weft_stall){ 0 };
    weft_status status = WEFT_OK;
    if (track->running)
        status = weft_watch_stall(&track->stall, track->running, track->peer, seconds);
    else if (waiting)
        status = weft_watch_stall(&track->stall, waiting, waiting->call.root, seconds);
    return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
}

/* After this, nothing reads or writes the application's buffers. */
static void abandon(struct weft_track *track)
{
    const struct weft_module *module = track->running ? track->running->choice->module : NULL;

    if (module && module->ops.coll.cancel)
        module->ops.coll.cancel(module->context);
    weft_plan_runner_cancel(&track->comm->engine->plans);
    weft_p2p_cancel(&track->comm->engine->p2p);
    weft_links_free(track->comm);
}

weft_status weft_track_progress(struct weft_track *track, double stalled_seconds, bool *moved)
{
    struct weft_comm *comm = track->comm;

    if (!track->started &&
        atomic_load_explicit(&comm->engine->finished, memory_order_acquire) != track->ticket)
        return WEFT_IN_PROGRESS;

    weft_status status = weft_trouble_status(&comm->health.failure);
    if (status == WEFT_OK)
        status = advance(track, moved);
    if (status == WEFT_IN_PROGRESS && !*moved && stalled_seconds > WEFT_WATCH_AFTER_SECONDS)
        status = watch(track, stalled_seconds);
    if (status == WEFT_IN_PROGRESS)
        return status;

    if (status == WEFT_OK && comm->engine->relay)
        status = comm->accel->ops.accel.health(comm->accel->context);
    if (status != WEFT_OK) {
        weft_control_fail(comm->control, status);
        weft_comm_raise(comm); /* the reason comes first, since a driver may block in closing */
        abandon(track);
        status = weft_comm_raise(comm);
    }
    if (comm->registers)
        weft_pins_end_call(&comm->pins);
    *comm->dashboard->waiting = '\0';
    track->finished = true;
    atomic_store_explicit(&comm->engine->finished, track->ticket + 1, memory_order_release);
    return status;
}
