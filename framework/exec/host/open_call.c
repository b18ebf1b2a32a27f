#include "exec/host/open_call.h"

#include "base/clock.h"
#include "diagnosis/failure.h"
#include "diagnosis/timeline.h"
#include "exec/host/executor.h"

/* The buffers stay allocated until the call ends, so one region per link serves all of it. */
static void register_buffers(struct weft_open_call *call)
{
    const struct weft_call *arguments = &call->task->call;
    const struct weft_layout *layout = &call->task->comm->layout;

    for (int i = 0; i < weft_call_spans(arguments, layout); i++) {
        struct weft_span input = weft_call_span(arguments, layout, true, i);
        struct weft_span output = weft_call_span(arguments, layout, false, i);
        if (input.data != output.data || input.bytes > output.bytes)
            weft_regions_add(&call->regions, input.data, input.bytes);
        weft_regions_add(&call->regions, output.data, output.bytes);
    }
}

/* Only the holder of the lock writes the counts. */
static void add_to(_Atomic size_t *count, int change)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + (size_t)change,
                          memory_order_release);
}

/* Sends and receives overlap, so a timeline has one event for as long as any is open. */
static void count_on_timeline(const struct weft_task *task, int change)
{
    struct weft_host_executor *host = task->comm->host;

    if (!weft_call_is_p2p(&task->call))
        return;
    if (!host->timed_messages)
        host->messages_since = weft_now();
    host->timed_messages += (size_t)change;
    if (!host->timed_messages)
        weft_timeline_add(task->comm->timeline, task, host->messages_since, false);
}

void weft_call_begin(struct weft_open_call *call, struct weft_task *task,
                     struct weft_completion *completion)
{
    struct weft_comm *comm = task->comm;

    call->task = task;
    call->completion = completion;
    call->regions = NULL;
    call->stall.since = 0;
    call->is_queued = call->is_awaited = false;
    call->motion = NULL;
    call->flow = NULL;
    weft_list_prepend(&comm->host->watch.open, &call->among_open);
    add_to(&comm->host->open_calls, 1);
    if (completion->is_request)
        add_to(&comm->host->request_calls, 1);
    if (comm->registers)
        register_buffers(call);
    if (comm->timeline)
        count_on_timeline(task, 1);
}

static void hand_to_progress_thread(struct weft_host_executor *host,
                                    struct weft_completion *completion)
{
    if (completion->on_end)
        completion->on_end(completion);
    completion->next = host->to_notify;
    while (!atomic_compare_exchange_weak(&host->to_notify, &completion->next, completion))
        continue;
    weft_semaphore_post(&host->thread.wake);
}

void weft_call_end(struct weft_open_call *call, bool has_failed)
{
    struct weft_completion *completion = call->completion;
    struct weft_comm *comm = call->task->comm;
    struct weft_host_executor *host = comm->host;

    weft_list_remove(&host->watch.open, &call->among_open);
    weft_stall_end(comm, &call->stall);
    call->stall.since = 0; /* or its batch would describe it as waiting */
    if (call->regions)
        weft_regions_release(&call->regions);
    if (comm->timeline)
        count_on_timeline(call->task, -1);
    if (has_failed && !completion->failed)
        completion->failed = comm;
    if (completion->is_request)
        add_to(&host->request_calls, -1);
    if (completion->is_under_one_lock)
        add_to(&completion->pending, -1);
    else if (atomic_fetch_sub_explicit(&completion->pending, 1, memory_order_acq_rel) == 1)
        hand_to_progress_thread(host, completion);
    add_to(&host->open_calls, -1);
}

void weft_call_fail_alone(struct weft_open_call *call, weft_status status)
{
    struct weft_completion *completion = call->completion;
    char *text = strdup(weft_error_text());
    char *none = NULL;

    if (!text)
        weft_comm_fail(call->task->comm, status);
    else if (atomic_compare_exchange_strong(&completion->own_error, &none, text))
        completion->own_status = status;
    else
        free(text);
    weft_call_end(call, !text);
}
