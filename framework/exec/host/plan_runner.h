/*
 * Runs a plan over links, one pass after the other. A lane holds one slice that is under way, with
 * its scratch, and a wave is one slice for each lane. Stages are issued in the order (wave, stage,
 * lane) on every rank. So messages match in order, and each waits only for earlier ones, which
 * rules out deadlock.
 *
 * Chains keep that order only where they must. Those that share a link form a track, and tracks do
 * not wait for each other.
 */
#ifndef WEFT_EXEC_HOST_PLAN_RUNNER_H
#define WEFT_EXEC_HOST_PLAN_RUNNER_H

#include "comm/task.h"
#include "exec/plan.h"
#include "transfer/transfer.h"

struct weft_track {
    size_t first, end;                    /* its steps */
    size_t slices;                        /* of its longest step */
    size_t first_transfer, width;         /* each lane has `width` of the runner's transfers */
    size_t wave_start, stage_start, lane; /* the next to issue: a slice, a step and a lane */
    uint32_t posted[WEFT_MAX_LANES], pending[WEFT_MAX_LANES];
};

/** All zero is ready for use. The arrays only grow, so later calls allocate nothing. */
struct weft_plan_runner {
    struct weft_kept_plan kept;
    const struct weft_task *task;
    struct weft_registration *regions;
    WEFT_ARRAY(struct weft_operand) operands;
    WEFT_ARRAY(struct weft_transfer) transfers;
    WEFT_ARRAY(uint8_t) link_users; /* by peer and direction: one more than a chain that uses it */
    char *scratch, *workspace;

    size_t lanes;
    size_t lane_bytes; /* of the scratch, for one lane of one chain */
    size_t ntracks;
    struct weft_track tracks[WEFT_PLAN_MAX_CHAINS];
};

/** @p task stays valid until the end. @p regions are those of its buffers, or NULL. */
weft_status weft_plan_runner_start(struct weft_plan_runner *runner, const struct weft_task *task,
                                   struct weft_registration *regions);

/** As progress() in struct weft_coll_ops. */
weft_status weft_plan_runner_progress(struct weft_plan_runner *runner,
                                      struct weft_progress *progress);

void weft_plan_runner_cancel(struct weft_plan_runner *runner);
void weft_plan_runner_free(struct weft_plan_runner *runner);

#endif
