#include "exec/host/plan_runner.h"

#include <sys/param.h>

#define ISSUES_PER_CALL 8 /* keeps a call short, for the sake of abort and of other ranks */

static weft_status measure(struct weft_plan_runner *runner)
{
    const struct weft_kept_plan *kept = &runner->kept;
    size_t in_stage = 0;

    runner->width = 0;
    for (size_t i = 0; i < kept->steps.count; i++) {
        const struct weft_kept_step *each = &kept->steps.items[i];
        if (i && each->step.stage != each[-1].step.stage)
            in_stage = 0;
        if (weft_step_is_transfer(&each->step))
            in_stage++;
        runner->width = MAX(runner->width, in_stage);
    }
    runner->slices = kept->steps.count ? (kept->longest - 1) / kept->plan.slice + 1 : 0;
    return WEFT_RESERVE(runner->operands, kept->places.count) ? WEFT_OK : weft_fail_memory();
}

weft_status weft_plan_runner_start(struct weft_plan_runner *runner, const struct weft_task *task,
                                   struct weft_registration *regions)
{
    struct weft_comm *comm = task->comm;
    const struct weft_core_config *config = &comm->runtime->core;

    runner->comm = comm;
    runner->call = &task->call;
    runner->regions = regions;
    runner->wave_start = runner->stage_start = runner->lane = runner->lanes = 0;
    weft_status status = weft_plan_write(&runner->kept, &comm->layout, task->choice, &task->call,
                                         config->scratch_bytes, config->message_bytes);
    if (status == WEFT_OK)
        status = measure(runner);
    if (status != WEFT_OK)
        return status;

    size_t lanes = MIN((size_t)config->lanes, runner->slices);
    if (!runner->scratch) {
        struct weft_extent all = { .bytes = (size_t)config->lanes * config->scratch_bytes,
                                   .memory = WEFT_MEMORY_HOST };
        all.data = runner->scratch = malloc(all.bytes);
        struct weft_registration *registration; /* without it, each use registers its own part */
        if (runner->scratch && comm->registers)
            weft_mr_cache_add(&comm->memory->mr_cache, all, &registration);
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
        return runner->scratch + runner->lane * runner->kept.plan.scratch_bytes + place->offset;
    const void *base = place->buffer == WEFT_BUFFER_SEND ? runner->call->send : runner->call->recv;
    return base ? (char *)base + place->offset + begin * weft_type_size(runner->call->type) : NULL;
}

static weft_status start_transfer(struct weft_plan_runner *runner,
                                  const struct weft_kept_step *kept, size_t begin, size_t count,
                                  struct weft_progress *progress)
{
    bool sends = kept->step.kind == WEFT_STEP_SEND;
    const struct weft_place *place = weft_transfer_place(&runner->kept, kept);
    struct weft_link *link =
        weft_link_to(runner->comm, kept->step.peer, WEFT_TRAFFIC_COLLECTIVE, sends);
    if (!link)
        return weft_fail_memory();

    struct weft_transfer *transfer =
        &runner->transfers.items[runner->lane * runner->width + runner->posted[runner->lane]++];
    *transfer = (struct weft_transfer){ .link = link,
                                        .ticket = link->next_ticket++,
                                        .data = locate(runner, place, begin),
                                        .bytes = count * weft_element_size(&runner->kept, place),
                                        .tag = weft_step_tag(runner->call, &kept->step,
                                                             runner->call->signature),
                                        .regions = runner->regions };
    weft_status status = weft_transfer_drive(runner->comm, transfer, progress);
    runner->pending[runner->lane] += transfer->link != NULL;
    return status;
}

static void compute(struct weft_plan_runner *runner, const struct weft_kept_step *kept,
                    size_t begin, size_t count)
{
    const struct weft_accel *accel = &runner->comm->accel;
    const struct weft_call *call = runner->call;
    const struct weft_place *from = weft_step_sources(&runner->kept, kept);
    char *to = locate(runner, &kept->step.to, begin);

    if (kept->step.kind == WEFT_STEP_COPY) {
        if (to != locate(runner, from, begin))
            accel->cpu->copy(accel->context, to, locate(runner, from, begin),
                             count * weft_element_size(&runner->kept, from), false);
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
    accel->cpu->reduce(accel->context, &reduction);
}

/* Start the current stage in the current lane, and move on to the next in order. */
static weft_status issue(struct weft_plan_runner *runner, struct weft_progress *progress)
{
    size_t slice = runner->wave_start + runner->lane;
    size_t begin = slice * runner->kept.plan.slice;
    int stage = runner->kept.steps.items[runner->stage_start].step.stage;
    size_t next = runner->stage_start;

    runner->posted[runner->lane] = 0;
    for (; next < runner->kept.steps.count && runner->kept.steps.items[next].step.stage == stage;
         next++) {
        const struct weft_kept_step *kept = &runner->kept.steps.items[next];
        size_t count =
            MIN(kept->step.count - MIN(begin, kept->step.count), runner->kept.plan.slice);
        weft_status status = WEFT_OK;
        if (weft_step_is_transfer(&kept->step) && (count || slice == 0))
            status = start_transfer(runner, kept, begin, count, progress);
        else if (count)
            compute(runner, kept, begin, count);
        if (status != WEFT_OK)
            return status;
    }

    if (++runner->lane < runner->lanes && slice + 1 < runner->slices)
        return WEFT_OK;
    runner->lane = 0;
    runner->stage_start = next < runner->kept.steps.count ? next : 0;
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
        weft_status status = weft_transfer_drive(runner->comm, transfer, progress);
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
    weft_plan_free(&runner->kept);
    free(runner->operands.items);
    free(runner->transfers.items);
    free(runner->scratch);
}
