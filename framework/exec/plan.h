/* Takes down the steps that an algorithm writes, and checks them: plans may come from anyone. */
#ifndef WEFT_EXEC_PLAN_H
#define WEFT_EXEC_PLAN_H

#include "comm/comm.h"
#include "select/table.h"

struct weft_kept_step {
    struct weft_step step;
    size_t first_from; /* in places; step.from is not kept */
    size_t number;     /* in the order of adding, in which messages match */
};

/** What an executor gives the algorithm. */
struct weft_plan_limits {
    size_t scratch_bytes, message_bytes; /* as in struct weft_plan */
    int max_chains;

    /** The elements in a slice of @p pass. 0 if the scratch has no room for one. */
    size_t (*choose_slice)(void *executor, const struct weft_pass *pass);
    void *executor;
};

/** One pass of a plan. All zero is ready for use. The arrays only grow. */
struct weft_kept_plan {
    struct weft_plan plan; /* first, so that add() can find the rest */
    struct weft_plan_limits limits;
    const struct weft_choice *choice;
    weft_datatype type;
    bool out_of_memory;

    size_t wanted_pass;
    size_t passes;         /* that the plan has; 0 if it never calls begin_pass() */
    struct weft_pass pass; /* the wanted one; without passes, it only has one chain */
    size_t slice;          /* elements */
    size_t fewest_slices; /* into which a step is cut if it is long enough; the executor's to set */
    size_t longest;       /* count of any step, and at least 1 */
    bool uses_workspace;
    WEFT_ARRAY(struct weft_kept_step) steps;
    WEFT_ARRAY(struct weft_place) places;
};

/** Have layout->rank's steps of the pass with this @p number written. Every plan has pass 0. */
weft_status weft_plan_write(struct weft_kept_plan *kept, const struct weft_layout *layout,
                            const struct weft_choice *choice, const struct weft_call *call,
                            struct weft_plan_limits limits, size_t number);

/** Put the steps in the order of groups[chain], and within a group in the order of adding. */
void weft_plan_sort(struct weft_kept_plan *kept, const int groups[WEFT_PLAN_MAX_CHAINS]);

void weft_plan_free(struct weft_kept_plan *kept);

static inline bool weft_plan_has_next_pass(const struct weft_kept_plan *kept)
{
    return kept->wanted_pass + 1 < kept->passes;
}

/** The scratch that one slice of one chain has, in a pass that begin_pass() began. */
static inline size_t weft_pass_scratch_bytes(const struct weft_kept_plan *kept)
{
    return kept->slice * kept->pass.scratch_bytes;
}

static inline bool weft_step_is_transfer(const struct weft_step *step)
{
    return step->kind == WEFT_STEP_SEND || step->kind == WEFT_STEP_RECV;
}

/** Whether a reduction must leave out the scaling that the call's operator has. */
static inline bool weft_step_only_adds(const struct weft_step *step, const struct weft_call *call)
{
    return step->is_scaled && weft_type_is_float(call->type) &&
           (call->op == WEFT_AVG || call->op == WEFT_PRE_MUL_SUM);
}

static inline struct weft_place *weft_step_sources(const struct weft_kept_plan *kept,
                                                   const struct weft_kept_step *step)
{
    return &kept->places.items[step->first_from];
}

/** Where a send's data comes from, or a receive's goes. */
static inline const struct weft_place *weft_transfer_place(const struct weft_kept_plan *kept,
                                                           const struct weft_kept_step *step)
{
    return step->step.kind == WEFT_STEP_SEND ? weft_step_sources(kept, step) : &step->step.to;
}

static inline size_t weft_element_size(const struct weft_kept_plan *kept,
                                       const struct weft_place *place)
{
    return place->partial ? weft_partial_size(kept->type) : weft_type_size(kept->type);
}

/** The elements in a slice of a step that has @p count. */
size_t weft_slice_of(const struct weft_kept_plan *kept, size_t count);

/** The bytes that one slice of a step of @p count elements has at @p place. */
static inline size_t weft_slice_bytes(const struct weft_kept_plan *kept,
                                      const struct weft_place *place, size_t count)
{
    size_t slice = weft_slice_of(kept, count);

    return (count < slice ? count : slice) * weft_element_size(kept, place);
}

#endif
