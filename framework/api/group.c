#include "api/group.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "api/mixed_group.h"
#include "api/request.h"
#include "select/table.h"

struct group {
    struct weft_batch on_host, on_gpus;
    struct weft_async_job *jobs, *last_job;
    weft_status status;
    char error[WEFT_MESSAGE_BYTES];
};

static _Thread_local size_t depth;
static _Thread_local struct group group;

bool weft_group_is_open(void)
{
    return depth > 0;
}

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

/* False if the communicator has other jobs than this thread's group holds, or is still being made.
 */
static bool foresee(const struct weft_comm *comm, bool *is_suspended)
{
    int jobs = comm->handle->jobs;

    *is_suspended = false;
    for (const struct weft_async_job *job = group.jobs; job; job = job->next)
        jobs -= job->comm == comm;
    if (jobs)
        return false;
    *is_suspended = comm->handle->is_suspended;
    for (const struct weft_async_job *job = group.jobs; job; job = job->next)
        if (job->comm == comm && job->leaves != WEFT_LEAVES_AS_IS)
            *is_suspended = job->leaves == WEFT_LEAVES_SUSPENDED;
    return true;
}

weft_status weft_comm_check_ready(struct weft_comm *comm)
{
    bool is_suspended;

    if (depth && group.jobs && weft_comm_check_live(comm) == WEFT_OK &&
        foresee(comm, &is_suspended))
        return weft_comm_check_state(comm, is_suspended);
    return weft_comm_check_usable(comm);
}

bool weft_comm_will_be_suspended(const struct weft_comm *comm)
{
    bool is_suspended;

    return foresee(comm, &is_suspended) && is_suspended && !weft_comm_has_failed(comm);
}

static bool is_user_op(weft_red_op op)
{
    return (unsigned)op >= WEFT_NUM_OPS && ((unsigned)op >= 32 || !(WEFT_BIT_OPS >> op & 1));
}

static weft_status check_arguments(struct weft_task *task)
{
    const struct weft_call *call = &task->call;

    if (!task->comm)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "the communicator is NULL");
    if (!weft_type_size(call->type))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "type %d does not exist", (int)call->type);
    if (weft_call_is_collective(call) && is_user_op(call->op) && weft_resolve_op(task) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    return weft_op_classes[call->op_class].check(call, &task->comm->layout);
}

weft_status weft_check_task(struct weft_task *task)
{
    weft_status status = task->comm ? weft_comm_check_ready(task->comm) : WEFT_OK;

    if (status != WEFT_OK || (status = check_arguments(task)) == WEFT_OK)
        return status;
    return weft_while(status, "weft_%s%s", weft_call_name(&task->call),
                      weft_call_is_tagged(&task->call) ? "_tagged" : "");
}

static bool may_block(const struct weft_batch *batch)
{
    for (size_t i = 0; i < batch->queues.count; i++)
        if (!batch->queues.items[i].comm->handle->config.blocking)
            return false;
    return true;
}

static weft_status launch_blocking(struct weft_batch *batch)
{
    return batch->tasks.count ? batch->tasks.items->comm->executor->launch(batch) : WEFT_OK;
}

static weft_status launch(struct weft_batch *batch)
{
    return batch->blocks_caller && !may_block(batch) ? weft_run_without_blocking(batch)
                                                     : launch_blocking(batch);
}

static bool moves_nothing(const struct weft_call *call)
{
    return weft_call_is_collective(call) && !call->count && !weft_call_is_uneven(call) &&
           call->collective != WEFT_BARRIER;
}

static weft_status choose(struct weft_task *task, bool grouped)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_call *call = &task->call;
    bool has_rare_op = weft_call_is_collective(call) && call->op > WEFT_PRE_MUL_SUM;

    if (task->choice || weft_call_is_tagged(call) || moves_nothing(call))
        return WEFT_OK;
    struct weft_query query = { .call = call,
                                .bytes = weft_call_bytes(call, comm->layout.nranks),
                                .grouped = grouped };
    task->choice = weft_table_find(comm->table, &query);
    if (task->choice)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "no selected component offers %s of %" PRIu64 " bytes of %s%s%s%s; widen "
                     "coll.select or the components' limits",
                     weft_call_name(call), query.bytes, weft_type_name(call->type),
                     has_rare_op ? " with " : "", has_rare_op ? weft_op_name(call->op) : "",
                     grouped ? " inside a group" : "");
}

weft_status weft_submit_task(struct weft_task *task)
{
    bool on_host = task->comm->layout.host_memory;
    bool grouped = depth > 0;

    weft_status status = choose(task, grouped);
    if (status == WEFT_OK && grouped)
        status = weft_batch_add(on_host ? &group.on_host : &group.on_gpus, task);
    else if (status == WEFT_OK && on_host && !task->comm->handle->config.blocking)
        status = weft_launch_as_batch(task, launch);
    else if (status == WEFT_OK)
        status = task->comm->executor->run(task);
    return status == WEFT_OK || status == WEFT_IN_PROGRESS ? status : weft_refuse(status);
}

weft_status weft_submit_job(const struct weft_async_job *wanted, const weft_config *config)
{
    struct weft_async_job *job = weft_async_job_new(wanted, config);

    if (!job)
        return weft_refuse(weft_fail_memory());
    if (!depth)
        return weft_report(weft_async_jobs_run(job));
    job->calls_before[false] = group.on_gpus.tasks.count;
    job->calls_before[true] = group.on_host.tasks.count;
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

weft_status weft_group_set_timeout(double seconds)
{
    if (!depth)
        return weft_report(
            weft_fail(WEFT_INVALID_USAGE, 0, "%s: this thread has no group open", __func__));
    if (weft_check_timeout(__func__, seconds) != WEFT_OK)
        return weft_refuse(WEFT_INVALID_ARGUMENT);
    group.on_host.completion.has_timeout = true;
    group.on_host.completion.timeout = seconds;
    return WEFT_OK;
}

static weft_status check_group(const struct group *ended)
{
    bool moves_data = ended->on_host.tasks.count || ended->on_gpus.tasks.count;

    for (const struct weft_async_job *job = ended->jobs; job && moves_data; job = job->next)
        if (job->made || !job->comm)
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "a group cannot both create communicators and move data; use two");
    if (ended->on_host.completion.has_timeout && (ended->jobs || ended->on_gpus.tasks.count))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "weft_group_set_timeout is only for calls that move data on the host; "
                         "bound others with weft_comm_set_timeout");
    weft_status status = weft_batch_check(&ended->on_host);
    return status == WEFT_OK ? weft_batch_check(&ended->on_gpus) : status;
}

static weft_status launch_group(void)
{
    weft_status status = check_group(&group);
    if (status != WEFT_OK)
        return status;

    /* A wait hook may open a group of its own. */
    struct weft_async_job *jobs = group.jobs;
    struct weft_batch on_host = group.on_host;
    struct weft_batch on_gpus = group.on_gpus;
    group.jobs = NULL;
    group.on_host = group.on_gpus = (struct weft_batch){ 0 };

    if (jobs && (on_host.tasks.count || on_gpus.tasks.count))
        status = weft_run_mixed_group(jobs, &on_host, &on_gpus, launch_blocking);
    else if (jobs)
        status = weft_async_jobs_run(jobs);
    else if (on_gpus.tasks.count)
        status = launch(&on_gpus);
    weft_batch_clear(&on_gpus);
    if (!jobs && status == WEFT_OK)
        status = launch(&on_host);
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
