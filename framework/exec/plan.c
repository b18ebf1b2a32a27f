#include "exec/plan.h"

#include <sys/param.h>

#include "select/table.h"

static void add(struct weft_plan *plan, const struct weft_step *step)
{
    struct weft_kept_plan *kept = (struct weft_kept_plan *)plan;
    size_t nfrom = (size_t)MAX(step->nfrom, 0);

    if (!WEFT_RESERVE(kept->steps, 1) || !WEFT_RESERVE(kept->places, nfrom)) {
        kept->out_of_memory = true;
        return;
    }
    kept->steps.items[kept->steps.count++] = (struct weft_kept_step){ *step, kept->places.count };
    for (size_t i = 0; i < nfrom; i++)
        kept->places.items[kept->places.count++] = step->from[i];
    kept->longest = MAX(kept->longest, step->count);
}

static bool fits(const struct weft_kept_plan *kept, const struct weft_place *place, size_t count)
{
    return place->buffer != WEFT_BUFFER_SCRATCH ||
           place->offset + weft_slice_bytes(kept, place, count) <= kept->plan.scratch_bytes;
}

static const char *fault_in(const struct weft_kept_plan *kept, const struct weft_layout *layout,
                            size_t index)
{
    const struct weft_kept_step *each = &kept->steps.items[index];
    const struct weft_step *step = &each->step;

    if ((unsigned)step->kind > WEFT_STEP_REDUCE)
        return "is of a kind that only a later release has";
    if (!kept->plan.slice)
        return "has empty slices";
    if (index && step->stage < each[-1].step.stage)
        return "is out of order";
    if (weft_step_is_transfer(step) &&
        (step->peer < 0 || step->peer >= layout->nranks || step->peer == layout->rank))
        return "has no valid peer";
    if (!layout->host_memory && step->nfrom > WEFT_MAX_GPU_OPERANDS)
        return "has too many operands for a GPU";
    if (step->kind != WEFT_STEP_RECV && step->nfrom < 1)
        return "has no source";
    if (step->kind != WEFT_STEP_SEND && !fits(kept, &step->to, step->count))
        return "writes past the scratch";
    for (int i = 0; i < step->nfrom; i++)
        if (!fits(kept, weft_step_sources(kept, each) + i, step->count))
            return "reads past the scratch";
    return NULL;
}

weft_status weft_plan_refuse(const struct weft_kept_plan *kept, size_t index, const char *fault)
{
    return weft_fail(WEFT_INTERNAL_ERROR, 0,
                     "step %zu of the plan %s/%s %s; raise engine.scratch_bytes, or report it to "
                     "the component's makers",
                     index, kept->choice->module->name, kept->choice->offer.name, fault);
}

weft_status weft_plan_write(struct weft_kept_plan *kept, const struct weft_layout *layout,
                            const struct weft_choice *choice, const struct weft_call *call,
                            size_t scratch_bytes, size_t message_bytes)
{
    kept->plan =
        (struct weft_plan){ sizeof(struct weft_plan), scratch_bytes, message_bytes, SIZE_MAX, add };
    kept->choice = choice;
    kept->type = call->type;
    kept->steps.count = kept->places.count = 0;
    kept->longest = 1;
    choice->module->ops.coll.plan(choice->module->context, layout, choice->offer.algorithm, call,
                                  &kept->plan);
    if (kept->out_of_memory)
        return weft_fail_memory();
    for (size_t i = 0; i < kept->steps.count; i++) {
        const char *fault = fault_in(kept, layout, i);
        if (fault)
            return weft_plan_refuse(kept, i, fault);
    }
    return WEFT_OK;
}

void weft_plan_free(struct weft_kept_plan *kept)
{
    free(kept->steps.items);
    free(kept->places.items);
}
