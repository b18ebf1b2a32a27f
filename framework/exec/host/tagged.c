#include "exec/host/tagged.h"

#include "exec/host/executor.h"

static weft_status start(struct weft_tagged *self, struct weft_open_call *call)
{
    return weft_call_sends(&call->task->call) ? weft_tagged_send(self, call)
                                              : weft_tagged_receive(self, call);
}

weft_status weft_tagged_post(struct weft_tagged *self, struct weft_open_call *call)
{
    struct weft_comm *comm = call->task->comm;
    size_t nranks = (size_t)comm->layout.nranks;

    if (!self->messages.comm) {
        self->messages = weft_flows_of(comm, WEFT_TRAFFIC_TAGGED);
        self->replies = weft_flows_of(comm, WEFT_TRAFFIC_TAGGED_REPLY);
        self->outboxes = (struct weft_outbox **)calloc(nranks, sizeof(void *));
        self->inboxes = (struct weft_inbox **)calloc(nranks, sizeof(void *));
    }
    if (!self->outboxes || !self->inboxes)
        return weft_fail_memory();
    self->open_calls++;
    if (!weft_call_is_held(call))
        return start(self, call);
    weft_list_append(&self->held, &call->in_queue);
    return WEFT_OK;
}

/* A group that holds a tagged call blocks its thread, so later calls need not wait behind these. */
static weft_status start_released(struct weft_tagged *self, bool *moved)
{
    const struct weft_completion *still_held = NULL;
    weft_status status = WEFT_OK;

    for (struct weft_list_node *node = self->held.first; node && status == WEFT_OK;) {
        struct weft_open_call *call = WEFT_CONTAINER(node, struct weft_open_call, in_queue);
        node = node->next;
        /* A group that is released meanwhile must still start with its first call. */
        if (call->completion == still_held || weft_call_is_held(call)) {
            still_held = call->completion;
            continue;
        }
        weft_list_remove(&self->held, &call->in_queue);
        status = start(self, call);
        *moved = true;
    }
    return status;
}

/* Headers and replies are awaited in case they come, so a peer is free to leave instead. */
static weft_status drive(struct weft_flows *flows, double now, bool *moved)
{
    struct weft_flow_fault fault;

    weft_status status = weft_flows_progress(flows, now, moved, &fault);
    if (status == WEFT_OK || !fault.work)
        return status;
    if (status == WEFT_REMOTE_ERROR) {
        weft_watch_hurry(&flows->comm->host->watch);
        return weft_flow_close(flows, fault.flow);
    }
    const struct weft_link *link = fault.flow->link;
    struct weft_task task = weft_task_with_peer(flows->comm, weft_p2p_class(link->sends),
                                                link->peer, fault.work->bytes, WEFT_UINT8);
    return weft_explain_failure(&task, status, &fault.progress);
}

weft_status weft_tagged_progress(struct weft_tagged *self, double now, bool *moved)
{
    weft_status status = start_released(self, moved);

    if (status == WEFT_OK)
        status = drive(&self->messages, now, moved);
    return status == WEFT_OK ? drive(&self->replies, now, moved) : status;
}

void weft_tagged_cancel(struct weft_tagged *self)
{
    weft_flows_cancel(&self->messages);
    weft_flows_cancel(&self->replies);
    self->held = (struct weft_list){ 0 };
    self->open_calls = self->patient = 0;
}

void weft_tagged_free(struct weft_tagged *self)
{
    for (int peer = 0; self->outboxes && self->inboxes && peer < self->messages.comm->layout.nranks;
         peer++) {
        free(self->outboxes[peer]);
        free(self->inboxes[peer]);
    }
    free((void *)self->outboxes);
    free((void *)self->inboxes);
    weft_tagged_free_kept(self);
    weft_flows_free(&self->messages);
    weft_flows_free(&self->replies);
    free((void *)self->announced.buckets);
    free((void *)self->posted.buckets);
    free((void *)self->unexpected.buckets);
    free((void *)self->awaited.buckets);
}
