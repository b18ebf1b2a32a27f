/* How the end of a task reaches whoever waits for it. */
#ifndef WEFT_EXEC_HOST_COMPLETION_H
#define WEFT_EXEC_HOST_COMPLETION_H

#include "comm/task.h"
#include "transfer/mr_cache.h"

/**
 * Stands for tasks that were issued together. `pending` counts them, and one more for an owner who
 * will come for the result. Its decrements release the buffers, and are the last that an executor
 * touches of a task or of this. If it reaches 0, a progress thread calls `notify`.
 */
struct weft_completion {
    _Atomic size_t pending;
    _Atomic bool is_held;   /* its streams have yet to reach it */
    bool is_request;        /* no thread need be waiting */
    bool is_under_one_lock; /* one executor has all its tasks, and the owner stays for them */
    struct weft_comm *_Atomic failed;
    void (*notify)(struct weft_completion *completion);
    struct weft_completion *next;
};

/** For its owner. */
static inline bool weft_completion_has_ended(const struct weft_completion *completion)
{
    return atomic_load_explicit(&completion->pending, memory_order_acquire) == 1;
}

static inline bool weft_task_is_held(const struct weft_task *task)
{
    return task->completion &&
           atomic_load_explicit(&task->completion->is_held, memory_order_acquire);
}

/* The rest are called with the executor's lock. */

/** Count @p task, which has its completion, and note its buffers for the nets that register. */
void weft_task_begin(struct weft_task *task);

/** Tasks end in any order, so each has regions of its own. Call it before driving transfers. */
static inline void weft_task_use_regions(const struct weft_task *task)
{
    if (task->comm->registers && task->comm->layout.host_memory)
        task->comm->mr_cache->for_call = task->registrations;
}

static inline void weft_task_release_regions(struct weft_task *task)
{
    if (!task->registrations)
        return;
    weft_task_use_regions(task);
    weft_mr_cache_end_call(task->comm->mr_cache);
    task->registrations = NULL;
}

/** Nothing uses its buffers any more. */
void weft_task_end(struct weft_task *task, weft_status status);

/** End every task of @p queue with the communicator's failure. */
void weft_tasks_fail(struct weft_task_queue *queue);

#endif
