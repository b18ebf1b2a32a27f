#include "exec/host/p2p.h"
#include "select/table.h"

struct weft_served_queue {
    struct weft_list_node among_active;
    struct weft_call_queue queue;
};

static weft_status post_to_component(struct weft_p2p *p2p, struct weft_open_call *call)
{
    const struct weft_task *task = call->task;
    size_t count = 2 * (size_t)task->comm->layout.nranks;

    if (!p2p->served && !(p2p->served = calloc(count, sizeof(*p2p->served))))
        return weft_fail_memory();
    struct weft_served_queue *served =
        &p2p->served[2 * task->call.peer + weft_call_sends(&task->call)];
    if (!served->queue.calls.first)
        weft_list_append(&p2p->active, &served->among_active);
    weft_queue_post(&served->queue, call);
    return WEFT_OK;
}

static weft_status end_work(struct weft_work *work)
{
    weft_call_end(WEFT_CONTAINER(work, struct weft_open_call, work), false);
    return WEFT_OK;
}

static weft_status post_to_flow(struct weft_p2p *p2p, struct weft_open_call *call)
{
    const struct weft_call *arguments = &call->task->call;
    struct weft_comm *comm = call->task->comm;
    bool sends = weft_call_sends(arguments);

    if (!p2p->flows.comm)
        p2p->flows = weft_flows_of(comm, WEFT_TRAFFIC_P2P);
    call->work = (struct weft_work){ .data = sends ? (void *)arguments->send : arguments->recv,
                                     .bytes = weft_message_bytes(arguments),
                                     .tag = (int)arguments->signature,
                                     .is_held = &call->completion->is_held,
                                     .regions = call->regions,
                                     .on_end = end_work };
    weft_status status = weft_flow_post(&p2p->flows, arguments->peer, sends, &call->work);
    if (status == WEFT_OK)
        weft_call_follow(call, weft_flow_of(&p2p->flows, arguments->peer, sends));
    return status;
}

weft_status weft_p2p_post(struct weft_p2p *p2p, struct weft_open_call *call)
{
    const struct weft_task *task = call->task;

    if (task->call.peer != task->comm->layout.rank)
        return weft_choice_is_core(task->choice) ? post_to_flow(p2p, call)
                                                 : post_to_component(p2p, call);
    call->is_queued = true;
    weft_list_append(&p2p->to_self[weft_call_sends(&task->call)], &call->in_queue);
    return WEFT_OK;
}

/* A batch has a receive for each such send, and posts both at once. */
static void copy_to_self(struct weft_p2p *p2p, bool *moved)
{
    struct weft_open_call *send;

    while ((send = WEFT_FIRST_CALL(&p2p->to_self[true])) && !weft_call_is_held(send)) {
        struct weft_open_call *recv = WEFT_FIRST_CALL(&p2p->to_self[false]);
        const struct weft_accel *accel = &send->task->comm->accel;
        const struct weft_call *from = &send->task->call;
        void *to = recv->task->call.recv;

        if (from->count && from->send != to)
            accel->cpu->copy(accel->context, to, from->send, weft_message_bytes(from), false);
        weft_list_remove(&p2p->to_self[true], &send->in_queue);
        weft_list_remove(&p2p->to_self[false], &recv->in_queue);
        weft_call_end(send, false);
        weft_call_end(recv, false);
        *moved = true;
    }
}

weft_status weft_p2p_progress(struct weft_p2p *p2p, double now, bool *moved)
{
    struct weft_flow_fault fault;

    copy_to_self(p2p, moved);
    weft_status status = weft_flows_progress(&p2p->flows, now, moved, &fault);
    if (status != WEFT_OK)
        return weft_explain_failure(WEFT_CONTAINER(fault.work, struct weft_open_call, work)->task,
                                    status, &fault.progress);
    for (struct weft_list_node *node = p2p->active.first; node && status == WEFT_OK;) {
        struct weft_served_queue *served =
            WEFT_CONTAINER(node, struct weft_served_queue, among_active);
        node = node->next;
        status = weft_queue_progress(&served->queue, now, moved);
        if (!served->queue.calls.first)
            weft_list_remove(&p2p->active, &served->among_active);
    }
    return status;
}

void weft_p2p_cancel(struct weft_p2p *p2p)
{
    weft_flows_cancel(&p2p->flows);
    for (struct weft_list_node *node = p2p->active.first; node; node = node->next)
        weft_queue_cancel(&WEFT_CONTAINER(node, struct weft_served_queue, among_active)->queue);
    p2p->active = p2p->to_self[false] = p2p->to_self[true] = (struct weft_list){ 0 };
}

void weft_p2p_free(struct weft_p2p *p2p)
{
    weft_flows_free(&p2p->flows);
    free(p2p->served);
}
