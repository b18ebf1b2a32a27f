#include "exec/gpu/launch.h"

#include "base/clock.h"
#include "diagnosis/timeline.h"
#include "exec/gpu/compile/bundle.h"
#include "exec/gpu/executor.h"
#include "transfer/channel.h"

/* All but the program and its code, which is long and needs no clearing. */
static void prepare(const struct weft_task *task, struct weft_program_launch *launch)
{
    const struct weft_gpu_executor *gpu = task->comm->gpu;
    const struct weft_call *call = &task->call;

    memset(launch, 0, offsetof(struct weft_program_launch, code));
    launch->fifos = gpu->fifos->table;
    launch->failed = gpu->fifos->failed;
    launch->scratch = gpu->fifos->scratch;
    launch->reports = gpu->reports[weft_traffic_of(task)];
    launch->is_collective = weft_call_is_collective(call);
    launch->send = call->send;
    launch->recv = call->recv;
    launch->signature = call->signature;
    launch->sequence = call->sequence;
    launch->scalar = call->scalar;
    launch->scalar_at = call->scalar_at;
    launch->nranks = (uint32_t)task->comm->layout.nranks;
    launch->type = (uint8_t)call->type;
    launch->op = (uint8_t)call->op;
}

static weft_status run(const struct weft_comm *comm, struct weft_program_launch *launch, int blocks,
                       weft_stream stream)
{
    return launch->program.bytes
               ? comm->accel.gpu->run_program(comm->accel.context, launch, blocks, stream)
               : WEFT_OK;
}

static weft_status run_pass(const struct weft_task *task, struct weft_kept_program *program,
                            weft_stream stream, struct weft_graph *graph)
{
    struct weft_gpu_executor *gpu = task->comm->gpu;
    struct weft_program_launch launch;

    weft_status status = weft_connect_program(gpu->thread.connector, task, program);
    if (status != WEFT_OK)
        return status;
    prepare(task, &launch);
    launch.program = program->program;
    launch.pinned_code = program->pinned_code;
    launch.shares_polls = program->blocks > 1;
    if (!program->number)
        program->number = ++gpu->programs;
    launch.program_number = program->number;
    if (program->pinned_code)
        launch.room = weft_room_for(gpu->fifos, weft_traffic_of(task), program->number,
                                    program->program.bytes);
    memcpy(launch.code, program->code, WEFT_LAUNCH_CODE_BYTES(&launch));
    struct weft_program_chain *chains = (struct weft_program_chain *)launch.code;
    for (uint32_t i = 0; launch.is_collective && launch.program.bytes && i < launch.program.nchains;
         i++)
        if (!chains[i].wraps_by) /* else it is a bundle's */
            weft_rotate_fifos(gpu->fifos, &task->call, i * launch.program.chain_blocks, &chains[i]);
    if (program->pinned_code || program->net_count)
        status = weft_jobs_add(&gpu->jobs, task, program, graph, &launch);
    if (status == WEFT_OK)
        status = run(task->comm, &launch, program->blocks, stream);
    return status;
}

/* Each pass is a kernel, which sees all that the last has written. */
static weft_status run_passes(const struct weft_task *task, struct weft_kept_program *program,
                              weft_stream stream, struct weft_graph *graph)
{
    weft_status status = WEFT_OK;

    for (struct weft_kept_program *each = program; each && status == WEFT_OK;
         each = each->next_pass)
        status = run_pass(task, each, stream, graph);
    return status;
}

static weft_status run_built(const struct weft_task *task, weft_stream stream,
                             struct weft_graph *graph)
{
    struct weft_gpu_executor *gpu = task->comm->gpu;
    struct weft_kept_program *program;
    struct weft_program_launch launch;

    if (gpu->builder.net.count || gpu->builder.program.bytes > WEFT_PROGRAM_INLINE_BYTES) {
        weft_status status = weft_program_keep(&gpu->builder, &gpu->pool, &program);
        if (status != WEFT_OK)
            return status;
        status = run_pass(task, program, stream, graph);
        weft_program_release(program);
        return status;
    }
    prepare(task, &launch);
    launch.program = gpu->builder.program;
    weft_builder_write(&gpu->builder, launch.code);
    return run(task->comm, &launch, gpu->builder.blocks, stream);
}

/* Releases its programs, also after a failure that came before it, and leaves it empty. */
static weft_status run_bundle(struct weft_bundle *bundle, weft_status status, weft_stream stream,
                              struct weft_graph *graph)
{
    const struct weft_task *first = bundle->calls->task;
    struct weft_gpu_executor *gpu = first->comm->gpu;

    if (status == WEFT_OK && bundle->count > 1)
        status = weft_bundle_build(bundle, gpu->fifos, &gpu->builder);
    if (status == WEFT_OK)
        status = bundle->count > 1 ? run_built(first, stream, graph)
                                   : run_passes(first, bundle->calls->program, stream, graph);
    for (size_t i = 0; i < bundle->count; i++)
        weft_program_release(bundle->calls[i].program);
    *bundle = (struct weft_bundle){ 0 };
    return status;
}

static weft_status launch_plans(struct weft_task *const *tasks, size_t count, weft_stream stream,
                                struct weft_graph *graph)
{
    struct weft_gpu_executor *gpu = tasks[0]->comm->gpu;
    struct weft_bundle bundle = { 0 };
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < count && status == WEFT_OK; i++) {
        struct weft_kept_program *program;
        status = weft_program_for(&gpu->cache, tasks[i], gpu->fifos, &gpu->builder, &gpu->pool,
                                  &program);
        if (status != WEFT_OK)
            break;
        while (!weft_bundle_add(&bundle, gpu->fifos, tasks[i], program))
            status = run_bundle(&bundle, status, stream, graph);
    }
    return bundle.count ? run_bundle(&bundle, status, stream, graph) : status;
}

static weft_status enqueue_in_component(struct weft_task *const *tasks, size_t count,
                                        weft_stream stream)
{
    const struct weft_module *module = tasks[0]->choice->module;
    const struct weft_call *calls[WEFT_MAX_MERGED_CALLS];

    for (size_t i = 0; i < count; i++) {
        tasks[i]->call.algorithm = tasks[i]->choice->offer.algorithm;
        calls[i] = &tasks[i]->call;
    }
    weft_status status =
        module->ops.coll.enqueue(module->context, tasks[0]->call.algorithm, calls, count, stream);
    if (weft_uses_channels(tasks[0]->comm))
        weft_wakeup_signal(&tasks[0]->comm->gpu->jobs.wakeup, 0);
    return status;
}

weft_status weft_launch_calls(struct weft_task *const *tasks, size_t count, weft_stream stream,
                              struct weft_graph *graph)
{
    struct weft_timeline *timeline = tasks[0]->comm->timeline;
    double since = timeline ? weft_now() : 0;

    weft_status status = weft_task_is_plan(tasks[0]) ? launch_plans(tasks, count, stream, graph)
                                                     : enqueue_in_component(tasks, count, stream);
    for (size_t i = 0; timeline && i < count; i++)
        weft_timeline_add(timeline, tasks[i], since, true);
    return status;
}

static weft_status launch_as_program(struct weft_comm *comm, const struct weft_task *tasks,
                                     size_t count, weft_stream stream, struct weft_graph *graph)
{
    struct weft_gpu_executor *gpu = comm->gpu;
    struct weft_task all = { .comm = comm, .call.op_class = WEFT_CLASS_SEND };
    double since = comm->timeline ? weft_now() : 0;

    weft_status status = weft_compile_p2p(&gpu->p2p, comm, gpu->fifos, tasks, count, &gpu->builder);
    if (status == WEFT_OK)
        status = run_built(&all, stream, graph);
    if (comm->timeline)
        weft_timeline_add(comm->timeline, &all, since, true);
    return status;
}

static bool is_with_a_peer(const struct weft_task *task, const struct weft_comm *comm)
{
    return task->comm == comm && weft_call_is_p2p(&task->call) &&
           task->call.peer != comm->layout.rank;
}

/* The core still copies those of the rank to itself, which wait for nobody. */
static weft_status launch_in_component(struct weft_comm *comm, const struct weft_choice *choice,
                                       const struct weft_task *tasks, size_t count,
                                       weft_stream stream, struct weft_graph *graph)
{
    WEFT_ARRAY(const struct weft_call *) calls = { 0 };
    WEFT_ARRAY(struct weft_task) to_self = { 0 };
    weft_status status = WEFT_OK;

    for (const struct weft_task *task = tasks; task < tasks + count && status == WEFT_OK; task++) {
        if (task->comm != comm || !weft_call_is_p2p(&task->call))
            continue;
        if (is_with_a_peer(task, comm) && WEFT_RESERVE(calls, 1))
            calls.items[calls.count++] = &task->call;
        else if (!is_with_a_peer(task, comm) && WEFT_RESERVE(to_self, 1))
            to_self.items[to_self.count++] = *task;
        else
            status = weft_fail_memory();
    }
    if (status == WEFT_OK && to_self.count)
        status = launch_as_program(comm, to_self.items, to_self.count, stream, graph);
    if (status == WEFT_OK)
        status = choice->module->ops.coll.enqueue(choice->module->context, choice->offer.algorithm,
                                                  calls.items, calls.count, stream);
    free((void *)calls.items);
    free(to_self.items);
    return status;
}

/* On a GPU, all of a communicator's sends and receives have the same choice. */
weft_status weft_launch_p2p(struct weft_comm *comm, const struct weft_task *tasks, size_t count,
                            weft_stream stream, struct weft_graph *graph)
{
    const struct weft_task *task = tasks;

    while (task < tasks + count && !is_with_a_peer(task, comm))
        task++;
    if (task < tasks + count && !weft_choice_is_core(task->choice))
        return launch_in_component(comm, task->choice, tasks, count, stream, graph);
    return launch_as_program(comm, tasks, count, stream, graph);
}
