#include "simulation/plans.h"

#include <sys/param.h>

#include "exec/gpu/compile/compile_plan.h"
#include "exec/gpu/fifo_sizes.h"
#include "gpu/timing.h"
#include "transfer/transfer.h"

static void need_ok(weft_status status)
{
    if (weft_report(status) != WEFT_OK)
        need(false, weft_get_last_error(NULL));
}

void job_open(struct job *job, struct layout layout, const char *machine)
{
    const struct weft_comm *comm = &job->simulated.comm;
    struct weft_question question = { .size = sizeof(question),
                                      .type = WEFT_FLOAT32,
                                      .nranks = layout.nranks,
                                      .nhosts = layout.nhosts,
                                      .topology_file = machine };

    need_ok(weft_simulated_job_open(&job->simulated, &question));
    need(!comm->layout.host_memory && comm->accel.properties.max_blocks,
         "finding GPUs in the machine's file, and an accel component for them,");
    job->layout = layout;
    job->fifos =
        calloc(1, sizeof(*job->fifos) + (size_t)layout.nranks * sizeof(*job->fifos->peers));
    need(job->fifos, "an allocation");
    job->fifos->local_ranks = ranks_on_host(layout, 0);
    weft_fifos_size(job->fifos, &comm->runtime->core, comm->accel.properties.max_blocks,
                    layout.nranks - job->fifos->local_ranks);
    job->fifos->ends = calloc(job->fifos->count, sizeof(*job->fifos->ends));
    need(job->fifos->ends, "an allocation");
}

struct weft_task job_task(struct job *job, enum weft_collective collective, weft_datatype type,
                          size_t bytes)
{
    struct weft_task task = { .comm = &job->simulated.comm,
                              .call = { .collective = collective, .type = type, .count = 1 } };

    /* Out of place. Nothing is ever read or written there. */
    task.call.send = (void *)(1ULL << 44); /* NOLINT(performance-no-int-to-ptr) */
    task.call.recv = (void *)(2ULL << 44); /* NOLINT(performance-no-int-to-ptr) */
    task.call.count = bytes / MAX(weft_call_bytes(&task.call, job->layout.nranks), 1);
    struct weft_query query = { .call = &task.call,
                                .bytes = weft_call_bytes(&task.call, job->layout.nranks) };
    task.choice = weft_table_find(task.comm->table, &query);
    need(!task.call.count || (task.choice && task.choice->module->ops.coll.plan),
         "finding a plan for the call");
    return task;
}

/*
 * The compiler fuses a transfer with the step that fills or empties its scratch, and a send with
 * the step that has just written its data. Such a transfer loads nothing of its own.
 */
static size_t loads_of(const struct weft_kept_plan *kept, const struct weft_kept_step *step)
{
    const struct weft_place *sources = weft_step_sources(kept, step);
    size_t bytes = 0;

    if (weft_step_is_transfer(&step->step)) {
        const struct weft_place *place = weft_transfer_place(kept, step);
        bool is_fused = place->buffer == WEFT_BUFFER_SCRATCH ||
                        (step->step.kind == WEFT_STEP_SEND && place->buffer == WEFT_BUFFER_RECV);
        return is_fused ? 0 : weft_element_size(kept, place);
    }
    for (int i = 0; i < step->step.nfrom; i++)
        bytes += weft_element_size(kept, &sources[i]);
    return bytes;
}

static size_t stores_of(const struct weft_kept_plan *kept, const struct weft_kept_step *step)
{
    if (step->step.kind == WEFT_STEP_SEND)
        return weft_element_size(kept, weft_transfer_place(kept, step));
    return step->step.to.buffer == WEFT_BUFFER_SCRATCH ? 0
                                                       : weft_element_size(kept, &step->step.to);
}

static bool are_same(const struct weft_place *a, const struct weft_place *b)
{
    return a->buffer == b->buffer && a->offset == b->offset;
}

static struct step step_of(const struct weft_layout *layout, const struct weft_kept_plan *kept,
                           const struct weft_kept_step *kept_step)
{
    const struct weft_step *step = &kept_step->step;
    struct step made = { .count = step->count,
                         .stage = step->stage,
                         .number = (uint32_t)kept_step->number,
                         .loads = (uint16_t)loads_of(kept, kept_step),
                         .stores = (uint16_t)stores_of(kept, kept_step),
                         .kind = (uint8_t)step->kind,
                         .chain = (uint8_t)step->chain };

    if (step->kind == WEFT_STEP_COPY && are_same(&step->to, weft_step_sources(kept, kept_step)))
        made.loads = made.stores = 0;
    if (weft_step_is_transfer(step)) {
        made.peer = step->peer;
        made.distance = weft_distance(layout, step->peer, step->kind == WEFT_STEP_SEND);
        made.size = (uint8_t)weft_element_size(kept, weft_transfer_place(kept, kept_step));
        made.is_net = layout->host_of[step->peer] != layout->host_of[layout->rank];
    }
    return made;
}

static int in_order(const void *left, const void *right)
{
    const struct step *a = left;
    const struct step *b = right;

    if (a->chain != b->chain)
        return a->chain - b->chain;
    if (a->stage != b->stage)
        return a->stage < b->stage ? -1 : 1;
    if (a->distance != b->distance)
        return a->distance - b->distance;
    return a->number < b->number ? -1 : 1;
}

/* A row of sends with the same data loads it once, and stores it once for all nets' peers. */
static void share_slots(const struct weft_kept_plan *kept, struct step *steps)
{
    const struct weft_kept_step *last[WEFT_PLAN_MAX_CHAINS] = { 0 };

    for (size_t i = 0; i < kept->steps.count; i++) {
        const struct weft_kept_step *each = &kept->steps.items[i];
        const struct weft_kept_step *other = last[each->step.chain];
        if (each->step.kind != WEFT_STEP_SEND)
            continue;
        last[each->step.chain] = each;
        if (!other || other->step.stage != each->step.stage ||
            !are_same(weft_transfer_place(kept, other), weft_transfer_place(kept, each)))
            continue;
        steps[i].loads = 0;
        if (steps[i].is_net && steps[other - kept->steps.items].is_net)
            steps[i].stores = 0;
    }
}

static struct pass pass_of(const struct weft_layout *layout, const struct weft_kept_plan *kept,
                           struct weft_slicing slicing)
{
    struct pass pass = { .steps = calloc(kept->steps.count + 1, sizeof(struct step)),
                         .slice = kept->passes ? kept->slice : MIN(kept->slice, kept->longest),
                         .longest = kept->longest,
                         .chains = (uint32_t)kept->pass.chains,
                         .groups = slicing.blocks / slicing.width,
                         .width = slicing.width,
                         .slices_per_wave = slicing.slices_per_wave };

    need(pass.steps, "an allocation");
    for (size_t i = 0; i < kept->steps.count; i++) {
        pass.steps[i] = step_of(layout, kept, &kept->steps.items[i]);
        pass.steps[i].most_message_bytes = slicing.width * slicing.net_piece_bytes;
        pass.chain_starts[pass.steps[i].chain + 1]++;
    }
    share_slots(kept, pass.steps);
    qsort(pass.steps, kept->steps.count, sizeof(struct step), in_order);
    for (uint32_t chain = 0; chain < pass.chains; chain++)
        pass.chain_starts[chain + 1] += pass.chain_starts[chain];
    return pass;
}

static void become_rank(struct job *job, int rank)
{
    struct weft_layout *layout = &job->simulated.comm.layout;
    int local_rank = 0;

    layout->rank = rank;
    for (int peer = 0; peer < layout->nranks; peer++) {
        bool is_local = layout->host_of[peer] == layout->host_of[rank];
        job->fifos->peers[peer] =
            (struct weft_gpu_peer){ .path = is_local ? WEFT_PATH_PEER : WEFT_PATH_NET,
                                    .local_rank = is_local ? local_rank++ : 0 };
    }
}

/* As for separate processes and buffers that are not registered, all data passes through FIFOs. */
struct plan plan_write(struct job *job, const struct weft_task *task, int rank)
{
    static const struct weft_exposure hidden[2];
    static struct weft_plan_compiler compiler;
    static struct weft_builder builder;
    struct plan plan = { 0 };

    become_rank(job, rank);
    do {
        need_ok(
            weft_compile_plan(&compiler, task, job->fifos, hidden, plan.passes.count, &builder));
        struct pass pass =
            pass_of(&job->simulated.comm.layout, &compiler.pass.kept, compiler.pass.slicing);
        for (int chain = 0; chain < builder.program.nchains; chain++)
            pass.streams[chain] = builder.chains[chain].slices_per_wave == WEFT_ALL_SLICES;
        need(WEFT_RESERVE(plan.passes, 1), "an allocation");
        plan.passes.items[plan.passes.count++] = pass;
    } while (weft_plan_has_next_pass(&compiler.pass.kept));
    return plan;
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->passes.count; i++)
        free(plan->passes.items[i].steps);
    free(plan->passes.items);
}
