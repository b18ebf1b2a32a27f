/* Puts calls on a GPU's streams, from the caller's thread, in the order that all ranks keep. */
#ifndef WEFT_EXEC_GPU_ENQUEUE_H
#define WEFT_EXEC_GPU_ENQUEUE_H

#include "exec/host/batch.h"

/** Whether weft_enqueue_alone() takes @p task. */
static inline bool weft_task_is_one_kernel(const struct weft_task *task)
{
    return !weft_call_is_p2p(&task->call) && task->choice;
}

/** It allocates nothing for a call within a host that it has seen before. */
weft_status weft_enqueue_alone(struct weft_task *task);

weft_status weft_enqueue_batch(struct weft_batch *batch);

#endif
