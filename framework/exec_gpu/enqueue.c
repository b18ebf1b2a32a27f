#include "exec_gpu/enqueue.h"

#include "comm/captures.h"
#include "diagnosis/failure.h"
#include "diagnosis/sign.h"
#include "exec_gpu/executor.h"
#include "exec_gpu/launch.h"

/* A graph's own allocation has no mapping until it runs, so a captured call is never refused. */
static weft_status check_reach(struct weft_task *task, uint64_t capture,
                               struct weft_known_allocations *known)
{
    weft_status status = weft_examine_buffers(task, known);
    return capture ? WEFT_OK : status;
}

/* A rank that has begun to launch and cannot go on would leave the others waiting. */
static weft_status fail_if(struct weft_comm *comm, weft_status status)
{
    if (status == WEFT_OK)
        return WEFT_OK;
    weft_comm_fail(comm, status);
    return weft_comm_raise(comm);
}

static weft_status find_capture(const struct weft_task *task, uint64_t *capture)
{
    const struct weft_accel *accel = &task->comm->accel;

    weft_status status = accel->gpu->capture_of(accel->context, task->stream, capture);
    return status == WEFT_OK ? weft_note_capture(task->comm, task->stream, *capture) : status;
}

weft_status weft_enqueue_alone(struct weft_task *task)
{
    const struct weft_accel *accel = &task->comm->accel;
    uint64_t capture;

    weft_status status = find_capture(task, &capture);
    if (status == WEFT_OK)
        status = check_reach(task, capture, &(struct weft_known_allocations){ 0 });
    if (status != WEFT_OK)
        return status;
    weft_task_sign(task);
    status = accel->gpu->begin(accel->context, task->stream);
    if (status == WEFT_OK)
        status = weft_launch_collective(task, task->stream, capture);
    if (status == WEFT_OK)
        status = accel->gpu->end(accel->context, task->stream);
    return fail_if(task->comm, status);
}

static weft_status check_queue(struct weft_comm_queue *queue, const struct weft_batch *batch)
{
    struct weft_known_allocations known = { .is_for_many = queue->count > 2 };
    const struct weft_task *previous = NULL;
    weft_status status = WEFT_OK;
    uint64_t capture = 0;

    for (struct weft_task *task = queue->next; task < queue->end && status == WEFT_OK; task++) {
        if (task->comm != queue->comm)
            continue;
        if (!previous || task->stream != previous->stream)
            status = find_capture(task, &capture);
        if (!previous) {
            queue->stream = task->stream;
            queue->capture = capture;
        }
        if (status == WEFT_OK && capture != queue->capture)
            return weft_fail(
                WEFT_INVALID_USAGE, 0,
                "a communicator's streams in a group must all be in one capture, or in none");
        if (status == WEFT_OK)
            status = check_reach(task, capture, &known);
        previous = task;
    }
    for (const struct weft_comm_queue *other = batch->queues.items; other < queue; other++)
        if (other->stream == queue->stream &&
            other->comm->accel.properties.device == queue->comm->accel.properties.device &&
            memcmp(&other->comm->wireup.id, &queue->comm->wireup.id, sizeof(struct weft_id)) == 0)
            return weft_fail(
                WEFT_INVALID_USAGE, 0,
                "ranks %d and %d are on one stream of one GPU, where the first would wait "
                "for ever; give each its own",
                other->comm->layout.rank, queue->comm->layout.rank);
    return status;
}

/* The queue runs on its first stream, after the work of the others and before their next. */
static weft_status tie_streams(const struct weft_comm_queue *queue, bool before)
{
    const struct weft_accel *accel = &queue->comm->accel;
    weft_stream previous = queue->stream;
    weft_status status = WEFT_OK;

    for (const struct weft_task *task = queue->first; task < queue->end && status == WEFT_OK;
         task++) {
        if (task->comm != queue->comm || task->stream == queue->stream || task->stream == previous)
            continue;
        previous = task->stream;
        status = accel->gpu->order(accel->context, before ? task->stream : queue->stream,
                                   before ? queue->stream : task->stream);
    }
    return status;
}

static void skip_to_collective(struct weft_comm_queue *queue)
{
    while (queue->next < queue->end &&
           (queue->next->comm != queue->comm || queue->next->kind != WEFT_TASK_COLLECTIVE))
        queue->next++;
}

static bool is_with_a_peer(const struct weft_task *task, const struct weft_comm *comm)
{
    return task->comm == comm && task->kind != WEFT_TASK_COLLECTIVE &&
           task->call.root != comm->layout.rank;
}

/* The core still copies those of the rank to itself, which wait for nobody. */
static weft_status launch_served(const struct weft_comm_queue *queue,
                                 const struct weft_choice *choice, weft_stream stream)
{
    WEFT_ARRAY(const struct weft_call *) calls = { 0 };
    WEFT_ARRAY(struct weft_task) to_self = { 0 };
    weft_status status = WEFT_OK;

    for (const struct weft_task *task = queue->first; task < queue->end && status == WEFT_OK;
         task++) {
        if (task->comm != queue->comm || task->kind == WEFT_TASK_COLLECTIVE)
            continue;
        if (is_with_a_peer(task, queue->comm) && WEFT_RESERVE(calls, 1))
            calls.items[calls.count++] = &task->call;
        else if (!is_with_a_peer(task, queue->comm) && WEFT_RESERVE(to_self, 1))
            to_self.items[to_self.count++] = *task;
        else
            status = weft_fail_memory();
    }
    if (status == WEFT_OK && to_self.count)
        status = weft_launch_p2p(queue->comm, to_self.items, to_self.count, stream, queue->capture);
    if (status == WEFT_OK)
        status = choice->module->ops.coll.enqueue_p2p(
            choice->module->context, choice->offer.algorithm, calls.items, calls.count, stream);
    free(calls.items);
    free(to_self.items);
    return status;
}

/* On a GPU, all of a communicator's sends and receives have the same choice. */
static weft_status launch_p2p(const struct weft_comm_queue *queue, weft_stream stream)
{
    const struct weft_task *task = queue->first;

    while (task < queue->end && !is_with_a_peer(task, queue->comm))
        task++;
    if (task < queue->end && !weft_choice_is_core(task->choice))
        return launch_served(queue, task->choice, stream);
    return weft_launch_p2p(queue->comm, queue->first, queue->count, stream, queue->capture);
}

/*
 * A peer may wait for a send before it comes to the collective, or for the collective before it
 * comes to the receive. So the sends and receives run beside the collectives. They are launched
 * after the first, which gives NCCL's order on a GPU that runs one kernel at a time.
 */
static weft_status launch_next(struct weft_comm_queue *queue)
{
    struct weft_comm *comm = queue->comm;
    const struct weft_accel *accel = &comm->accel;
    weft_stream side = comm->accel.properties.side_stream;
    weft_status status = WEFT_OK;

    skip_to_collective(queue);
    bool forks = queue->has_p2p && side && queue->next < queue->end;
    if (forks)
        status = accel->gpu->order(accel->context, queue->stream, side);
    if (status == WEFT_OK && queue->next < queue->end) {
        struct weft_task *task = queue->next++;
        weft_task_sign(task);
        status =
            task->choice ? weft_launch_collective(task, queue->stream, queue->capture) : WEFT_OK;
    }
    skip_to_collective(queue);
    queue->finished = queue->next == queue->end;
    queue->has_forked |= forks;
    if (status == WEFT_OK && queue->has_p2p && (forks || queue->finished)) {
        queue->has_p2p = false;
        status = launch_p2p(queue, forks ? side : queue->stream);
    }
    if (status == WEFT_OK && queue->finished && queue->has_forked)
        status = accel->gpu->order(accel->context, side, queue->stream);
    return status;
}

static weft_status step(struct weft_comm_queue *queue)
{
    const struct weft_accel *accel = &queue->comm->accel;
    weft_status status = WEFT_OK;

    if (!queue->started) {
        queue->started = true;
        status = tie_streams(queue, true);
        if (status == WEFT_OK)
            status = accel->gpu->begin(accel->context, queue->stream);
    }
    if (status == WEFT_OK)
        status = launch_next(queue);
    if (status == WEFT_OK && queue->finished)
        status = accel->gpu->end(accel->context, queue->stream);
    if (status == WEFT_OK && queue->finished)
        status = tie_streams(queue, false);
    queue->finished |= status != WEFT_OK;
    return fail_if(queue->comm, status);
}

weft_status weft_enqueue_batch(struct weft_batch *batch)
{
    struct weft_comm_queue *queues = batch->queues.items;
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < batch->queues.count; i++) {
        queues[i].first = queues[i].next = batch->tasks.items + queues[i].offset;
        queues[i].end = queues[i].first + queues[i].count;
        status = check_queue(&queues[i], batch);
        if (status != WEFT_OK)
            return status;
    }
    for (size_t i = 0; i < batch->tasks.count; i++)
        if (batch->tasks.items[i].kind != WEFT_TASK_COLLECTIVE)
            weft_task_note_message(&batch->tasks.items[i]);
    /* In turns, since a full launch queue blocks, and only another rank's kernel would empty it. */
    for (size_t left = batch->queues.count; left;) {
        for (size_t i = 0; i < batch->queues.count; i++) {
            if (queues[i].finished)
                continue;
            weft_status stepped = step(&queues[i]);
            status = status == WEFT_OK ? stepped : status;
            left -= queues[i].finished;
        }
    }
    return status;
}
