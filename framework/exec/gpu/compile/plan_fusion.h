/*
 * Decides how each step of a plan is carried out on a GPU: over which FIFO, and whether by itself.
 *
 * A receive may be put off until the next stage, where the step that needs its data reads it from
 * the slot. A send may be written by the step that makes its data. Both only wait for messages of
 * earlier stages, and a FIFO holds two stages' worth, so a plan that is free of deadlock stays so.
 */
#ifndef WEFT_EXEC_GPU_PLAN_FUSION_H
#define WEFT_EXEC_GPU_PLAN_FUSION_H

#include "exec/gpu/compile/buffers.h"
#include "exec/gpu/compile/builder.h"
#include "exec/plan.h"

#define WEFT_NO_STEP SIZE_MAX

struct weft_step_route {
    /* Of a transfer. */
    uint32_t fifo;  /* block 0's, in the table */
    uint32_t piece; /* elements */
    bool is_net, is_ll;
    bool can_fuse;          /* it is one message, and the only one on its FIFO in the stage */
    bool can_sum;           /* likewise, but in lines */
    bool in_place;          /* the other end uses the caller's buffer */
    bool header_goes_first; /* no step has written what is sent */
    uint64_t shift;

    bool is_fused;    /* into another step's instruction, or left out */
    bool is_local;    /* its instruction comes before the transfers of its stage */
    bool is_deferred; /* a receive that is the first instruction of the next stage */
    bool sums_ll;     /* a reduction that takes one of its two sources from lines */
    bool skips_store; /* only its sends need the result */
    size_t next_send; /* that the same instruction writes */
};

struct weft_ordered_step {
    size_t index;
    uint64_t key;
};

/** All zero is ready for use. */
struct weft_fusion {
    struct weft_kept_plan kept;
    WEFT_ARRAY(struct weft_step_route) routes; /* by step */
    WEFT_ARRAY(size_t) fed_by; /* by place: the receive whose slot it is read from */
    WEFT_ARRAY(struct weft_ordered_step) transfers; /* by stage, in the order that all ranks keep */
    int blocks;
};

/** What one slice of a step touches; or for the caller's buffers, all slices. */
struct weft_range {
    uintptr_t begin, end;
    bool is_scratch;
};

struct weft_range weft_range_of(const struct weft_kept_plan *kept, const struct weft_call *call,
                                const struct weft_place *place, size_t count);

static inline bool weft_ranges_overlap(struct weft_range a, struct weft_range b)
{
    return a.is_scratch == b.is_scratch && a.begin < b.end && b.begin < a.end && a.begin < a.end &&
           b.begin < b.end;
}

/** One past the last step of the stage that step @p first is in. */
size_t weft_stage_end(const struct weft_kept_plan *kept, size_t first);

int weft_by_key(const void *left, const void *right);

/** Fill in the rest of @p fusion from its plan. @p exposures are the input's and the output's. */
weft_status weft_fuse(struct weft_fusion *fusion, const struct weft_task *task,
                      const struct weft_fifos *fifos, const struct weft_exposure exposures[2]);

void weft_fusion_free(struct weft_fusion *fusion);

#endif
