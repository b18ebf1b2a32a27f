#include "api/request.h"

#include <math.h>

#include "api/handle.h"
#include "exec/host/progress_thread.h"
#include "exec/host/stream.h"

#define NON_BLOCKING_SECONDS 0.05 /* a call that ends so soon saves its caller the polling */
#define MOST_NESTED_CALLBACKS 16

struct weft_request {
    struct weft_batch batch;
    struct weft_list_node among_deferred;
    weft_callback *callback;
    void *argument;
};

weft_status weft_request_start(struct weft_batch *batch, weft_request **request)
{
    if (weft_batch_must_wait(batch))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "a communicator can have %d calls open; wait for some requests first",
                         WEFT_MOST_OPEN_CALLS);
    for (size_t i = 0; i < batch->queues.count; i++) {
        weft_status status = weft_progress_thread_start(batch->queues.items[i].comm);
        if (status != WEFT_OK)
            return status;
    }
    struct weft_request *made = malloc(sizeof(*made));
    if (!made)
        return weft_fail_memory();
    *made = (struct weft_request){ .batch = *batch };
    memset(batch, 0, sizeof(*batch));
    made->batch.completion.is_request = true;
    weft_batch_issue(&made->batch);
    *request = made;
    return WEFT_OK;
}

static weft_status collect(weft_request **request)
{
    weft_status status = weft_batch_result(&(*request)->batch);

    weft_batch_clear(&(*request)->batch);
    free(*request);
    *request = NULL;
    return status;
}

weft_status weft_request_test(weft_request **request)
{
    if (!request)
        return weft_report_null(__func__, "request");
    if (!*request)
        return WEFT_OK;
    return weft_batch_test(&(*request)->batch) ? collect(request) : WEFT_IN_PROGRESS;
}

static weft_status describe_wait(struct weft_batch *batch, double seconds)
{
    char text[WEFT_MESSAGE_BYTES];

    if (weft_batch_describe_wait(batch, text))
        return weft_fail(WEFT_IN_PROGRESS, 0, "%s", text);
    return weft_fail(WEFT_IN_PROGRESS, 0, "the request has not ended after %g s", seconds);
}

weft_status weft_request_wait_for(weft_request **request, double seconds)
{
    if (!request)
        return weft_report_null("weft_request_wait", "request");
    if (!(seconds >= 0))
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s: cannot wait for %g seconds",
                                     __func__, seconds));
    if (!*request)
        return WEFT_OK;
    return weft_batch_wait(&(*request)->batch, seconds, true)
               ? collect(request)
               : describe_wait(&(*request)->batch, seconds);
}

weft_status weft_request_wait(weft_request **request)
{
    return weft_request_wait_for(request, INFINITY);
}

weft_status weft_request_set_timeout(weft_request *request, double seconds)
{
    if (weft_check_timeout(__func__, seconds) != WEFT_OK)
        return weft_report(WEFT_INVALID_ARGUMENT);
    if (request)
        weft_batch_set_timeout(&request->batch, seconds);
    return WEFT_OK;
}

/* The request goes first, so that the callback may free its communicator. */
static void call_back(weft_request *request)
{
    weft_callback *callback = request->callback;
    void *argument = request->argument;

    callback(argument, collect(&request));
}

/*
 * A callback may start a request that ends at once, and ask for the next callback. So that such a
 * chain can have any length, the deepest ones wait until the outermost has returned.
 */
static void notify(struct weft_completion *completion)
{
    static _Thread_local struct weft_list deferred;
    static _Thread_local int depth;
    weft_request *request = WEFT_CONTAINER(completion, weft_request, batch.completion);

    if (depth == MOST_NESTED_CALLBACKS) {
        weft_list_append(&deferred, &request->among_deferred);
        return;
    }
    depth++;
    call_back(request);
    while (depth == 1 && (request = WEFT_FIRST(&deferred, weft_request, among_deferred))) {
        weft_list_remove(&deferred, &request->among_deferred);
        call_back(request);
    }
    depth--;
}

/* Returns whether the batch had ended, and so is still the caller's. */
static bool give_up(struct weft_batch *batch, void (*call)(struct weft_completion *completion))
{
    batch->completion.notify = call;
    /* The communicators are certain to be there only before the batch is let go. */
    for (size_t i = 0; i < batch->queues.count && !weft_completion_has_ended(&batch->completion);
         i++)
        weft_semaphore_post(&batch->queues.items[i].comm->host->thread.wake);
    return atomic_fetch_sub_explicit(&batch->completion.pending, 1, memory_order_acq_rel) == 1;
}

weft_status weft_request_notify(weft_request **request, weft_callback *callback, void *argument)
{
    if (!request || !callback)
        return weft_report_null(__func__, "request or callback");
    weft_request *given = *request;
    if (!given && weft_request_start(&(struct weft_batch){ 0 }, &given) != WEFT_OK)
        return weft_report(WEFT_SYSTEM_ERROR);
    *request = NULL;
    given->callback = callback;
    given->argument = argument;
    if (give_up(&given->batch, notify))
        notify(&given->batch.completion);
    return WEFT_OK;
}

static void count_as_job(struct weft_batch *batch, int change)
{
    for (size_t i = 0; i < batch->queues.count; i++)
        batch->queues.items[i].comm->handle->jobs += change;
}

static void end_job(struct weft_batch *batch)
{
    count_as_job(batch, -1);
}

/* Not left to the progress thread, where a callback may be waiting for this very job. */
static void end_job_of(struct weft_completion *completion)
{
    end_job(WEFT_CONTAINER(completion, struct weft_batch, completion));
}

/* A failure stays on the communicator, for the application to find. */
static void free_in_background(struct weft_completion *completion)
{
    weft_request *request = WEFT_CONTAINER(completion, weft_request, batch.completion);

    collect(&request);
}

weft_status weft_run_without_blocking(struct weft_batch *batch)
{
    weft_request *request = NULL;
    weft_status status;

    if (batch->streams.count) {
        batch->blocks_caller = false;
        count_as_job(batch, 1);
        if ((status = weft_streams_launch(batch, end_job)) != WEFT_OK)
            end_job(batch);
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    }
    status = weft_request_start(batch, &request);
    if (!request)
        return status;
    if (weft_batch_wait(&request->batch, NON_BLOCKING_SECONDS, true))
        return collect(&request);
    count_as_job(&request->batch, 1);
    request->batch.completion.on_end = end_job_of;
    if (give_up(&request->batch, free_in_background)) {
        end_job(&request->batch);
        collect(&request);
    }
    return WEFT_IN_PROGRESS;
}

weft_status weft_comm_set_wait_hook(weft_comm *comm, weft_wait_hook *hook, void *argument)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm)
        return weft_report_null(__func__, "comm");
    weft_status status = weft_comm_check_usable(comm);
    if (status != WEFT_OK)
        return weft_report(status);
    if (!comm->layout.host_memory)
        return weft_report(weft_fail(WEFT_INVALID_USAGE, 0,
                                     "%s: calls on a GPU do not wait; poll the stream instead",
                                     __func__));
    comm->host->hook = hook;
    comm->host->hook_argument = argument;
    return WEFT_OK;
}
