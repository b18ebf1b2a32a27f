#include "engine/batch.h"

#include "engine/waiter.h"

static weft_status run_tracks(struct weft_track *tracks, size_t count)
{
    struct weft_waiter waiter = { .spin_seconds = weft_comm_spin_seconds(tracks[0].comm) };
    struct weft_comm *failed = NULL;

    for (size_t left = count; left;) {
        bool moved = false;
        for (size_t i = 0; i < count; i++) {
            if (tracks[i].finished)
                continue;
            weft_status status = weft_track_progress(&tracks[i], waiter.seconds, &moved);
            left -= status != WEFT_IN_PROGRESS;
            if (status != WEFT_IN_PROGRESS && status != WEFT_OK && !failed)
                failed = tracks[i].comm;
        }
        if (moved) {
            waiter.polls = 0;
            waiter.seconds = 0;
        } else if (left) {
            weft_waiter_rest(&waiter);
        }
    }
    return failed ? weft_comm_raise(failed) : WEFT_OK;
}

weft_status weft_run_tasks(struct weft_task *tasks, size_t count)
{
    struct weft_track track = { .comm = tasks->comm,
                                .ticket = tasks->comm->engine->issued++,
                                .next = tasks,
                                .end = tasks + count };

    for (size_t i = 0; i < count; i++)
        track.has_p2p |= tasks[i].kind != WEFT_TASK_COLLECTIVE;
    return run_tracks(&track, 1);
}

weft_status weft_run_alone(struct weft_task *task)
{
    struct weft_comm *comm = task->comm;

    if (task->kind != WEFT_TASK_COLLECTIVE && weft_p2p_check_self(comm, task, 1) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    weft_comm_hold(comm);
    weft_status status = weft_run_tasks(task, 1);
    weft_comm_release(comm);
    return status;
}

static weft_status keep_layout(struct weft_task *task)
{
    struct weft_call *call = &task->call;
    const size_t **arrays[] = { &call->send_counts, &call->send_displs, &call->recv_counts,
                                &call->recv_displs };
    size_t nranks = (size_t)task->comm->layout.nranks;

    task->kept_layout = calloc(WEFT_LENGTH(arrays) * nranks, sizeof(size_t));
    if (!task->kept_layout)
        return weft_fail_memory();
    for (size_t i = 0; i < WEFT_LENGTH(arrays); i++)
        *arrays[i] = memcpy(task->kept_layout + i * nranks, *arrays[i], nranks * sizeof(size_t));
    return WEFT_OK;
}

static struct weft_track *track_of(struct weft_batch *batch, struct weft_comm *comm)
{
    for (size_t i = 0; i < batch->tracks.count; i++)
        if (batch->tracks.items[i].comm == comm)
            return &batch->tracks.items[i];
    weft_comm_hold(comm);
    batch->tracks.items[batch->tracks.count] = (struct weft_track){ .comm = comm };
    return &batch->tracks.items[batch->tracks.count++];
}

static void note_stream(struct weft_batch *batch, weft_stream stream)
{
    batch->blocks_caller |= !stream;
    for (size_t i = 0; i < batch->streams.count; i++)
        if (batch->streams.items[i] == stream)
            return;
    if (stream)
        batch->streams.items[batch->streams.count++] = stream;
}

weft_status weft_batch_keep(struct weft_batch *batch, const struct weft_task *task)
{
    if (!WEFT_RESERVE(batch->tasks, 1))
        return weft_fail_memory();
    struct weft_task *kept = &batch->tasks.items[batch->tasks.count];
    *kept = *task;
    if (task->call.send_counts && keep_layout(kept) != WEFT_OK)
        return WEFT_SYSTEM_ERROR;
    batch->tasks.count++;
    return WEFT_OK;
}

weft_status weft_batch_add(struct weft_batch *batch, const struct weft_task *task)
{
    bool on_host = task->comm->layout.host_memory;

    if (!WEFT_RESERVE(batch->tracks, 1) ||
        (on_host && task->stream && !WEFT_RESERVE(batch->streams, 1)))
        return weft_fail_memory();
    if (weft_batch_keep(batch, task) != WEFT_OK)
        return WEFT_SYSTEM_ERROR;
    track_of(batch, task->comm)->has_p2p |= task->kind != WEFT_TASK_COLLECTIVE;
    if (on_host)
        note_stream(batch, task->stream);
    return WEFT_OK;
}

weft_status weft_batch_check(const struct weft_batch *batch)
{
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < batch->tracks.count && status == WEFT_OK; i++)
        if (batch->tracks.items[i].has_p2p)
            status = weft_p2p_check_self(batch->tracks.items[i].comm, batch->tasks.items,
                                         batch->tasks.count);
    return status;
}

void weft_batch_issue(struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->tracks.count; i++) {
        struct weft_track *track = &batch->tracks.items[i];
        track->ticket = track->comm->engine->issued++;
        track->next = batch->tasks.items;
        track->end = batch->tasks.items + batch->tasks.count;
    }
}

weft_status weft_batch_run(struct weft_batch *batch)
{
    return batch->tracks.count ? run_tracks(batch->tracks.items, batch->tracks.count) : WEFT_OK;
}

void weft_batch_clear(struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->tasks.count; i++)
        free(batch->tasks.items[i].kept_layout);
    for (size_t i = 0; i < batch->tracks.count; i++)
        weft_comm_release(batch->tracks.items[i].comm);
    free(batch->tasks.items);
    free(batch->tracks.items);
    free(batch->streams.items);
    memset(batch, 0, sizeof(*batch));
}
