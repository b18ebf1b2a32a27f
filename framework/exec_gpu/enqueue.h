/*
 * Puts calls on a GPU's streams, from the caller's thread. A component with kernels of its own
 * launches one per call. Plans, sends and receives become jobs for the worker.
 */
#ifndef WEFT_EXEC_GPU_ENQUEUE_H
#define WEFT_EXEC_GPU_ENQUEUE_H

#include "exec_host/batch.h"

static inline bool weft_task_is_kernel(const struct weft_task *task)
{
    return task->choice && !task->choice->module->ops.coll.plan;
}

/** For a task that is a kernel; it allocates nothing. */
weft_status weft_enqueue_alone(struct weft_task *task);

weft_status weft_enqueue_batch(struct weft_batch *batch);

#endif
