#include "exec_host/batch.h"

#include "base/waiter.h"
#include "diagnosis/failure.h"

static weft_status run_queues(struct weft_comm_queue *queues, size_t count)
{
    struct weft_waiter waiter = { .spin_seconds = weft_comm_spin_seconds(queues[0].comm) };
    struct weft_comm *failed = NULL;

    for (size_t left = count; left;) {
        bool moved = false;
        for (size_t i = 0; i < count; i++) {
            if (queues[i].finished)
                continue;
            weft_status status = weft_comm_queue_progress(&queues[i], waiter.seconds, &moved);
            left -= status != WEFT_IN_PROGRESS;
            if (status != WEFT_IN_PROGRESS && status != WEFT_OK && !failed)
                failed = queues[i].comm;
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
    struct weft_comm_queue queue = { .comm = tasks->comm,
                                     .ticket = tasks->comm->host->issued++,
                                     .next = tasks,
                                     .end = tasks + count };

    for (size_t i = 0; i < count; i++)
        queue.has_p2p |= tasks[i].kind != WEFT_TASK_COLLECTIVE;
    return run_queues(&queue, 1);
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

static struct weft_comm_queue *queue_of(struct weft_batch *batch, struct weft_comm *comm)
{
    for (size_t i = 0; i < batch->queues.count; i++)
        if (batch->queues.items[i].comm == comm)
            return &batch->queues.items[i];
    weft_comm_hold(comm);
    batch->queues.items[batch->queues.count] = (struct weft_comm_queue){ .comm = comm };
    return &batch->queues.items[batch->queues.count++];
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

    if (!WEFT_RESERVE(batch->queues, 1) ||
        (on_host && task->stream && !WEFT_RESERVE(batch->streams, 1)))
        return weft_fail_memory();
    if (weft_batch_keep(batch, task) != WEFT_OK)
        return WEFT_SYSTEM_ERROR;
    queue_of(batch, task->comm)->has_p2p |= task->kind != WEFT_TASK_COLLECTIVE;
    if (on_host)
        note_stream(batch, task->stream);
    return WEFT_OK;
}

weft_status weft_batch_check(const struct weft_batch *batch)
{
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < batch->queues.count && status == WEFT_OK; i++)
        if (batch->queues.items[i].has_p2p)
            status = weft_p2p_check_self(batch->queues.items[i].comm, batch->tasks.items,
                                         batch->tasks.count);
    return status;
}

void weft_batch_issue(struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->queues.count; i++) {
        struct weft_comm_queue *queue = &batch->queues.items[i];
        queue->ticket = queue->comm->host->issued++;
        queue->next = batch->tasks.items;
        queue->end = batch->tasks.items + batch->tasks.count;
    }
}

weft_status weft_batch_run(struct weft_batch *batch)
{
    return batch->queues.count ? run_queues(batch->queues.items, batch->queues.count) : WEFT_OK;
}

void weft_batch_clear(struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->tasks.count; i++)
        free(batch->tasks.items[i].kept_layout);
    for (size_t i = 0; i < batch->queues.count; i++)
        weft_comm_release(batch->queues.items[i].comm);
    free(batch->tasks.items);
    free(batch->queues.items);
    free(batch->streams.items);
    memset(batch, 0, sizeof(*batch));
}
