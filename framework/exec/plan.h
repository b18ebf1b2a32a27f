/* Takes down the steps that an algorithm writes, and checks them: plans may come from anyone. */
#ifndef WEFT_EXEC_PLAN_H
#define WEFT_EXEC_PLAN_H

#include "comm/comm.h"

struct weft_kept_step {
    struct weft_step step;
    size_t first_from; /* in places; step.from is not kept */
};

/** All zero is ready for use. The arrays only grow, so later calls allocate nothing. */
struct weft_kept_plan {
    struct weft_plan plan; /* first, so that add() can find the rest */
    const struct weft_choice *choice;
    weft_datatype type;
    bool out_of_memory;
    WEFT_ARRAY(struct weft_kept_step) steps;
    WEFT_ARRAY(struct weft_place) places;
    size_t longest; /* count of any step, and at least 1 */
};

/** Have the steps of layout->rank written, for the two limits of struct weft_plan. */
weft_status weft_plan_write(struct weft_kept_plan *kept, const struct weft_layout *layout,
                            const struct weft_choice *choice, const struct weft_call *call,
                            size_t scratch_bytes, size_t message_bytes);

/** An error that says that step @p index has @p fault. */
weft_status weft_plan_refuse(const struct weft_kept_plan *kept, size_t index, const char *fault);

void weft_plan_free(struct weft_kept_plan *kept);

static inline bool weft_step_is_transfer(const struct weft_step *step)
{
    return step->kind == WEFT_STEP_SEND || step->kind == WEFT_STEP_RECV;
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

/** Of what one slice of a step of @p count has at @p place. */
static inline size_t weft_slice_bytes(const struct weft_kept_plan *kept,
                                      const struct weft_place *place, size_t count)
{
    return (count < kept->plan.slice ? count : kept->plan.slice) * weft_element_size(kept, place);
}

#endif
