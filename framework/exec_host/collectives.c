#include "exec_host/collectives.h"

#include "diagnosis/sign.h"
#include "diagnosis/stall.h"

static weft_status start(struct weft_collectives *self, struct weft_task *task)
{
    struct weft_comm *comm = task->comm;
    const struct weft_choice *choice = task->choice;

    if (self->proposal && self->proposal->label) {
        task->call.proposal = self->proposal;
        self->proposal->withdraws = false;
        self->proposal->outcome = WEFT_AGREED;
    }
    weft_task_sign(task);
    if (!choice)
        return WEFT_OK;
    if (task->call.scalar_at)
        memcpy(&task->call.scalar, task->call.scalar_at, weft_type_size(task->call.type));
    self->running = task;
    self->since = weft_task_note_start(task);
    if (choice->module->ops.coll.plan)
        return weft_plan_runner_start(&self->plans, comm, choice, &task->call);
    choice->module->ops.coll.start(choice->module->context, choice->offer.algorithm, &task->call);
    return WEFT_OK;
}

static weft_status advance(struct weft_collectives *self, struct weft_progress *progress)
{
    const struct weft_module *module = self->running->choice->module;

    if (!module->ops.coll.plan)
        return module->ops.coll.progress(module->context, progress);
    weft_task_use_regions(self->running);
    return weft_plan_runner_progress(&self->plans, progress);
}

static void finish(struct weft_collectives *self, struct weft_task *task)
{
    weft_task_note_end(task, self->running ? self->since : 0);
    self->running = NULL;
    weft_task_end(weft_task_pop(&self->queue), WEFT_OK);
}

weft_status weft_collectives_progress(struct weft_collectives *self, bool *moved)
{
    for (struct weft_task *task; (task = self->queue.first) && !weft_task_is_held(task);) {
        struct weft_progress progress = { .peer = -1 };
        weft_status status = WEFT_OK;

        if (!self->running) {
            *moved = true;
            status = start(self, task);
        }
        if (status == WEFT_OK && self->running)
            status = advance(self, &progress);
        *moved |= progress.moved || status == WEFT_OK;
        self->peer = progress.peer;
        if (status == WEFT_IN_PROGRESS)
            break;
        if (status != WEFT_OK)
            return weft_watch_explain(task, status, &progress);
        finish(self, task);
    }
    return WEFT_OK;
}
