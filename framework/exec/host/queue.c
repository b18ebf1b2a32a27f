#include "exec/host/queue.h"

#include "diagnosis/sign.h"
#include "exec/host/executor.h"
#include "select/table.h"

static void prepare_collective(struct weft_call_queue *queue, struct weft_task *task)
{
    struct weft_proposal *proposal = task->comm->host->proposal;

    if (proposal && proposal->label) {
        task->call.proposal = proposal;
        proposal->withdraws = false;
        proposal->outcome = WEFT_AGREED;
    }
    weft_task_sign(task);
    if (!task->choice)
        return;
    if (task->call.scalar_at)
        memcpy(&task->call.scalar, task->call.scalar_at, weft_type_size(task->call.type));
    queue->timed_since = weft_task_note_start(task);
}

static bool is_followed_alike(const struct weft_open_call *call)
{
    const struct weft_list_node *node = call->in_queue.next;
    const struct weft_open_call *next =
        node ? WEFT_CONTAINER(node, struct weft_open_call, in_queue) : NULL;

    return next && next->completion == call->completion && next->task->choice == call->task->choice;
}

static weft_status start(struct weft_call_queue *queue, struct weft_open_call *call)
{
    struct weft_task *task = call->task;
    const struct weft_choice *choice = task->choice;

    queue->timed_since = 0;
    if (weft_call_is_collective(&task->call))
        prepare_collective(queue, task);
    else if (task->comm->timeline && !weft_call_is_p2p(&task->call))
        queue->timed_since = weft_now();
    if (!choice)
        return WEFT_OK;
    if (choice->offer.op_class == WEFT_CLASS_PUT)
        task->call.one_sided.is_followed = is_followed_alike(call);
    queue->is_running = true;
    call->is_queued = false;
    call->motion = &queue->motion;
    if (choice->module->ops.coll.plan)
        return weft_plan_runner_start(&task->comm->host->plans, task, call->regions);
    choice->module->ops.coll.start(choice->module->context, choice->offer.algorithm, &task->call);
    return WEFT_OK;
}

static weft_status advance(const struct weft_task *task, struct weft_progress *progress)
{
    const struct weft_module *module = task->choice->module;

    if (module->ops.coll.plan)
        return weft_plan_runner_progress(&task->comm->host->plans, progress);
    return module->ops.coll.progress(module->context, &task->call, progress);
}

static void finish(struct weft_call_queue *queue, struct weft_open_call *call)
{
    if (!weft_call_is_p2p(&call->task->call))
        weft_task_note_end(call->task, queue->timed_since);
    queue->is_running = false;
    weft_list_remove(&queue->calls, &call->in_queue);
    weft_call_end(call, false);
}

weft_status weft_queue_progress(struct weft_call_queue *queue, double now, bool *moved)
{
    struct weft_open_call *call;

    while ((call = WEFT_FIRST_CALL(&queue->calls)) && !weft_call_is_held(call)) {
        const struct weft_call *arguments = &call->task->call;
        struct weft_progress progress = { .peer = weft_call_is_collective(arguments)
                                                      ? -1
                                                      : arguments->peer };
        bool starts = !queue->is_running;

        weft_status status = starts ? start(queue, call) : WEFT_OK;
        if (status == WEFT_OK && queue->is_running)
            status = advance(call->task, &progress);
        if (starts || progress.moved || status == WEFT_OK) {
            queue->motion.moved_at = now;
            *moved = true;
        }
        if (status == WEFT_IN_PROGRESS) {
            queue->motion.peer = progress.peer;
            queue->motion.awaited = progress.awaited;
            break;
        }
        if (status != WEFT_OK)
            return weft_explain_failure(call->task, status, &progress);
        finish(queue, call);
    }
    return WEFT_OK;
}

void weft_queue_cancel(struct weft_call_queue *queue)
{
    const struct weft_open_call *first = WEFT_FIRST_CALL(&queue->calls);

    if (first && queue->is_running) {
        const struct weft_task *task = first->task;
        const struct weft_module *module = task->choice->module;
        if (module->ops.coll.plan)
            weft_plan_runner_cancel(&task->comm->host->plans);
        else if (module->ops.coll.cancel)
            module->ops.coll.cancel(module->context, &task->call);
    }
    *queue = (struct weft_call_queue){ 0 };
}
