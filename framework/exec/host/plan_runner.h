/*
 * Runs a plan over links. Slices go in waves of one per lane, and stages are issued in the order
 * (wave, stage, lane) on every rank. So messages match in order, and each waits only for earlier
 * ones, which rules out deadlock.
 */
#ifndef WEFT_EXEC_HOST_PLAN_RUNNER_H
#define WEFT_EXEC_HOST_PLAN_RUNNER_H

#include "comm/task.h"
#include "exec/plan.h"
#include "transfer/transfer.h"

/** All zero is ready for use. The arrays only grow, so later calls allocate nothing. */
struct weft_plan_runner {
    struct weft_kept_plan kept;
    struct weft_comm *comm;
    const struct weft_call *call;
    struct weft_registration *regions;
    WEFT_ARRAY(struct weft_operand) operands;
    WEFT_ARRAY(struct weft_transfer) transfers; /* `width` per lane */
    char *scratch;

    size_t width;
    size_t lanes, slices;
    size_t posted[WEFT_MAX_LANES], pending[WEFT_MAX_LANES];
    size_t wave_start, stage_start, lane; /* the next to issue: a slice, a step and a lane */
};

/** @p regions are those of the task's buffers, or NULL. */
weft_status weft_plan_runner_start(struct weft_plan_runner *runner, const struct weft_task *task,
                                   struct weft_registration *regions);

/** As progress() in struct weft_coll_ops. */
weft_status weft_plan_runner_progress(struct weft_plan_runner *runner,
                                      struct weft_progress *progress);

void weft_plan_runner_cancel(struct weft_plan_runner *runner);
void weft_plan_runner_free(struct weft_plan_runner *runner);

#endif
