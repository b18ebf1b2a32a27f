#include "exec/plan.h"

#include <sys/param.h>

#define SLICE_GRAIN_BYTES 1024UL

static bool is_in_wanted_pass(const struct weft_kept_plan *kept)
{
    return kept->passes == 0 ? kept->wanted_pass == 0 : kept->passes == kept->wanted_pass + 1;
}

static bool is_sound(const struct weft_kept_plan *kept, const struct weft_pass *pass)
{
    return pass->chains >= 1 && pass->chains <= kept->limits.max_chains && pass->peers >= 0 &&
           pass->element_bytes >= 1;
}

static bool begin_pass(struct weft_plan *plan, const struct weft_pass *pass)
{
    struct weft_kept_plan *kept = (struct weft_kept_plan *)plan;

    kept->passes++;
    if (!is_in_wanted_pass(kept)) {
        plan->slice = 1;
        return false;
    }
    kept->pass = *pass;
    kept->slice = is_sound(kept, pass) ? kept->limits.choose_slice(kept->limits.executor, pass) : 0;
    plan->slice = kept->slice;
    return true;
}

static void add(struct weft_plan *plan, const struct weft_step *step)
{
    struct weft_kept_plan *kept = (struct weft_kept_plan *)plan;
    size_t nfrom = (size_t)MAX(step->nfrom, 0);

    if (!is_in_wanted_pass(kept))
        return;
    if (!WEFT_RESERVE(kept->steps, 1) || !WEFT_RESERVE(kept->places, nfrom)) {
        kept->out_of_memory = true;
        return;
    }
    kept->steps.items[kept->steps.count] = (struct weft_kept_step){
        .step = *step, .first_from = kept->places.count, .number = kept->steps.count
    };
    kept->steps.count++;
    kept->uses_workspace |= step->to.buffer == WEFT_BUFFER_WORKSPACE;
    for (size_t i = 0; i < nfrom; i++) {
        kept->places.items[kept->places.count++] = step->from[i];
        kept->uses_workspace |= step->from[i].buffer == WEFT_BUFFER_WORKSPACE;
    }
    kept->longest = MAX(kept->longest, step->count);
}

static bool fits(const struct weft_kept_plan *kept, const struct weft_layout *layout,
                 const struct weft_place *place, size_t count)
{
    size_t scratch_bytes = kept->passes ? weft_pass_scratch_bytes(kept) : kept->plan.scratch_bytes;

    if (place->buffer == WEFT_BUFFER_WORKSPACE)
        return layout->nhosts > 1 &&
               place->offset + count * weft_type_size(kept->type) <= WEFT_PLAN_WORKSPACE_BYTES;
    return place->buffer != WEFT_BUFFER_SCRATCH ||
           place->offset + weft_slice_bytes(kept, place, count) <= scratch_bytes;
}

static const char *fault_in(const struct weft_kept_plan *kept, const struct weft_layout *layout,
                            size_t index)
{
    const struct weft_kept_step *each = &kept->steps.items[index];
    const struct weft_step *step = &each->step;

    if ((unsigned)step->kind > WEFT_STEP_REDUCE)
        return "is of a kind that only a later release has";
    if (!kept->slice)
        return "has empty slices";
    if (index && step->stage < each[-1].step.stage)
        return "is out of order";
    if (step->chain < 0 || step->chain >= kept->pass.chains)
        return "is in no chain of its pass";
    if (weft_step_is_transfer(step) &&
        (step->peer < 0 || step->peer >= layout->nranks || step->peer == layout->rank))
        return "has no valid peer";
    if (!layout->host_memory && step->nfrom > WEFT_MAX_GPU_OPERANDS)
        return "has too many operands for a GPU";
    if (step->kind != WEFT_STEP_RECV && step->nfrom < 1)
        return "has no source";
    if (kept->passes && weft_step_is_transfer(step) &&
        weft_element_size(kept, weft_transfer_place(kept, each)) > kept->pass.element_bytes)
        return "has wider elements than its pass says";
    if (step->kind != WEFT_STEP_SEND && !fits(kept, layout, &step->to, step->count))
        return "writes past the scratch or the workspace";
    for (int i = 0; i < step->nfrom; i++)
        if (!fits(kept, layout, weft_step_sources(kept, each) + i, step->count))
            return "reads past the scratch or the workspace";
    return NULL;
}

weft_status weft_plan_write(struct weft_kept_plan *kept, const struct weft_layout *layout,
                            const struct weft_choice *choice, const struct weft_call *call,
                            struct weft_plan_limits limits, size_t number)
{
    kept->plan = (struct weft_plan){ .size = sizeof(struct weft_plan),
                                     .scratch_bytes = limits.scratch_bytes,
                                     .message_bytes = limits.message_bytes,
                                     .slice = SIZE_MAX,
                                     .add = add,
                                     .max_chains = limits.max_chains,
                                     .begin_pass = begin_pass };
    kept->limits = limits;
    kept->choice = choice;
    kept->type = call->type;
    kept->wanted_pass = number;
    kept->passes = kept->steps.count = kept->places.count = 0;
    kept->pass.chains = 1;
    kept->longest = kept->fewest_slices = 1;
    kept->uses_workspace = false;
    choice->module->ops.coll.plan(choice->module->context, layout, choice->offer.algorithm, call,
                                  &kept->plan);
    if (kept->out_of_memory)
        return weft_fail_memory();
    if (!kept->passes)
        kept->slice = kept->plan.slice;
    for (size_t i = 0; i < kept->steps.count; i++) {
        const char *fault = fault_in(kept, layout, i);
        if (fault)
            return weft_fail(WEFT_INTERNAL_ERROR, 0,
                             "step %zu of the plan %s/%s %s; raise engine.scratch_bytes, or report "
                             "it to the component's makers",
                             i, choice->module->name, choice->offer.name, fault);
    }
    return WEFT_OK;
}

size_t weft_slice_of(const struct weft_kept_plan *kept, size_t count)
{
    if (kept->fewest_slices <= 1)
        return kept->slice;
    size_t grain = SLICE_GRAIN_BYTES / MAX(weft_type_size(kept->type), 1);
    return MIN(kept->slice, roundup(MAX(howmany(count, kept->fewest_slices), 1), grain));
}

static int by_group(const void *left, const void *right, void *argument)
{
    const struct weft_kept_step *a = left;
    const struct weft_kept_step *b = right;
    const int *groups = argument;

    if (groups[a->step.chain] != groups[b->step.chain])
        return groups[a->step.chain] - groups[b->step.chain];
    return a->number < b->number ? -1 : 1;
}

void weft_plan_sort(struct weft_kept_plan *kept, const int groups[WEFT_PLAN_MAX_CHAINS])
{
    if (kept->pass.chains > 1 && kept->steps.count)
        qsort_r(kept->steps.items, kept->steps.count, sizeof(*kept->steps.items), by_group,
                (void *)groups);
}

void weft_plan_free(struct weft_kept_plan *kept)
{
    free(kept->steps.items);
    free(kept->places.items);
}
