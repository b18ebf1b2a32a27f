#include "engine/group.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/system.h"
#include "comm/names.h"
#include "engine/stream.h"

/* Creation blocks, so each one of a group gets a thread. Its strings are copies. */
struct creator {
    struct weft_init init;
    pthread_t thread;
    bool has_thread;
    weft_status status;
    char error[WEFT_MESSAGE_BYTES];
};

struct group {
    struct weft_batch batch;
    WEFT_ARRAY(struct creator) creators;
    weft_status status;
    char error[WEFT_MESSAGE_BYTES];
};

static _Thread_local size_t depth;
static _Thread_local struct group group;

weft_status weft_refuse(weft_status status)
{
    if (depth && status != WEFT_OK && group.status == WEFT_OK) {
        group.status = status;
        snprintf(group.error, sizeof(group.error), "%s", weft_error_text());
    }
    return weft_report(status);
}

static weft_status launch(struct weft_batch *batch)
{
    weft_status status = weft_batch_check(batch);
    if (status != WEFT_OK)
        return status;
    if (batch->streams.count)
        return weft_streams_launch(batch);
    weft_batch_issue(batch);
    return weft_batch_run(batch);
}

static weft_status choose(struct weft_task *task, bool grouped)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_call *call = &task->call;

    if (task->kind != WEFT_TASK_COLLECTIVE ||
        (call->count == 0 && call->collective != WEFT_ALL_TO_ALLV &&
         call->collective != WEFT_BARRIER))
        return WEFT_OK;
    task->choice = weft_table_find(&comm->table, call, comm->layout.nranks, grouped);
    if (task->choice)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "no selected component offers %s of %" PRIu64 " bytes of %s%s; widen "
                     "coll.select or the components' limits",
                     weft_collective_name(call->collective),
                     weft_call_bytes(call, comm->layout.nranks), weft_type_name(call->type),
                     grouped ? " inside a group" : "");
}

weft_status weft_submit_task(struct weft_task *task, weft_stream stream)
{
    bool grouped = depth > 0;
    weft_status status = weft_trouble_status(&task->comm->health.failure) == WEFT_OK
                             ? choose(task, grouped)
                             : weft_comm_raise(task->comm);

    if (status == WEFT_OK && grouped) {
        status = weft_batch_add(&group.batch, task, stream);
    } else if (status == WEFT_OK && !stream) {
        status = weft_run_alone(task);
    } else if (status == WEFT_OK) {
        struct weft_batch batch = { 0 };
        status = weft_batch_add(&batch, task, stream);
        if (status == WEFT_OK)
            status = launch(&batch);
        weft_batch_clear(&batch);
    }
    return status == WEFT_OK ? WEFT_OK : weft_refuse(status);
}

static weft_status create(const struct weft_init *init)
{
    return weft_report(
        weft_engine_create(init->nranks, &init->id, init->rank, &init->config, init->comm));
}

static bool copy_text(const char **text)
{
    bool given = *text != NULL;
    *text = given ? strdup(*text) : NULL;
    return *text || !given;
}

weft_status weft_submit_init(const struct weft_init *init)
{
    if (!depth)
        return create(init);
    if (!WEFT_RESERVE(group.creators, 1))
        return weft_refuse(weft_fail_memory());

    struct creator *creator = &group.creators.items[group.creators.count++];
    *creator = (struct creator){ .init = *init };
    bool has_name = copy_text(&creator->init.config.name);
    bool has_settings = copy_text(&creator->init.config.settings);
    return has_name && has_settings ? WEFT_OK : weft_refuse(weft_fail_memory());
}

static void note_result(struct creator *creator, weft_status status)
{
    creator->status = weft_report(status);
    snprintf(creator->error, sizeof(creator->error), "%s", weft_error_text());
}

static void *run_creator(void *argument)
{
    struct creator *creator = argument;
    note_result(creator, create(&creator->init));
    return NULL;
}

static weft_status create_all(struct creator *creators, size_t count)
{
    weft_status status = WEFT_OK;

    for (struct creator *each = creators; each < creators + count; each++) {
        weft_status started = weft_thread_start(&each->thread, "weft-create", run_creator, each);
        each->has_thread = started == WEFT_OK;
        if (!each->has_thread)
            note_result(each, started);
    }
    for (struct creator *each = creators; each < creators + count; each++) {
        if (each->has_thread)
            pthread_join(each->thread, NULL);
        /* A remote error is most often the echo of another rank's, which says more. */
        if (each->status != WEFT_OK && (status == WEFT_OK || status == WEFT_REMOTE_ERROR))
            status = weft_error_adopt(each->status, each->error);
    }
    return status;
}

weft_status weft_group_start(void)
{
    depth++;
    return WEFT_OK;
}

weft_status weft_group_end(void)
{
    weft_status status;

    if (!depth)
        return weft_report(
            weft_fail(WEFT_INVALID_USAGE, 0, "weft_group_end: this thread has no group open"));
    if (--depth)
        return WEFT_OK;

    if (group.status != WEFT_OK)
        status = weft_error_adopt(group.status, group.error);
    else if (group.creators.count && group.batch.tasks.count)
        status = weft_fail(WEFT_INVALID_USAGE, 0,
                           "a group cannot both create communicators and move data; use two");
    else if (group.creators.count)
        status = create_all(group.creators.items, group.creators.count);
    else
        status = launch(&group.batch);

    for (size_t i = 0; i < group.creators.count; i++) {
        free((char *)group.creators.items[i].init.config.name);
        free((char *)group.creators.items[i].init.config.settings);
    }
    free(group.creators.items);
    memset(&group.creators, 0, sizeof(group.creators));
    weft_batch_clear(&group.batch);
    group.status = WEFT_OK;
    return weft_report(status);
}
