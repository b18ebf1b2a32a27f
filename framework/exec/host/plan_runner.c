#include "exec/host/plan_runner.h"

#include <sys/param.h>

#define ISSUES_PER_CALL 8 /* keeps a call short, for the sake of abort and of other ranks */
#define SLICE_GRAIN 64U   /* elements; keeps the places in the scratch aligned */

static const struct weft_core_config *config_of(const struct weft_plan_runner *runner)
{
    return &runner->task->comm->runtime->core;
}

/* Chains overlap each other, so they give up lanes for longer slices. */
static size_t choose_slice(void *executor, const struct weft_pass *pass)
{
    struct weft_plan_runner *runner = executor;
    const struct weft_core_config *config = config_of(runner);
    size_t bytes = MIN(config->message_bytes, pass->message_bytes ? pass->message_bytes : SIZE_MAX);
    size_t slice = MAX(bytes / pass->element_bytes, 1);

    runner->lanes = (size_t)(pass->chains > 1 ? MIN(config->lanes, 2) : config->lanes);
    if (!pass->scratch_bytes) {
        runner->lanes = (size_t)config->lanes;
        return slice;
    }
    size_t all = (size_t)config->lanes * config->scratch_bytes;
    slice = MIN(slice, all / (runner->lanes * (size_t)pass->chains * pass->scratch_bytes));
    return slice > SLICE_GRAIN ? slice - slice % SLICE_GRAIN : slice;
}

/* Gives chains that share a link the same number in @p tracks. */
static weft_status join_chains(struct weft_plan_runner *runner, int tracks[WEFT_PLAN_MAX_CHAINS])
{
    const struct weft_kept_plan *kept = &runner->kept;
    size_t links = 2 * (size_t)runner->task->comm->layout.nranks;

    if (!WEFT_RESERVE(runner->link_users, links))
        return weft_fail_memory();
    memset(runner->link_users.items, 0, links);
    for (int chain = 0; chain < kept->pass.chains; chain++)
        tracks[chain] = chain;
    for (size_t i = 0; i < kept->steps.count; i++) {
        const struct weft_step *step = &kept->steps.items[i].step;
        if (!weft_step_is_transfer(step))
            continue;
        uint8_t *user = &runner->link_users.items[2 * step->peer + (step->kind == WEFT_STEP_SEND)];
        int own = tracks[step->chain];
        int other = *user ? tracks[*user - 1] : own;
        for (int chain = 0; other != own && chain < kept->pass.chains; chain++)
            if (tracks[chain] == own)
                tracks[chain] = other;
        *user = (uint8_t)(step->chain + 1);
    }
    return WEFT_OK;
}

/* Makes a track of each run of the sorted steps. Returns how many transfers they need together. */
static size_t lay_out_tracks(struct weft_plan_runner *runner, const int tracks[])
{
    const struct weft_kept_plan *kept = &runner->kept;
    const struct weft_kept_step *steps = kept->steps.items;
    size_t transfers = 0;

    for (size_t first = 0, end; first < kept->steps.count; first = end) {
        struct weft_track *track = &runner->tracks[runner->ntracks++];
        size_t longest = 1;
        size_t in_stage = 0;

        *track = (struct weft_track){ .first = first,
                                      .stage_start = first,
                                      .first_transfer = transfers };
        for (end = first; end < kept->steps.count &&
                          tracks[steps[end].step.chain] == tracks[steps[first].step.chain];
             end++) {
            if (end > first && steps[end].step.stage != steps[end - 1].step.stage)
                in_stage = 0;
            if (weft_step_is_transfer(&steps[end].step))
                in_stage++;
            track->width = MAX(track->width, in_stage);
            longest = MAX(longest, steps[end].step.count);
        }
        track->end = end;
        track->slices = (longest - 1) / kept->slice + 1;
        transfers += MIN(runner->lanes, track->slices) * track->width;
    }
    return transfers;
}

/* Registering it whole saves each message from registering its own part. */
static bool allocate_once(struct weft_comm *comm, char **memory, size_t bytes)
{
    if (*memory)
        return true;
    *memory = malloc(bytes);
    if (*memory && comm->registers) {
        struct weft_extent all = { .data = *memory, .bytes = bytes, .memory = WEFT_MEMORY_HOST };
        struct weft_registration *registration;
        weft_mr_cache_add(&comm->memory->mr_cache, all, &registration);
    }
    return *memory != NULL;
}

static weft_status start_pass(struct weft_plan_runner *runner, size_t number)
{
    const struct weft_core_config *config = config_of(runner);
    const struct weft_task *task = runner->task;
    struct weft_kept_plan *kept = &runner->kept;
    struct weft_plan_limits limits = { .scratch_bytes = config->scratch_bytes,
                                       .message_bytes = config->message_bytes,
                                       .max_chains = WEFT_PLAN_MAX_CHAINS,
                                       .choose_slice = choose_slice,
                                       .executor = runner };
    int tracks[WEFT_PLAN_MAX_CHAINS] = { 0 };

    runner->ntracks = 0;
    runner->lanes = (size_t)config->lanes;
    weft_status status =
        weft_plan_write(kept, &task->comm->layout, task->choice, &task->call, limits, number);
    if (status == WEFT_OK && kept->pass.chains > 1)
        status = join_chains(runner, tracks);
    if (status != WEFT_OK)
        return status;
    weft_plan_sort(kept, tracks);
    runner->lane_bytes = kept->passes ? weft_pass_scratch_bytes(kept) : config->scratch_bytes;

    size_t transfers = lay_out_tracks(runner, tracks);
    if (WEFT_RESERVE(runner->transfers, transfers) &&
        WEFT_RESERVE(runner->operands, kept->places.count) &&
        allocate_once(task->comm, &runner->scratch,
                      (size_t)config->lanes * config->scratch_bytes) &&
        (!kept->uses_workspace ||
         allocate_once(task->comm, &runner->workspace, WEFT_PLAN_WORKSPACE_BYTES)))
        return WEFT_OK;
    return weft_fail_memory();
}

weft_status weft_plan_runner_start(struct weft_plan_runner *runner, const struct weft_task *task,
                                   struct weft_registration *regions)
{
    runner->task = task;
    runner->regions = regions;
    return start_pass(runner, 0);
}

/** One slice of one step. */
struct part {
    const struct weft_kept_step *kept;
    size_t lane;
    size_t begin, count; /* elements */
};

static char *locate(const struct weft_plan_runner *runner, const struct part *part,
                    const struct weft_place *place)
{
    const struct weft_call *call = &runner->task->call;

    if (place->buffer == WEFT_BUFFER_SCRATCH) {
        size_t index = (size_t)part->kept->step.chain * runner->lanes + part->lane;
        return runner->scratch + index * runner->lane_bytes + place->offset;
    }
    const void *base = place->buffer == WEFT_BUFFER_SEND   ? call->send
                       : place->buffer == WEFT_BUFFER_RECV ? call->recv
                                                           : runner->workspace;
    return base ? (char *)base + place->offset + part->begin * weft_type_size(call->type) : NULL;
}

static struct weft_transfer *transfers_of(const struct weft_plan_runner *runner,
                                          const struct weft_track *track, size_t lane)
{
    return runner->transfers.items + track->first_transfer + lane * track->width;
}

/* Whether the step's next slice is issued straight after this one. */
static bool is_followed(const struct weft_plan_runner *runner, const struct weft_track *track,
                        const struct part *part)
{
    return part->begin + part->count < part->kept->step.count && part->lane + 1 < runner->lanes &&
           !track->pending[part->lane + 1];
}

static weft_status start_transfer(struct weft_plan_runner *runner, struct weft_track *track,
                                  const struct part *part, struct weft_progress *progress)
{
    const struct weft_step *step = &part->kept->step;
    const struct weft_call *call = &runner->task->call;
    const struct weft_place *place = weft_transfer_place(&runner->kept, part->kept);
    struct weft_comm *comm = runner->task->comm;
    struct weft_link *link =
        weft_link_to(comm, step->peer, WEFT_TRAFFIC_COLLECTIVE, step->kind == WEFT_STEP_SEND);
    if (!link)
        return weft_fail_memory();

    struct weft_transfer *transfer =
        transfers_of(runner, track, part->lane) + track->posted[part->lane]++;
    *transfer =
        (struct weft_transfer){ .link = link,
                                .ticket = link->next_ticket++,
                                .data = locate(runner, part, place),
                                .bytes = part->count * weft_element_size(&runner->kept, place),
                                .tag = weft_step_tag(call, step, call->signature),
                                .is_followed = link->sends && is_followed(runner, track, part),
                                .regions = runner->regions };
    weft_status status = weft_transfer_drive(comm, transfer, progress);
    if (transfer->link)
        track->pending[part->lane]++;
    return status;
}

static void compute(struct weft_plan_runner *runner, const struct part *part)
{
    const struct weft_comm *comm = runner->task->comm;
    const struct weft_call *call = &runner->task->call;
    const struct weft_step *step = &part->kept->step;
    const struct weft_place *from = weft_step_sources(&runner->kept, part->kept);
    char *to = locate(runner, part, &step->to);

    if (step->kind == WEFT_STEP_COPY) {
        if (to != locate(runner, part, from))
            comm->accel.cpu->copy(comm->accel.context, to, locate(runner, part, from),
                                  part->count * weft_element_size(&runner->kept, from), false);
        return;
    }
    for (int i = 0; i < step->nfrom; i++)
        runner->operands.items[i] = (struct weft_operand){ .data = locate(runner, part, &from[i]),
                                                           .scalar = call->scalar,
                                                           .partial = from[i].partial };
    struct weft_reduction reduction = { .type = call->type,
                                        .op = weft_step_only_adds(step, call) ? WEFT_SUM : call->op,
                                        .nranks = comm->layout.nranks,
                                        .noperands = step->nfrom,
                                        .operands = runner->operands.items,
                                        .count = part->count,
                                        .to = to,
                                        .partial = step->to.partial };
    comm->accel.cpu->reduce(comm->accel.context, &reduction);
}

/* Start the track's current stage in its current lane, and move on to the next in order. */
static weft_status issue(struct weft_plan_runner *runner, struct weft_track *track,
                         struct weft_progress *progress)
{
    const struct weft_kept_step *steps = runner->kept.steps.items;
    size_t slice = track->wave_start + track->lane;
    struct part part = { .lane = track->lane, .begin = slice * runner->kept.slice };
    int stage = steps[track->stage_start].step.stage;
    size_t next = track->stage_start;

    track->posted[track->lane] = 0;
    for (; next < track->end && steps[next].step.stage == stage; next++) {
        const struct weft_step *step = &steps[next].step;
        weft_status status = WEFT_OK;

        part.kept = &steps[next];
        part.count = MIN(step->count - MIN(part.begin, step->count), runner->kept.slice);
        if (weft_step_is_transfer(step) && (part.count || slice == 0))
            status = start_transfer(runner, track, &part, progress);
        else if (part.count)
            compute(runner, &part);
        if (status != WEFT_OK)
            return status;
    }

    if (++track->lane < runner->lanes && slice + 1 < track->slices)
        return WEFT_OK;
    track->lane = 0;
    track->stage_start = next;
    if (next == track->end) {
        track->stage_start = track->first;
        track->wave_start += runner->lanes;
    }
    return WEFT_OK;
}

static weft_status drive_lane(struct weft_plan_runner *runner, struct weft_track *track,
                              size_t lane, struct weft_progress *progress)
{
    for (size_t i = 0; track->pending[lane] && i < track->posted[lane]; i++) {
        struct weft_transfer *transfer = transfers_of(runner, track, lane) + i;
        if (!transfer->link)
            continue;
        weft_status status = weft_transfer_drive(runner->task->comm, transfer, progress);
        if (status != WEFT_OK)
            return status;
        if (!transfer->link)
            track->pending[lane]--;
    }
    return WEFT_OK;
}

/* WEFT_IN_PROGRESS until the track has ended. */
static weft_status drive_track(struct weft_plan_runner *runner, struct weft_track *track,
                               struct weft_progress *progress)
{
    size_t lanes = MIN(runner->lanes, track->slices);
    weft_status status = WEFT_OK;

    /* The lane that is next to issue holds the oldest transfers. */
    for (size_t i = 0; i < lanes && status == WEFT_OK; i++)
        status = drive_lane(runner, track, (track->lane + i) % lanes, progress);
    for (int i = 0; i < ISSUES_PER_CALL && status == WEFT_OK && track->wave_start < track->slices &&
                    !track->pending[track->lane];
         i++) {
        status = issue(runner, track, progress);
        progress->moved = true;
    }
    if (status != WEFT_OK)
        return status;

    bool is_busy = track->wave_start < track->slices;
    for (size_t lane = 0; lane < lanes; lane++)
        is_busy |= track->pending[lane] != 0;
    return is_busy ? WEFT_IN_PROGRESS : WEFT_OK;
}

weft_status weft_plan_runner_progress(struct weft_plan_runner *runner,
                                      struct weft_progress *progress)
{
    bool is_busy = false;

    for (size_t i = 0; i < runner->ntracks; i++) {
        weft_status status = drive_track(runner, &runner->tracks[i], progress);
        if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
            return status;
        is_busy |= status == WEFT_IN_PROGRESS;
    }
    if (is_busy)
        return WEFT_IN_PROGRESS;
    if (!weft_plan_has_next_pass(&runner->kept))
        return WEFT_OK;
    progress->moved = true;
    weft_status status = start_pass(runner, runner->kept.wanted_pass + 1);
    return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
}

void weft_plan_runner_cancel(struct weft_plan_runner *runner)
{
    for (struct weft_track *track = runner->tracks; track < runner->tracks + runner->ntracks;
         track++) {
        for (size_t lane = 0; lane < runner->lanes; lane++)
            for (size_t i = 0; track->pending[lane] && i < track->posted[lane]; i++)
                weft_transfer_cancel(transfers_of(runner, track, lane) + i);
    }
    runner->ntracks = 0;
}

void weft_plan_runner_free(struct weft_plan_runner *runner)
{
    weft_plan_free(&runner->kept);
    free(runner->operands.items);
    free(runner->transfers.items);
    free(runner->link_users.items);
    free(runner->scratch);
    free(runner->workspace);
}
