#include "api/group.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "api/request.h"
#include "comm/names.h"
#include "exec_gpu/enqueue.h"
#include "exec_host/stream.h"

struct group {
    struct weft_batch on_host, on_gpus;
    struct weft_async_job *jobs, *last_job;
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

weft_status weft_refuse_call(weft_status status, const char *text)
{
    return weft_refuse(weft_fail(status, 0, "%s", text ? text : ""));
}

static bool may_block(const struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->queues.count; i++)
        if (!batch->queues.items[i].comm->handle->config.blocking)
            return false;
    return true;
}

static weft_status launch_on_host(struct weft_batch *batch)
{
    if (batch->blocks_caller && !may_block(batch))
        return weft_run_without_blocking(batch);
    if (batch->streams.count)
        return weft_streams_launch(batch, NULL);
    weft_batch_issue(batch);
    weft_batch_wait(batch, INFINITY, true);
    return weft_batch_result(batch);
}

static weft_status choose(struct weft_task *task, bool grouped)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_call *call = &task->call;

    if (task->choice || task->is_tagged ||
        (call->count == 0 && !weft_collective_is_uneven(call->collective) &&
         call->collective != WEFT_BARRIER && call->collective != WEFT_SEND_RECV))
        return WEFT_OK;
    task->choice = weft_table_find(&comm->table, call, comm->layout.nranks, grouped);
    if (task->choice)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "no selected component offers %s of %" PRIu64 " bytes of %s%s%s%s; widen "
                     "coll.select or the components' limits",
                     weft_collective_name(call->collective),
                     weft_call_bytes(call, comm->layout.nranks), weft_type_name(call->type),
                     call->op > WEFT_PRE_MUL_SUM ? " with " : "",
                     call->op > WEFT_PRE_MUL_SUM ? weft_op_name(call->op) : "",
                     grouped ? " inside a group" : "");
}

static weft_status launch_alone(const struct weft_task *task)
{
    struct weft_batch batch = { 0 };

    weft_status status = weft_batch_add(&batch, task);
    if (status == WEFT_OK)
        status = weft_batch_check(&batch);
    if (status == WEFT_OK)
        status =
            task->comm->layout.host_memory ? launch_on_host(&batch) : weft_enqueue_batch(&batch);
    weft_batch_clear(&batch);
    return status;
}

weft_status weft_submit_task(struct weft_task *task)
{
    bool on_host = task->comm->layout.host_memory;
    bool grouped = depth > 0;

    weft_status status = choose(task, grouped);
    if (status == WEFT_OK && grouped)
        status = weft_batch_add(on_host ? &group.on_host : &group.on_gpus, task);
    else if (status == WEFT_OK && on_host && !task->stream && task->comm->handle->config.blocking)
        status = weft_run_alone(task);
    else if (status == WEFT_OK && !on_host && weft_task_is_one_kernel(task))
        status = weft_enqueue_alone(task);
    else if (status == WEFT_OK)
        status = launch_alone(task);
    return status == WEFT_OK || status == WEFT_IN_PROGRESS ? status : weft_refuse(status);
}

weft_status weft_submit_job(struct weft_async_job *job)
{
    weft_async_job_begin(job);
    if (!depth)
        return weft_report(weft_async_jobs_run(job));
    *(group.jobs ? &group.last_job->next : &group.jobs) = job;
    group.last_job = job;
    return WEFT_OK;
}

void weft_group_forget(const struct weft_comm *comm)
{
    struct weft_async_job *job = group.jobs;

    while (job && job->comm != comm && job->made != comm)
        job = job->next;
    if (!job)
        return;
    weft_refuse(weft_fail(
        WEFT_INVALID_USAGE, 0,
        "a communicator was ended inside the group that works on it; end the group first"));
    /* The application still owns the handles that it was given. */
    for (job = group.jobs; job; job = job->next)
        if (job->made == comm)
            weft_comm_hold(job->made);
    weft_async_jobs_drop(group.jobs);
    group.jobs = NULL;
}

weft_status weft_group_start(void)
{
    depth++;
    return WEFT_OK;
}

static weft_status launch_group(void)
{
    struct weft_async_job *jobs = group.jobs;

    if (jobs && (group.on_host.tasks.count || group.on_gpus.tasks.count))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "a group cannot both create communicators and move data; use two");
    group.jobs = NULL;
    if (jobs)
        return weft_async_jobs_run(jobs);
    weft_status status = weft_batch_check(&group.on_host);
    if (status == WEFT_OK)
        status = weft_batch_check(&group.on_gpus);
    if (status == WEFT_OK && group.on_gpus.tasks.count)
        status = weft_enqueue_batch(&group.on_gpus);
    if (status != WEFT_OK)
        return status;

    /* A wait hook may open a group of its own. */
    struct weft_batch on_host = group.on_host;
    memset(&group.on_host, 0, sizeof(group.on_host));
    weft_batch_clear(&group.on_gpus);
    status = launch_on_host(&on_host);
    weft_batch_clear(&on_host);
    return status;
}

static weft_status submit_group(weft_request **request)
{
    if (group.jobs || group.on_gpus.tasks.count || group.on_host.streams.count)
        return weft_fail(
            WEFT_INVALID_USAGE, 0,
            "weft_group_submit: a request holds only calls that move data on the host, "
            "with a NULL stream; end other groups with weft_group_end");
    weft_status status = weft_batch_check(&group.on_host);
    return status == WEFT_OK ? weft_request_start(&group.on_host, request) : status;
}

/* Communicators run side by side, and the calls of each in turn. */
static double predicted_seconds(const struct weft_batch *batch)
{
    uint64_t longest = 0;

    for (size_t i = 0; i < batch->queues.count; i++) {
        const struct weft_comm *comm = batch->queues.items[i].comm;
        uint64_t ns = 0;
        for (const struct weft_task *task = batch->tasks.items;
             task < batch->tasks.items + batch->tasks.count; task++)
            if (task->comm == comm && task->choice)
                ns += weft_offer_ns(&task->choice->offer,
                                    weft_call_bytes(&task->call, comm->layout.nranks));
        longest = ns > longest ? ns : longest;
    }
    return (double)longest * 1e-9;
}

static weft_status end_group(double *estimate, weft_request **request)
{
    weft_status status = WEFT_OK;

    if (!depth)
        return weft_report(
            weft_fail(WEFT_INVALID_USAGE, 0, "weft_group_end: this thread has no group open"));
    if (--depth)
        return WEFT_OK;
    if (group.status != WEFT_OK)
        status = weft_error_adopt(group.status, group.error);
    else if (estimate)
        *estimate = predicted_seconds(&group.on_host) + predicted_seconds(&group.on_gpus);
    else if (request)
        status = submit_group(request);
    else
        status = launch_group();
    weft_async_jobs_drop(group.jobs);
    group.jobs = NULL;
    weft_batch_clear(&group.on_host);
    weft_batch_clear(&group.on_gpus);
    group.status = WEFT_OK;
    return weft_report(status);
}

weft_status weft_group_end(void)
{
    return end_group(NULL, NULL);
}

weft_status weft_group_submit(weft_request **request)
{
    if (request)
        *request = NULL;
    if (!request || depth > 1)
        weft_refuse(weft_fail(WEFT_INVALID_USAGE, 0, "weft_group_submit: %s",
                              request ? "only the outermost group can become a request"
                                      : "request is NULL"));
    weft_status status = end_group(NULL, request);
    return depth ? WEFT_INVALID_USAGE : status;
}

weft_status weft_group_estimate(double *seconds)
{
    if (!seconds)
        return weft_report_null(__func__, "seconds");
    *seconds = 0;
    return end_group(seconds, NULL);
}
