/*
 * Puts, signals and waits are queued as collectives are, so that they keep their order in groups
 * and on streams. But only one rank makes each, so it has no number and is compared with nothing.
 */
#ifndef WEFT_COMM_ONE_SIDED_H
#define WEFT_COMM_ONE_SIDED_H

#include "comm/task.h"

/** If so, its choice's offer has the call's name, and call.root is its peer. */
static inline bool weft_task_is_one_sided(const struct weft_task *task)
{
    return task->choice && task->choice->module->is_one_sided;
}

/** Whether all ranks make this call. */
static inline bool weft_task_is_collective(const struct weft_task *task)
{
    return task->kind == WEFT_TASK_COLLECTIVE && !weft_task_is_one_sided(task);
}

#endif
