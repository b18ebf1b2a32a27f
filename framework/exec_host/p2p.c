#include "exec_host/p2p.h"

#include <sys/param.h>

#include "exec_host/offload.h"

static size_t bytes_of(const struct weft_task *task)
{
    return task->call.count * weft_type_size(task->call.type);
}

const struct weft_task *weft_p2p_next_to_self(const struct weft_comm *comm,
                                              const struct weft_task *tasks, size_t count,
                                              enum weft_task_kind kind, size_t *cursor)
{
    while (*cursor < count) {
        const struct weft_task *task = &tasks[(*cursor)++];
        if (task->comm == comm && task->kind == kind && task->call.root == comm->layout.rank)
            return task;
    }
    return NULL;
}

weft_status weft_p2p_check_self(const struct weft_comm *comm, const struct weft_task *tasks,
                                size_t count)
{
    for (size_t sends = 0, recvs = 0;;) {
        const struct weft_task *send =
            weft_p2p_next_to_self(comm, tasks, count, WEFT_TASK_SEND, &sends);
        const struct weft_task *recv =
            weft_p2p_next_to_self(comm, tasks, count, WEFT_TASK_RECV, &recvs);
        if (!send && !recv)
            return WEFT_OK;
        if (!send || !recv || send->call.count != recv->call.count ||
            send->call.type != recv->call.type)
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "rank %d sends to or receives from itself; put the send and a receive "
                             "of the same count and type in one group",
                             comm->layout.rank);
    }
}

static void copy_to_self(const struct weft_comm *comm, const struct weft_task *tasks, size_t count)
{
    for (size_t sends = 0, recvs = 0;;) {
        const struct weft_task *send =
            weft_p2p_next_to_self(comm, tasks, count, WEFT_TASK_SEND, &sends);
        const struct weft_task *recv =
            weft_p2p_next_to_self(comm, tasks, count, WEFT_TASK_RECV, &recvs);
        if (!send || !recv)
            return;
        if (send->call.count && send->call.send != recv->call.recv)
            comm->accel->ops.accel.copy(comm->accel->context, recv->call.recv, send->call.send,
                                        bytes_of(send), false);
    }
}

/* Every rank serves its nearest peers first, so flows that hold slots always have partners. */
static int nearest_first(const void *left, const void *right)
{
    const struct weft_p2p_flow *a = left;
    const struct weft_p2p_flow *b = right;
    return a->distance != b->distance ? a->distance - b->distance : a->task < b->task ? -1 : 1;
}

weft_status weft_p2p_start(struct weft_p2p *p2p, struct weft_comm *comm,
                           const struct weft_task *tasks, size_t count)
{
    const struct weft_core_config *config = &comm->runtime->core;
    size_t lanes = (size_t)config->lanes;

    p2p->flows.count = p2p->transfers.count = 0;
    for (const struct weft_task *task = tasks; task < tasks + count; task++) {
        if (task->comm != comm || task->kind == WEFT_TASK_COLLECTIVE ||
            task->call.root == comm->layout.rank)
            continue;
        struct weft_link *link =
            weft_link_to(comm, task->call.root, WEFT_TRAFFIC_P2P, task->kind == WEFT_TASK_SEND);
        if (!link || !WEFT_RESERVE(p2p->flows, 1) || !WEFT_RESERVE(p2p->transfers, lanes))
            return weft_fail_memory();

        size_t pieces = MAX(1, howmany(bytes_of(task), config->message_bytes));
        p2p->flows.items[p2p->flows.count++] = (struct weft_p2p_flow){
            .task = task,
            .link = link,
            .first_ticket = link->next_ticket,
            .pieces = pieces,
            .distance = weft_distance(&comm->layout, link->peer, link->sends),
        };
        link->next_ticket += pieces;
        for (size_t lane = 0; lane < lanes; lane++)
            p2p->transfers.items[p2p->transfers.count++].link = NULL;
    }
    p2p->unfinished = p2p->flows.count;
    if (comm->offload && p2p->flows.count)
        qsort(p2p->flows.items, p2p->flows.count, sizeof(*p2p->flows.items), nearest_first);
    copy_to_self(comm, tasks, count);
    return WEFT_OK;
}

static struct weft_transfer next_piece(struct weft_p2p_flow *flow, size_t piece_bytes)
{
    const struct weft_call *call = &flow->task->call;
    char *data = flow->link->sends ? (char *)call->send : call->recv;
    size_t offset = flow->started * piece_bytes;

    return (struct weft_transfer){
        .link = flow->link,
        .ticket = flow->first_ticket + flow->started++,
        .data = offset ? data + offset : data,
        .bytes = MIN(piece_bytes, bytes_of(flow->task) - offset),
        .tag = weft_p2p_tag(call),
    };
}

static weft_status drive_flow(struct weft_comm *comm, struct weft_p2p_flow *flow,
                              struct weft_transfer *transfers, struct weft_progress *progress)
{
    const struct weft_core_config *config = &comm->runtime->core;
    size_t lanes = MIN((size_t)config->lanes, comm->offload ? comm->offload->flow_lanes : SIZE_MAX);

    for (struct weft_transfer *each = transfers; each < transfers + lanes; each++) {
        if (!each->link && flow->started < flow->pieces)
            *each = next_piece(flow, config->message_bytes);
        if (!each->link)
            continue;
        weft_status status = weft_transfer_move(comm, each, progress);
        if (status != WEFT_OK)
            return status;
        flow->finished += !each->link;
    }
    return WEFT_OK;
}

weft_status weft_p2p_progress(struct weft_p2p *p2p, struct weft_comm *comm,
                              struct weft_progress *progress)
{
    size_t lanes = (size_t)comm->runtime->core.lanes;

    size_t served[2] = { 0, 0 };

    p2p->waiting = NULL;
    for (size_t i = 0; i < p2p->flows.count; i++) {
        struct weft_p2p_flow *flow = &p2p->flows.items[i];
        if (flow->finished == flow->pieces ||
            (comm->offload && served[flow->link->sends]++ >= comm->offload->flows))
            continue;
        weft_status status = drive_flow(comm, flow, &p2p->transfers.items[i * lanes], progress);
        if (status != WEFT_OK) {
            p2p->waiting = flow->task;
            return status;
        }
        if (flow->finished == flow->pieces)
            p2p->unfinished--;
        else if (!p2p->waiting)
            p2p->waiting = flow->task;
    }
    return p2p->unfinished ? WEFT_IN_PROGRESS : WEFT_OK;
}

void weft_p2p_cancel(struct weft_p2p *p2p)
{
    for (size_t i = 0; i < p2p->transfers.count; i++)
        weft_transfer_cancel(&p2p->transfers.items[i]);
    p2p->unfinished = 0;
}

void weft_p2p_free(struct weft_p2p *p2p)
{
    free(p2p->flows.items);
    free(p2p->transfers.items);
}
