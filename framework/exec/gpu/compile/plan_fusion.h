/*
 * Finds the steps of a plan that one instruction can do together, so that data passes through the
 * GPU's registers once.
 *
 * A receive can be deferred to the next stage, where the step that needs its data reads it from the
 * FIFO's slot. A send can be written by the step that produces its data. Both only wait for
 * messages of earlier stages, and a FIFO holds two stages' worth, so a plan that is free of
 * deadlock stays so.
 */
#ifndef WEFT_EXEC_GPU_PLAN_FUSION_H
#define WEFT_EXEC_GPU_PLAN_FUSION_H

#include "exec/gpu/compile/buffers.h"
#include "exec/gpu/compile/routes.h"

#define WEFT_NO_STEP SIZE_MAX

/** Where a step's instruction goes. */
enum weft_step_timing {
    WEFT_WITH_TRANSFERS,   /* of its stage */
    WEFT_BEFORE_TRANSFERS, /* as all copies and reductions do */
    WEFT_IN_NEXT_STAGE,    /* a deferred receive that passes its data on; it comes first there */
    WEFT_NOWHERE,          /* another step's instruction does it, or there is nothing to do */
};

struct weft_fused_step {
    enum weft_step_timing timing;
    size_t next_send; /* that the same instruction writes, or WEFT_NO_STEP */
    bool skips_store; /* only its sends need the result */
    bool sums_ll;     /* a reduction that takes one of its two sources from LL lines */

    /* Of a transfer. */
    bool in_place;          /* the other end uses the caller's buffer, and no slot */
    bool header_goes_first; /* no step writes what is sent in place, so it is ready at once */
    uint64_t shift;         /* from an address of this rank's to the one that the peer uses */
};

/** All zero is ready for use. */
struct weft_fusion {
    WEFT_ARRAY(struct weft_fused_step) steps;
    WEFT_ARRAY(size_t) fed_by; /* by place: the receive whose slot it is read from */
};

/** The memory that a step touches at a place: in the scratch for one slice, elsewhere for all. */
struct weft_range {
    enum weft_buffer buffer; /* both of the caller's count as the first, since they may overlap */
    uintptr_t begin, end;
};

struct weft_range weft_range_of(const struct weft_kept_plan *kept, const struct weft_call *call,
                                const struct weft_place *place, size_t count);

static inline bool weft_ranges_overlap(struct weft_range a, struct weft_range b)
{
    return a.buffer == b.buffer && a.begin < b.end && b.begin < a.end && a.begin < a.end &&
           b.begin < b.end;
}

/** @p exposures are the input's and the output's. */
weft_status weft_fuse(struct weft_fusion *fusion, const struct weft_routed_pass *pass,
                      const struct weft_task *task, const struct weft_fifos *fifos,
                      const struct weft_exposure exposures[2]);

void weft_fusion_free(struct weft_fusion *fusion);

#endif
