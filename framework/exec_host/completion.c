#include "exec_host/completion.h"

#include "diagnosis/failure.h"
#include "exec_host/executor.h"

/* The buffers stay allocated until the call ends, so one region per link serves all of it. */
static void register_for_call(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    struct weft_blocks blocks = weft_task_blocks(task);
    size_t size = weft_type_size(call->type);

    /* What lies between the blocks of an uneven call need not be mapped. */
    for (int rank = 0; call->send_counts && rank < task->comm->layout.nranks; rank++) {
        if (call->recv_counts[rank])
            weft_mr_cache_add_for_call(task->comm->mr_cache,
                                       (char *)call->recv + call->recv_displs[rank] * size,
                                       call->recv_counts[rank] * size);
        if (call->send_counts[rank] &&
            (call->send != call->recv || call->collective != WEFT_ALL_TO_ALLV))
            weft_mr_cache_add_for_call(task->comm->mr_cache,
                                       (const char *)call->send + call->send_displs[rank] * size,
                                       call->send_counts[rank] * size);
    }
    weft_mr_cache_add_for_call(task->comm->mr_cache, call->send, blocks.send * call->count * size);
    weft_mr_cache_add_for_call(task->comm->mr_cache, call->recv, blocks.recv * call->count * size);
}

/* Only the holder of the lock writes the counts. */
static void add_to(_Atomic size_t *count, int change)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + (size_t)change,
                          memory_order_release);
}

void weft_task_begin(struct weft_task *task)
{
    struct weft_comm *comm = task->comm;

    add_to(&comm->host->tasks, 1);
    if (task->completion->is_request)
        add_to(&comm->host->request_tasks, 1);
    if (comm->registers && comm->layout.host_memory) {
        comm->mr_cache->for_call = NULL;
        register_for_call(task);
        task->registrations = comm->mr_cache->for_call;
        comm->mr_cache->for_call = NULL;
    }
}

void weft_task_end(struct weft_task *task, weft_status status)
{
    struct weft_completion *completion = task->completion;
    struct weft_comm *comm = task->comm;
    struct weft_host_executor *host = comm->host;

    if (!completion) {
        task->has_ended = true;
        return;
    }
    weft_task_release_regions(task);
    if (status != WEFT_OK && !weft_comm_has_failed(comm))
        weft_comm_fail(comm, status);
    if (status != WEFT_OK && !completion->failed)
        completion->failed = comm;
    if (completion->is_request)
        add_to(&host->request_tasks, -1);
    if (completion->is_under_one_lock) {
        add_to(&completion->pending, -1);
    } else if (atomic_fetch_sub_explicit(&completion->pending, 1, memory_order_acq_rel) == 1) {
        completion->next = host->to_notify;
        while (!atomic_compare_exchange_weak(&host->to_notify, &completion->next, completion))
            continue;
        sem_post(&host->thread.wake);
    }
    add_to(&host->tasks, -1);
}

void weft_tasks_fail(struct weft_task_queue *queue)
{
    for (struct weft_task *task; (task = weft_task_pop(queue));)
        weft_task_end(task, weft_error_status(&task->comm->health.failure));
}
