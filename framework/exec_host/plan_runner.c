#include "exec_host/plan_runner.h"

#include <limits.h>
#include <sys/param.h>

#include "api/handle.h"
#include "base/hash.h"
#include "exec_gpu/host_fed/staging.h"

#define ISSUES_PER_CALL 8 /* keeps a call short, for the sake of abort and of other ranks */

static void add(struct weft_plan *plan, const struct weft_step *step)
{
    struct weft_plan_runner *runner = (struct weft_plan_runner *)plan;
    size_t nfrom = (size_t)MAX(step->nfrom, 0);

    if (!WEFT_RESERVE(runner->steps, 1) || !WEFT_RESERVE(runner->places, nfrom) ||
        !WEFT_RESERVE(runner->operands, nfrom)) {
        runner->out_of_memory = true;
        return;
    }
    runner->steps.items[runner->steps.count++] =
        (struct weft_kept_step){ *step, runner->places.count };
    for (size_t i = 0; i < nfrom; i++)
        runner->places.items[runner->places.count++] = step->from[i];
}

static bool is_transfer(const struct weft_step *step)
{
    return step->kind == WEFT_STEP_SEND || step->kind == WEFT_STEP_RECV;
}

static size_t element_size(const struct weft_plan_runner *runner, const struct weft_place *place)
{
    return place->partial ? weft_partial_size(runner->call->type)
                          : weft_type_size(runner->call->type);
}

static bool fits(const struct weft_plan_runner *runner, const struct weft_place *place,
                 size_t count)
{
    return place->buffer != WEFT_BUFFER_SCRATCH ||
           place->offset + MIN(count, runner->plan.slice) * element_size(runner, place) <=
               runner->plan.scratch_bytes;
}

/* Plans may come from anyone's component. */
static const char *fault_in(const struct weft_plan_runner *runner, size_t index)
{
    const struct weft_kept_step *kept = &runner->steps.items[index];
    const struct weft_step *step = &kept->step;
    const struct weft_layout *layout = &runner->comm->layout;

    if (index && step->stage < kept[-1].step.stage)
        return "is out of order";
    if (is_transfer(step) &&
        (step->peer < 0 || step->peer >= layout->nranks || step->peer == layout->rank))
        return "has no valid peer";
    if (!layout->host_memory && step->nfrom > WEFT_MAX_GPU_OPERANDS)
        return "has too many operands for a GPU";
    if (!layout->host_memory && is_transfer(step) &&
        (step->kind == WEFT_STEP_RECV || step->nfrom > 0) &&
        MIN(step->count, runner->plan.slice) *
                element_size(runner, step->kind == WEFT_STEP_RECV
                                         ? &step->to
                                         : &runner->places.items[kept->first_from]) >
            runner->plan.message_bytes)
        return "has a message over engine.message_bytes, which a GPU cannot staging";
    if (step->kind != WEFT_STEP_RECV && step->nfrom < 1)
        return "has no source";
    if (step->kind != WEFT_STEP_SEND && !fits(runner, &step->to, step->count))
        return "writes past the scratch";
    for (int i = 0; i < step->nfrom; i++)
        if (!fits(runner, &runner->places.items[kept->first_from + (size_t)i], step->count))
            return "reads past the scratch";
    return NULL;
}

static weft_status measure(struct weft_plan_runner *runner, const struct weft_choice *choice)
{
    size_t longest = 1;
    size_t in_stage[2] = { 0, 0 }; /* receives and sends */

    runner->width = 0;
    for (size_t i = 0; i < runner->steps.count; i++) {
        const struct weft_step *step = &runner->steps.items[i].step;
        const char *fault = runner->plan.slice ? fault_in(runner, i) : "has empty slices";
        if (i && step->stage != runner->steps.items[i - 1].step.stage)
            in_stage[0] = in_stage[1] = 0;
        in_stage[step->kind == WEFT_STEP_SEND] += is_transfer(step);
        if (!runner->comm->layout.host_memory &&
            MAX(in_stage[0], in_stage[1]) > WEFT_STAGING_PLAN_SLOTS)
            fault = "is one transfer too many for a stage on a GPU";
        if (fault)
            return weft_fail(WEFT_INTERNAL_ERROR, 0,
                             "step %zu of the plan %s/%s %s; raise engine.scratch_bytes, or report "
                             "it to the component's makers",
                             i, choice->module->name, choice->offer.name, fault);
        runner->width = MAX(runner->width, in_stage[0] + in_stage[1]);
        longest = MAX(longest, step->count);
    }
    runner->slices = runner->steps.count ? (longest - 1) / runner->plan.slice + 1 : 0;
    return WEFT_OK;
}

weft_status weft_plan_runner_start(struct weft_plan_runner *runner, struct weft_comm *comm,
                                   const struct weft_choice *choice, const struct weft_call *call)
{
    const struct weft_core_config *config = &comm->runtime->core;

    runner->plan = (struct weft_plan){ sizeof(struct weft_plan), config->scratch_bytes,
                                       config->message_bytes, SIZE_MAX, add };
    runner->comm = comm;
    runner->call = call;
    runner->steps.count = runner->places.count = 0;
    runner->wave_start = runner->stage_start = runner->lane = runner->lanes = 0;
    choice->module->ops.coll.plan(choice->module->context, &comm->layout, choice->offer.algorithm,
                                  call, &runner->plan);
    if (runner->out_of_memory)
        return weft_fail_memory();
    weft_status status = measure(runner, choice);
    if (status != WEFT_OK)
        return status;

    size_t lanes = MIN((size_t)config->lanes, runner->slices);
    if (comm->engine->staging)
        runner->scratch = weft_staging_scratch(comm->engine->staging);
    if (!runner->scratch) {
        struct weft_extent all = { .bytes = (size_t)config->lanes * config->scratch_bytes,
                                   .memory = WEFT_MEMORY_HOST };
        all.data = runner->scratch = runner->host_scratch = malloc(all.bytes);
        if (runner->scratch && comm->registers)
            weft_mr_cache_add(&comm->mr_cache,
                              all); /* without it, each use registers its own part */
    }
    if (!runner->scratch || !WEFT_RESERVE(runner->transfers, lanes * runner->width))
        return weft_fail_memory();
    runner->lanes = lanes;
    return WEFT_OK;
}

/* Where a step's place is for one slice, which starts @p begin elements in. */
static char *locate(const struct weft_plan_runner *runner, const struct weft_place *place,
                    size_t begin)
{
    if (place->buffer == WEFT_BUFFER_SCRATCH)
        return runner->scratch + runner->lane * runner->plan.scratch_bytes + place->offset;
    const void *base = place->buffer == WEFT_BUFFER_SEND ? runner->call->send : runner->call->recv;
    return base ? (char *)base + place->offset + begin * weft_type_size(runner->call->type) : NULL;
}

/* Ranks pass their own counts to all-to-allv, so there each message vouches for its own. */
static int tag_of(const struct weft_call *call, const struct weft_step *step)
{
    uint64_t count = call->collective == WEFT_ALL_TO_ALLV ? step->count : 0;
    return (int)(weft_hash_mix(weft_hash_mix(0, call->signature), count) & INT_MAX);
}

static weft_status start_transfer(struct weft_plan_runner *runner,
                                  const struct weft_kept_step *kept, size_t begin, size_t count,
                                  struct weft_progress *progress)
{
    bool sends = kept->step.kind == WEFT_STEP_SEND;
    const struct weft_place *place =
        sends ? &runner->places.items[kept->first_from] : &kept->step.to;
    struct weft_link *link =
        weft_link_to(runner->comm, kept->step.peer, WEFT_TRAFFIC_COLLECTIVE, sends);
    if (!link)
        return weft_fail_memory();

    struct weft_transfer *transfer =
        &runner->transfers.items[runner->lane * runner->width + runner->posted[runner->lane]++];
    *transfer = (struct weft_transfer){ .link = link,
                                        .ticket = link->next_ticket++,
                                        .data = locate(runner, place, begin),
                                        .bytes = count * element_size(runner, place),
                                        .tag = tag_of(runner->call, &kept->step) };
    weft_status status = weft_transfer_move(runner->comm, transfer, progress);
    runner->pending[runner->lane] += transfer->link != NULL;
    return status;
}

static void compute(struct weft_plan_runner *runner, const struct weft_kept_step *kept,
                    size_t begin, size_t count)
{
    const struct weft_module *accel = runner->comm->accel;
    const struct weft_call *call = runner->call;
    const struct weft_place *from = &runner->places.items[kept->first_from];
    char *to = locate(runner, &kept->step.to, begin);

    if (kept->step.kind == WEFT_STEP_COPY) {
        if (to != locate(runner, from, begin))
            accel->ops.accel.copy(accel->context, to, locate(runner, from, begin),
                                  count * element_size(runner, from), false);
        return;
    }
    for (int i = 0; i < kept->step.nfrom; i++)
        runner->operands.items[i] =
            (struct weft_operand){ locate(runner, &from[i], begin), call->scalar, from[i].partial };
    struct weft_reduction reduction = { .type = call->type,
                                        .op = call->op,
                                        .nranks = runner->comm->layout.nranks,
                                        .noperands = kept->step.nfrom,
                                        .operands = runner->operands.items,
                                        .count = count,
                                        .to = to,
                                        .partial = kept->step.to.partial };
    accel->ops.accel.reduce(accel->context, &reduction);
}

/* Start the current stage in the current lane, and move on to the next in order. */
static weft_status issue(struct weft_plan_runner *runner, struct weft_progress *progress)
{
    size_t slice = runner->wave_start + runner->lane;
    size_t begin = slice * runner->plan.slice;
    int stage = runner->steps.items[runner->stage_start].step.stage;
    size_t next = runner->stage_start;

    runner->posted[runner->lane] = 0;
    for (; next < runner->steps.count && runner->steps.items[next].step.stage == stage; next++) {
        const struct weft_kept_step *kept = &runner->steps.items[next];
        size_t count = MIN(kept->step.count - MIN(begin, kept->step.count), runner->plan.slice);
        weft_status status = WEFT_OK;
        if (is_transfer(&kept->step) && (count || slice == 0))
            status = start_transfer(runner, kept, begin, count, progress);
        else if (count)
            compute(runner, kept, begin, count);
        if (status != WEFT_OK)
            return status;
    }

    if (++runner->lane < runner->lanes && slice + 1 < runner->slices)
        return WEFT_OK;
    runner->lane = 0;
    runner->stage_start = next < runner->steps.count ? next : 0;
    if (runner->stage_start == 0)
        runner->wave_start += runner->lanes;
    return WEFT_OK;
}

static weft_status drive_lane(struct weft_plan_runner *runner, size_t lane,
                              struct weft_progress *progress)
{
    for (size_t i = 0; runner->pending[lane] && i < runner->posted[lane]; i++) {
        struct weft_transfer *transfer = &runner->transfers.items[lane * runner->width + i];
        if (!transfer->link)
            continue;
        weft_status status = weft_transfer_move(runner->comm, transfer, progress);
        if (status != WEFT_OK)
            return status;
        runner->pending[lane] -= !transfer->link;
    }
    return WEFT_OK;
}

weft_status weft_plan_runner_progress(struct weft_plan_runner *runner,
                                      struct weft_progress *progress)
{
    weft_status status = WEFT_OK;

    /* The lane that is next to issue holds the oldest transfers. */
    for (size_t i = 0; i < runner->lanes && status == WEFT_OK; i++)
        status = drive_lane(runner, (runner->lane + i) % runner->lanes, progress);
    for (int i = 0; i < ISSUES_PER_CALL && status == WEFT_OK &&
                    runner->wave_start < runner->slices && !runner->pending[runner->lane];
         i++) {
        status = issue(runner, progress);
        progress->moved = true;
    }
    if (status != WEFT_OK)
        return status;

    bool busy = runner->wave_start < runner->slices;
    for (size_t lane = 0; lane < runner->lanes; lane++)
        busy |= runner->pending[lane] != 0;
    return busy ? WEFT_IN_PROGRESS : WEFT_OK;
}

void weft_plan_runner_cancel(struct weft_plan_runner *runner)
{
    for (size_t lane = 0; lane < runner->lanes; lane++) {
        for (size_t i = 0; runner->pending[lane] && i < runner->posted[lane]; i++)
            weft_transfer_cancel(&runner->transfers.items[lane * runner->width + i]);
        runner->pending[lane] = 0;
    }
}

void weft_plan_runner_free(struct weft_plan_runner *runner)
{
    free(runner->steps.items);
    free(runner->places.items);
    free(runner->operands.items);
    free(runner->transfers.items);
    free(runner->host_scratch);
}
