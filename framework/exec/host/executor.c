#include "exec/host/executor.h"

#include "exec/host/progress.h"
#include "exec/host/progress_thread.h"

#define POLL_SECONDS 100e-6

static bool is_drained(struct weft_host_executor *host)
{
    weft_executor_lock(host);
    bool has_none = host->open_calls == host->tagged.patient;
    weft_executor_unlock(host);
    return has_none;
}

void weft_host_executor_drain(struct weft_comm *comm)
{
    while (!is_drained(comm->host))
        weft_sleep(POLL_SECONDS);
}

void weft_host_executor_begin_ending(struct weft_comm *comm)
{
    weft_executor_lock(comm->host);
    comm->host->watch.ending_since = weft_now();
    weft_executor_unlock(comm->host);
}

void weft_host_executor_withdraw_receives(struct weft_comm *comm)
{
    struct weft_host_executor *host = comm->host;
    char text[WEFT_CALL_TEXT_BYTES];

    weft_executor_lock(host);
    for (struct weft_list_node *node = host->watch.open.first; node;) {
        struct weft_open_call *call = WEFT_CONTAINER(node, struct weft_open_call, among_open);
        node = node->next;
        if (!weft_call_is_patient_receive(call))
            continue;
        weft_call_text(&call->task->call, text);
        weft_tagged_withdraw(&host->tagged, call,
                             weft_fail(WEFT_INVALID_USAGE, 0,
                                       "rank %d destroyed the communicator before a message had "
                                       "come for %s",
                                       comm->layout.rank, text));
    }
    weft_executor_unlock(host);
    weft_host_executor_drain(comm);
}

void weft_host_executor_stop(struct weft_comm *comm)
{
    weft_progress_thread_stop(comm);
    weft_tagged_cancel(&comm->host->tagged); /* headers and replies may be awaited */
}

void weft_host_executor_free(struct weft_host_executor *host)
{
    weft_plan_runner_free(&host->plans);
    weft_p2p_free(&host->p2p);
    weft_tagged_free(&host->tagged);
}
