/* Launches the kernels for collectives, or one for all the sends and receives of a group. */
#ifndef WEFT_EXEC_GPU_LAUNCH_H
#define WEFT_EXEC_GPU_LAUNCH_H

#include "comm/task.h"
#include "memory/graphs.h"
#include "select/table.h"

static inline bool weft_task_is_plan(const struct weft_task *task)
{
    return task->choice && task->choice->module->ops.coll.plan;
}

#define WEFT_MAX_MERGED_CALLS 128

/**
 * For any call but a send or a receive, or for several collectives that weft_merger_add() has
 * taken. They have been examined and signed, and are not empty.
 */
weft_status weft_launch_calls(struct weft_task *const *tasks, size_t count, weft_stream stream,
                              struct weft_graph *graph);

/** For those of @p tasks that are sends and receives of @p comm. */
weft_status weft_launch_p2p(struct weft_comm *comm, const struct weft_task *tasks, size_t count,
                            weft_stream stream, struct weft_graph *graph);

#endif
