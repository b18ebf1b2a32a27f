#include "exec/host/progress.h"

#include "diagnosis/channel_fault.h"
#include "diagnosis/failure.h"
#include "diagnosis/sign.h"

#define LOCK_SPIN_SECONDS 1e-6 /* a poll that finds nothing is over by then */
#define CHANNEL_POLL_SECONDS 50e-6

void weft_executor_wait_for_lock(struct weft_host_executor *host)
{
    struct weft_waiter waiter = { .spin_seconds = LOCK_SPIN_SECONDS };

    host->posters++;
    while (host->is_locked || !weft_executor_try_lock(host))
        weft_waiter_rest(&waiter);
    host->posters--;
}

void weft_executor_post(struct weft_open_call *call, struct weft_task *task,
                        struct weft_completion *completion)
{
    struct weft_comm *comm = task->comm;
    struct weft_host_executor *host = comm->host;

    weft_call_begin(call, task, completion);
    if (!weft_call_is_p2p(&task->call)) {
        weft_queue_post(&host->ordered, call);
        return;
    }
    call->tagged.is_unmatched = false;
    if (weft_comm_has_failed(comm))
        return;
    weft_task_note_message(task);
    weft_status status = task->call.p2p.is_tagged ? weft_tagged_post(&host->tagged, call)
                                                  : weft_p2p_post(&host->p2p, call);
    if (status != WEFT_OK)
        weft_comm_fail(comm, status);
}

/* After this, nothing reads or writes the application's buffers. */
static void abandon(struct weft_comm *comm)
{
    struct weft_host_executor *host = comm->host;
    struct weft_list *open = &host->watch.open;

    weft_queue_cancel(&host->ordered);
    weft_p2p_cancel(&host->p2p);
    weft_tagged_cancel(&host->tagged);
    for (struct weft_list_node *node = open->first; node; node = node->next)
        weft_regions_release(&WEFT_CONTAINER(node, struct weft_open_call, among_open)->regions);
    weft_transfers_close(comm);
    while (open->first)
        weft_call_end(WEFT_FIRST(open, struct weft_open_call, among_open), true);
}

/* Looking for puts costs a system call for each sender, so calls that wait for others do it seldom.
 */
static weft_status serve_channels(struct weft_comm *comm, double now, bool *moved)
{
    const struct weft_channels *channels = comm->channels;

    if (!channels->has_moved && comm->host->open_calls &&
        now - channels->driven_at < CHANNEL_POLL_SECONDS)
        return WEFT_OK;
    return weft_serve_channels(comm, now, moved);
}

bool weft_executor_progress(struct weft_comm *comm, bool watches)
{
    struct weft_host_executor *host = comm->host;
    double now = watches ? weft_now() : 0;
    bool moved = false;

    weft_status status = weft_error_status(&comm->health.failure);
    if (status == WEFT_OK && host->tagged.open_calls)
        status = weft_tagged_progress(&host->tagged, now, &moved);
    if (status == WEFT_OK && weft_p2p_is_busy(&host->p2p))
        status = weft_p2p_progress(&host->p2p, now, &moved);
    if (status == WEFT_OK)
        status = weft_queue_progress(&host->ordered, now, &moved);
    if (status == WEFT_OK && watches && comm->channels)
        status = serve_channels(comm, now, &moved);
    if (status == WEFT_OK && watches)
        status = weft_watch_look(comm, now);
    if (status == WEFT_OK)
        return moved;
    weft_comm_fail(comm, status); /* first, since a driver may block in closing */
    abandon(comm);
    return true;
}

bool weft_executor_poll(struct weft_comm *comm)
{
    struct weft_host_executor *host = comm->host;

    if ((!host->open_calls && !weft_takes_puts(comm)) || host->posters ||
        !weft_executor_try_lock(host))
        return false;
    bool moved = weft_executor_progress(comm, true);
    weft_executor_unlock(host);
    return moved;
}
