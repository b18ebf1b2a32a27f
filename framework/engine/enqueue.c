#include "engine/enqueue.h"

#include "base/clock.h"
#include "comm/window.h"
#include "engine/arguments.h"
#include "engine/feeder.h"

/* A graph's own allocation has no mapping until it runs, so a captured call is never refused. */
static weft_status check_reach(struct weft_task *task, uint64_t capture)
{
    task->call.window = weft_window_at(task->comm, task->call.send);
    weft_status status = weft_examine_buffers(task);
    return capture ? WEFT_OK : status;
}

static weft_status launch_kernel(struct weft_task *task, weft_stream stream)
{
    const struct weft_module *module = task->choice->module;
    struct weft_timeline *timeline = task->comm->engine->timeline;
    double since = timeline ? weft_now() : 0;

    weft_status status = module->ops.coll.enqueue(module->context, task->choice->offer.algorithm,
                                                  &task->call, stream);
    if (timeline)
        weft_timeline_add(timeline, task, since, true);
    return status;
}

/* A rank that has begun to launch and cannot go on would leave the others waiting. */
static weft_status fail_if(struct weft_comm *comm, weft_status status)
{
    if (status == WEFT_OK)
        return WEFT_OK;
    weft_control_fail(comm->control, status);
    comm->accel->ops.accel.abort(comm->accel->context);
    return weft_comm_raise(comm);
}

weft_status weft_enqueue_alone(struct weft_task *task)
{
    const struct weft_module *accel = task->comm->accel;
    uint64_t capture;

    weft_status status = accel->ops.accel.capture_of(accel->context, task->stream, &capture);
    if (status == WEFT_OK)
        status = check_reach(task, capture);
    if (status != WEFT_OK)
        return status;
    weft_task_sign(task);
    status = accel->ops.accel.begin(accel->context, task->stream);
    if (status == WEFT_OK)
        status = launch_kernel(task, task->stream);
    if (status == WEFT_OK)
        status = accel->ops.accel.end(accel->context, task->stream);
    return fail_if(task->comm, status);
}

static weft_status check_track(struct weft_track *track, const struct weft_batch *batch)
{
    const struct weft_module *accel = track->comm->accel;
    const struct weft_task *previous = NULL;
    weft_status status = WEFT_OK;
    uint64_t capture = 0;

    for (struct weft_task *task = track->next; task < track->end && status == WEFT_OK; task++) {
        if (task->comm != track->comm)
            continue;
        if (!previous || task->stream != previous->stream)
            status = accel->ops.accel.capture_of(accel->context, task->stream, &capture);
        if (!previous) {
            track->stream = task->stream;
            track->capture = capture;
        }
        if (status == WEFT_OK && capture != track->capture)
            return weft_fail(
                WEFT_INVALID_USAGE, 0,
                "a communicator's streams in a group must all be in one capture, or in none");
        if (status == WEFT_OK)
            status = check_reach(task, capture);
        previous = task;
    }
    for (const struct weft_track *other = batch->tracks.items; other < track; other++)
        if (other->stream == track->stream &&
            other->comm->engine->config.device == track->comm->engine->config.device &&
            memcmp(&other->comm->wireup.id, &track->comm->wireup.id, sizeof(struct weft_id)) == 0)
            return weft_fail(
                WEFT_INVALID_USAGE, 0,
                "ranks %d and %d are on one stream of one GPU, where the first would wait "
                "for ever; give each its own",
                other->comm->layout.rank, track->comm->layout.rank);
    return status;
}

/* The track runs on its first stream, after the work of the others and before their next. */
static weft_status tie_streams(const struct weft_track *track, const struct weft_batch *batch,
                               bool before)
{
    const struct weft_module *accel = track->comm->accel;
    weft_stream previous = track->stream;
    weft_status status = WEFT_OK;

    for (const struct weft_task *task = batch->tasks.items; task < track->end && status == WEFT_OK;
         task++) {
        if (task->comm != track->comm || task->stream == track->stream || task->stream == previous)
            continue;
        previous = task->stream;
        status = accel->ops.accel.order(accel->context, before ? task->stream : track->stream,
                                        before ? track->stream : task->stream);
    }
    return status;
}

/* One kernel: the next call's own, or a job of the plans up to one. The last takes the sends and
 * receives. */
static weft_status launch_next(struct weft_track *track, const struct weft_batch *batch)
{
    struct weft_task *first = track->next;
    size_t plans = 0;

    for (; track->next < track->end; track->next++) {
        struct weft_task *task = track->next;
        if (task->comm != track->comm || task->kind != WEFT_TASK_COLLECTIVE)
            continue;
        if (weft_task_is_kernel(task) && plans)
            break;
        weft_task_sign(task);
        if (weft_task_is_kernel(task))
            return launch_kernel(track->next++, track->stream);
        plans += task->choice != NULL;
    }
    track->finished = track->next == track->end;
    bool has_p2p = track->finished && track->has_p2p;
    if (!plans && !has_p2p)
        return WEFT_OK;

    struct weft_batch job = { 0 };
    weft_status status = WEFT_OK;
    for (const struct weft_task *task = batch->tasks.items; task < track->next && status == WEFT_OK;
         task++)
        if (task->comm == track->comm &&
            (task->kind == WEFT_TASK_COLLECTIVE ? task >= first && task->choice : has_p2p))
            status = weft_batch_keep(&job, task);
    if (status == WEFT_OK)
        status = weft_feeder_launch(track->comm->engine->feeder, &job, track->stream,
                                    track->capture != 0);
    weft_batch_clear(&job);
    return status;
}

static weft_status step(struct weft_track *track, const struct weft_batch *batch)
{
    const struct weft_module *accel = track->comm->accel;
    weft_status status = WEFT_OK;

    if (!track->started) {
        track->started = true;
        status = tie_streams(track, batch, true);
        if (status == WEFT_OK)
            status = accel->ops.accel.begin(accel->context, track->stream);
    }
    if (status == WEFT_OK)
        status = launch_next(track, batch);
    if (status == WEFT_OK && track->finished)
        status = accel->ops.accel.end(accel->context, track->stream);
    if (status == WEFT_OK && track->finished)
        status = tie_streams(track, batch, false);
    track->finished |= status != WEFT_OK;
    return fail_if(track->comm, status);
}

weft_status weft_enqueue_batch(struct weft_batch *batch)
{
    struct weft_track *tracks = batch->tracks.items;
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < batch->tracks.count; i++) {
        tracks[i].next = batch->tasks.items;
        tracks[i].end = batch->tasks.items + batch->tasks.count;
        status = check_track(&tracks[i], batch);
        if (status != WEFT_OK)
            return status;
    }
    /* In turns, since a full launch queue blocks, and only another rank's kernel would empty it. */
    for (size_t left = batch->tracks.count; left;) {
        for (size_t i = 0; i < batch->tracks.count; i++) {
            if (tracks[i].finished)
                continue;
            weft_status stepped = step(&tracks[i], batch);
            status = status == WEFT_OK ? stepped : status;
            left -= tracks[i].finished;
        }
    }
    return status;
}
