#include "exec/host/batch.h"

#include <math.h>

#include "diagnosis/failure.h"
#include "exec/host/progress.h"
#include "exec/host/progress_thread.h"

#define POLLS_WITH_THE_LOCK 32

static void count_waiter(const struct weft_comm_queue *queues, size_t count, int change)
{
    for (size_t i = 0; i < count; i++)
        queues[i].comm->host->waiters += change;
}

/* The count is only a hint, so it can do without a locked instruction. */
static void count_visit(struct weft_host_executor *host)
{
    unsigned visits = atomic_load_explicit(&host->visits, memory_order_relaxed);

    atomic_store_explicit(&host->visits, visits + 1, memory_order_relaxed);
}

/* A hook is the application's code and may take any time, so the progress thread may step in. */
static bool call_hooks(const struct weft_comm_queue *queues, size_t count)
{
    bool worked = false;

    for (size_t i = 0; i < count; i++) {
        struct weft_host_executor *host = queues[i].comm->host;
        if (!host->hook)
            continue;
        count_waiter(queues, count, -1);
        worked |= host->hook(host->hook_argument);
        count_waiter(queues, count, 1);
    }
    return worked;
}

static bool poll_all(const struct weft_comm_queue *queues, size_t count)
{
    bool moved = false;

    for (size_t i = 0; i < count; i++)
        moved |= weft_executor_poll(queues[i].comm);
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

    count_waiter(queues, count, 1);
    for (;;) {
        bool moved = poll_all(queues, count);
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
    count_waiter(queues, count, -1);
    return weft_completion_has_ended(completion);
}

static weft_status result_of(const struct weft_completion *completion)
{
    if (completion->failed)
        return weft_comm_raise(completion->failed);
    return completion->own_error ? weft_error_adopt(completion->own_status, completion->own_error)
                                 : WEFT_OK;
}

const struct weft_task *weft_next_to_self(const struct weft_comm *comm,
                                          const struct weft_task *tasks, size_t count,
                                          enum weft_op_class op_class, size_t *cursor)
{
    while (*cursor < count) {
        const struct weft_task *task = &tasks[(*cursor)++];
        if (task->comm == comm && task->call.op_class == op_class &&
            task->call.peer == comm->layout.rank)
            return task;
    }
    return NULL;
}

static weft_status check_sends_to_self(const struct weft_comm *comm, const struct weft_task *tasks,
                                       size_t count)
{
    for (size_t sends = 0, recvs = 0;;) {
        const struct weft_task *send =
            weft_next_to_self(comm, tasks, count, WEFT_CLASS_SEND, &sends);
        const struct weft_task *recv =
            weft_next_to_self(comm, tasks, count, WEFT_CLASS_RECV, &recvs);
        if (!send && !recv)
            return WEFT_OK;
        if (!send || !recv || send->call.count != recv->call.count ||
            send->call.type != recv->call.type)
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "rank %d sends to or receives from itself; put the send and a receive "
                             "of the same count and type in one group",
                             comm->layout.rank);
    }
}

/* A short call is over before the lock is let go, and before the clock is read. */
static void poll_briefly(struct weft_comm *comm, const struct weft_completion *completion)
{
    for (int polls = 0; polls < POLLS_WITH_THE_LOCK; polls++) {
        bool moved = weft_executor_progress(comm, comm->host->open_calls > 1);
        if (weft_completion_has_ended(completion) || (!moved && comm->layout.crowded))
            return;
        if (!moved)
            weft_cpu_relax();
    }
}

weft_status weft_run_alone(struct weft_task *task)
{
    struct weft_completion completion = { .pending = 2, .is_under_one_lock = true };
    struct weft_comm *comm = task->comm;
    struct weft_open_call call;

    if (weft_call_is_p2p(&task->call) && check_sends_to_self(comm, task, 1) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    weft_executor_lock(comm->host);
    weft_executor_post(&call, task, &completion);
    poll_briefly(comm, &completion);
    weft_executor_unlock(comm->host);
    if (!weft_completion_has_ended(&completion))
        wait_for(&completion, &(struct weft_comm_queue){ .comm = comm }, 1, INFINITY, true);
    return result_of(&completion);
}

static weft_status keep_layout(struct weft_task *task)
{
    struct weft_call *call = &task->call;
    const size_t **arrays[] = { &call->send_counts, &call->send_displs, &call->recv_counts,
                                &call->recv_displs };
    size_t nranks = (size_t)task->comm->layout.nranks;

    size_t *kept = task->kept = calloc(WEFT_LENGTH(arrays) * nranks, sizeof(size_t));
    if (!kept)
        return weft_fail_memory();
    for (size_t i = 0; i < WEFT_LENGTH(arrays); i++)
        *arrays[i] = memcpy(kept + i * nranks, *arrays[i], nranks * sizeof(size_t));
    return WEFT_OK;
}

static weft_status keep_moe_arguments(struct weft_task *task)
{
    task->kept = malloc(sizeof(*task->call.moe));
    if (!task->kept)
        return weft_fail_memory();
    task->call.moe = memcpy(task->kept, task->call.moe, sizeof(*task->call.moe));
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

weft_status weft_batch_add(struct weft_batch *batch, const struct weft_task *task)
{
    bool on_host = task->comm->layout.host_memory;

    if (!WEFT_RESERVE(batch->tasks, 1) || !WEFT_RESERVE(batch->queues, 1) ||
        (on_host && !WEFT_RESERVE(batch->calls, batch->tasks.count + 1)) ||
        (on_host && task->stream && !WEFT_RESERVE(batch->streams, 1)))
        return weft_fail_memory();
    struct weft_task *kept = &batch->tasks.items[batch->tasks.count];
    *kept = *task;
    if (weft_call_is_uneven(&task->call) && keep_layout(kept) != WEFT_OK)
        return WEFT_SYSTEM_ERROR;
    if (weft_call_is_moe(&task->call) && keep_moe_arguments(kept) != WEFT_OK)
        return WEFT_SYSTEM_ERROR;
    batch->tasks.count++;
    struct weft_comm_queue *queue = queue_of(batch, task->comm);
    kept->queue = (size_t)(queue - batch->queues.items);
    queue->count = batch->tasks.count - queue->offset;
    queue->has_p2p |= weft_call_is_p2p(&task->call);
    if (on_host)
        note_stream(batch, task->stream);
    return WEFT_OK;
}

weft_status weft_batch_check(const struct weft_batch *batch)
{
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < batch->tasks.count; i++) {
        const struct weft_task *task = &batch->tasks.items[i];
        if (task->call.op_class == WEFT_CLASS_PUT &&
            !weft_has_window(task->comm, task->call.one_sided.window))
            return weft_fail(
                WEFT_INVALID_USAGE, 0,
                "a window was deregistered before a put to it ran; end the group first");
    }
    for (size_t i = 0; i < batch->queues.count && status == WEFT_OK; i++) {
        const struct weft_comm_queue *queue = &batch->queues.items[i];
        if (queue->has_p2p)
            status =
                check_sends_to_self(queue->comm, batch->tasks.items + queue->offset, queue->count);
    }
    return status;
}

weft_status weft_launch_as_batch(const struct weft_task *task,
                                 weft_status (*launch)(struct weft_batch *batch))
{
    struct weft_batch batch = { 0 };

    weft_status status = weft_batch_add(&batch, task);
    if (status == WEFT_OK)
        status = weft_batch_check(&batch);
    if (status == WEFT_OK)
        status = launch(&batch);
    weft_batch_clear(&batch);
    return status;
}

bool weft_batch_must_wait(const struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->queues.count; i++) {
        size_t open = batch->queues.items[i].comm->host->open_calls;
        if (open && open + batch->queues.items[i].count > WEFT_MOST_OPEN_CALLS)
            return true;
    }
    return false;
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
                weft_executor_post(&batch->calls.items[t], &batch->tasks.items[t],
                                   &batch->completion);
        if (!batch->completion.is_held)
            weft_executor_progress(comm, comm->host->open_calls > queue->count);
        if (batch->completion.is_request) {
            count_visit(comm->host);
            weft_progress_thread_unpark(comm->host);
        }
        weft_executor_unlock(comm->host);
    }
}

bool weft_batch_test(struct weft_batch *batch)
{
    if (weft_completion_has_ended(&batch->completion))
        return true;
    for (size_t i = 0; i < batch->queues.count; i++)
        count_visit(batch->queues.items[i].comm->host);
    poll_all(batch->queues.items, batch->queues.count);
    return weft_completion_has_ended(&batch->completion);
}

bool weft_batch_wait(struct weft_batch *batch, double seconds, bool calls_hooks)
{
    return wait_for(&batch->completion, batch->queues.items, batch->queues.count, seconds,
                    calls_hooks);
}

void weft_batch_set_timeout(struct weft_batch *batch, double seconds)
{
    for (size_t i = 0; i < batch->tasks.count; i++) {
        struct weft_host_executor *host = batch->tasks.items[i].comm->host;
        weft_executor_lock(host);
        weft_watch_restart(&batch->calls.items[i], seconds);
        weft_executor_unlock(host);
    }
}

bool weft_batch_describe_wait(struct weft_batch *batch, char text[WEFT_MESSAGE_BYTES])
{
    bool is_stalled = false;

    for (size_t i = 0; i < batch->tasks.count && !is_stalled; i++) {
        struct weft_host_executor *host = batch->tasks.items[i].comm->host;
        weft_executor_lock(host);
        is_stalled = weft_watch_describe(&batch->calls.items[i], text);
        weft_executor_unlock(host);
    }
    return is_stalled;
}

weft_status weft_batch_result(const struct weft_batch *batch)
{
    return result_of(&batch->completion);
}

void weft_batch_clear(struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->tasks.count; i++)
        free(batch->tasks.items[i].kept);
    for (size_t i = 0; i < batch->queues.count; i++)
        weft_comm_release(batch->queues.items[i].comm);
    free(batch->tasks.items);
    free(batch->queues.items);
    free(batch->streams.items);
    free(batch->calls.items);
    free(batch->completion.own_error);
    memset(batch, 0, sizeof(*batch));
}
