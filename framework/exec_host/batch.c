#include "exec_host/batch.h"

#include <math.h>

#include "diagnosis/failure.h"
#include "exec_host/progress.h"
#include "exec_host/progress_thread.h"

#define POLLS_WITH_THE_LOCK 32

static bool call_hooks(const struct weft_comm_queue *queues, size_t count)
{
    bool worked = false;

    for (size_t i = 0; i < count; i++) {
        const struct weft_host_executor *host = queues[i].comm->host;
        worked |= host->hook && host->hook(host->hook_argument);
    }
    return worked;
}

static bool poll_all(const struct weft_comm_queue *queues, size_t count, double now)
{
    bool moved = false;

    for (size_t i = 0; i < count; i++)
        moved |= weft_executor_poll(queues[i].comm, now);
    return moved;
}

static bool wait_for(const struct weft_completion *completion, const struct weft_comm_queue *queues,
                     size_t count, double seconds, bool calls_hooks)
{
    if (weft_completion_has_ended(completion))
        return true;
    const struct weft_waiter fresh = { .spin_seconds = weft_comm_spin_seconds(queues->comm) };
    struct weft_waiter waiter = fresh;
    double until = isinf(seconds) ? 0 : weft_now() + seconds;

    for (size_t i = 0; i < count; i++)
        queues[i].comm->host->waiters++;
    for (;;) {
        bool moved = poll_all(queues, count, weft_waiter_now(&waiter));
        if (weft_completion_has_ended(completion) || (until && weft_now() >= until))
            break;
        if (moved) {
            waiter = fresh;
            continue;
        }
        /* A hook's work is no progress of the call, which may stall all the same. */
        waiter.stays_awake = calls_hooks && call_hooks(queues, count);
        weft_waiter_rest(&waiter);
    }
    for (size_t i = 0; i < count; i++)
        queues[i].comm->host->waiters--;
    return weft_completion_has_ended(completion);
}

static weft_status result_of(const struct weft_completion *completion)
{
    return completion->failed ? weft_comm_raise(completion->failed) : WEFT_OK;
}

/* A short call is over before the lock is let go. */
static weft_status run(struct weft_task *tasks, size_t count, bool calls_hooks)
{
    struct weft_completion completion = { .pending = count + 1, .is_under_one_lock = true };
    struct weft_comm *comm = tasks->comm;

    weft_executor_lock(comm->host);
    for (size_t i = 0; i < count; i++)
        weft_executor_post(&tasks[i], &completion);
    for (int polls = 0; polls < POLLS_WITH_THE_LOCK; polls++) {
        bool moved = weft_executor_progress(comm, 0);
        if (weft_completion_has_ended(&completion) || (!moved && comm->layout.crowded))
            break;
        if (!moved)
            weft_cpu_relax();
    }
    weft_executor_unlock(comm->host);
    if (!weft_completion_has_ended(&completion))
        wait_for(&completion, &(struct weft_comm_queue){ .comm = comm }, 1, INFINITY, calls_hooks);
    return result_of(
        &completion); /* NOLINT(clang-analyzer-core.StackAddressEscape): they have ended */
}

weft_status weft_run_tasks(struct weft_task *tasks, size_t count)
{
    return run(tasks, count, false);
}

weft_status weft_run_alone(struct weft_task *task)
{
    struct weft_comm *comm = task->comm;

    if (task->kind != WEFT_TASK_COLLECTIVE && weft_p2p_check_self(comm, task, 1) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    weft_comm_hold(comm);
    weft_status status = run(task, 1, true);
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

/* For the latest task, whose queue is mostly the latest too. */
static struct weft_comm_queue *queue_of(struct weft_batch *batch, struct weft_comm *comm)
{
    for (size_t i = batch->queues.count; i--;)
        if (batch->queues.items[i].comm == comm)
            return &batch->queues.items[i];
    weft_comm_hold(comm);
    batch->queues.items[batch->queues.count] =
        (struct weft_comm_queue){ .comm = comm, .offset = batch->tasks.count - 1 };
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
    struct weft_comm_queue *queue = queue_of(batch, task->comm);
    queue->count = batch->tasks.count - queue->offset;
    queue->has_p2p |= task->kind != WEFT_TASK_COLLECTIVE;
    if (on_host)
        note_stream(batch, task->stream);
    return WEFT_OK;
}

weft_status weft_batch_check(const struct weft_batch *batch)
{
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < batch->queues.count && status == WEFT_OK; i++) {
        const struct weft_comm_queue *queue = &batch->queues.items[i];
        if (queue->has_p2p)
            status =
                weft_p2p_check_self(queue->comm, batch->tasks.items + queue->offset, queue->count);
    }
    return status;
}

void weft_batch_issue(struct weft_batch *batch)
{
    batch->completion.pending = batch->tasks.count + 1;
    for (size_t i = 0; i < batch->queues.count; i++) {
        const struct weft_comm_queue *queue = &batch->queues.items[i];
        struct weft_comm *comm = queue->comm;
        weft_executor_lock(comm->host);
        for (size_t t = queue->offset; t < queue->offset + queue->count; t++)
            if (batch->tasks.items[t].comm == comm)
                weft_executor_post(&batch->tasks.items[t], &batch->completion);
        if (!batch->completion.is_held)
            weft_executor_progress(comm, 0);
        if (batch->completion.is_request)
            weft_progress_thread_unpark(&comm->host->thread);
        weft_executor_unlock(comm->host);
    }
}

bool weft_batch_test(struct weft_batch *batch, double now)
{
    if (!weft_completion_has_ended(&batch->completion))
        poll_all(batch->queues.items, batch->queues.count, now);
    return weft_completion_has_ended(&batch->completion);
}

bool weft_batch_wait(struct weft_batch *batch, double seconds, bool calls_hooks)
{
    return wait_for(&batch->completion, batch->queues.items, batch->queues.count, seconds,
                    calls_hooks);
}

weft_status weft_batch_result(const struct weft_batch *batch)
{
    return result_of(&batch->completion);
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
