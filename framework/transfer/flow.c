#include "transfer/flow.h"

#include <sys/param.h>

#define PIECES_PER_CALL 64 /* keeps a call short, for the sake of abort and of other flows */

struct weft_flow *weft_flow_make(struct weft_flows *flows, int peer, bool sends)
{
    size_t count = 2 * (size_t)flows->comm->layout.nranks;

    if (!flows->all && !(flows->all = (struct weft_flow **)calloc(count, sizeof(void *))))
        return NULL;
    struct weft_flow **flow = &flows->all[2 * peer + sends];
    if (*flow)
        return *flow;
    struct weft_link *link = weft_link_to(flows->comm, peer, flows->traffic, sends);
    if (link && (*flow = calloc(1, sizeof(**flow)))) {
        (*flow)->link = link;
        (*flow)->motion.peer = peer;
    }
    return *flow;
}

weft_status weft_flow_post(struct weft_flows *flows, int peer, bool sends, struct weft_work *work)
{
    struct weft_flow *flow = weft_flow_make(flows, peer, sends);

    if (!flow)
        return weft_fail_memory();
    if (flow->closed_by)
        return WEFT_OK;
    if (!flow->is_active)
        weft_list_append(&flows->active, &flow->among_active);
    flow->is_active = true;
    work->next = NULL;
    *(flow->first ? &flow->last->next : &flow->first) = work;
    flow->last = work;
    if (!flow->to_start)
        flow->to_start = work;
    return WEFT_OK;
}

static struct weft_piece *piece_at(struct weft_flow *flow, size_t position)
{
    return &flow->pieces[(flow->oldest + position) % WEFT_FLOW_PIECES];
}

/* An empty message still has one piece, and one whose length is open has no more. */
static struct weft_piece *start_piece(const struct weft_flows *flows, struct weft_flow *flow)
{
    struct weft_piece *piece = piece_at(flow, flow->count);
    struct weft_work *work = flow->to_start;
    size_t offset = flow->started_bytes;
    size_t bytes =
        work->may_be_shorter ? work->bytes : MIN(flows->piece_bytes, work->bytes - offset);

    piece->work = work;
    piece->is_last = offset + bytes == work->bytes;
    piece->transfer = (struct weft_transfer){
        .link = flow->link,
        .ticket = flow->link->next_ticket++,
        .data = offset ? (char *)work->data + offset : work->data,
        .bytes = bytes,
        .tag = work->tag,
        .on_device = work->on_device,
        .may_be_shorter = work->may_be_shorter,
        .is_followed = work->is_followed,
        .regions = work->regions,
        .put = work->put ? &piece->put : NULL,
    };
    if (work->put) {
        piece->put = *work->put;
        piece->put.offset += offset;
        piece->put.note_bytes = piece->is_last ? work->put->note_bytes : 0;
    }
    flow->count++;
    flow->bytes += work->may_be_shorter ? 0 : bytes;
    flow->started_bytes = piece->is_last ? 0 : offset + bytes;
    if (piece->is_last)
        flow->to_start = work->next;
    return piece;
}

static weft_status retire_pieces(struct weft_flow *flow)
{
    weft_status status = WEFT_OK;

    while (status == WEFT_OK && flow->count && !piece_at(flow, 0)->transfer.link) {
        const struct weft_piece *piece = piece_at(flow, 0);
        struct weft_work *work = piece->work;
        if (work->may_be_shorter)
            work->bytes = piece->transfer.bytes;
        else
            flow->bytes -= piece->transfer.bytes;
        flow->count--;
        flow->oldest = flow->count ? (flow->oldest + 1) % WEFT_FLOW_PIECES : 0;
        if (!piece->is_last)
            continue;
        flow->first = work->next;
        status = work->on_end ? work->on_end(work) : WEFT_OK;
    }
    return status;
}

static bool is_held(const struct weft_work *work)
{
    return work && work->is_held && atomic_load_explicit(work->is_held, memory_order_acquire);
}

static bool can_start(const struct weft_flows *flows, const struct weft_flow *flow)
{
    const struct weft_core_config *config = &flows->comm->runtime->core;

    return flow->to_start && !is_held(flow->to_start) && flow->count < WEFT_FLOW_PIECES &&
           flow->bytes < (size_t)config->lanes * config->message_bytes;
}

static weft_status drive_piece(const struct weft_flows *flows, struct weft_piece *piece,
                               struct weft_flow_fault *fault)
{
    weft_status status = piece->transfer.link
                             ? weft_transfer_drive(flows->comm, &piece->transfer, &fault->progress)
                             : WEFT_OK;
    if (status != WEFT_OK)
        fault->work = piece->work;
    return status;
}

static weft_status drive_flow(const struct weft_flows *flows, struct weft_flow *flow,
                              struct weft_flow_fault *fault)
{
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < flow->count && status == WEFT_OK; i++)
        status = drive_piece(flows, piece_at(flow, i), fault);
    /* What had ended before the link failed still counts. */
    weft_status retired = retire_pieces(flow);
    if (retired != WEFT_OK)
        fault->work = NULL;
    status = retired == WEFT_OK ? status : retired;
    for (int i = 0; i < PIECES_PER_CALL && status == WEFT_OK && can_start(flows, flow); i++) {
        fault->progress.moved = true;
        status = drive_piece(flows, start_piece(flows, flow), fault);
        /* The oldest may have waited for this one, and gone out with it. */
        if (status == WEFT_OK && flow->count == 2 && piece_at(flow, 0)->transfer.is_followed)
            status = drive_piece(flows, piece_at(flow, 0), fault);
        if (status == WEFT_OK)
            status = retire_pieces(flow);
    }
    return status;
}

static void deactivate(struct weft_flows *flows, struct weft_flow *flow)
{
    weft_list_remove(&flows->active, &flow->among_active);
    flow->is_active = false;
}

weft_status weft_flows_progress(struct weft_flows *flows, double now, bool *moved,
                                struct weft_flow_fault *fault)
{
    for (struct weft_list_node *node = flows->active.first; node;) {
        struct weft_flow *flow = WEFT_CONTAINER(node, struct weft_flow, among_active);

        *fault = (struct weft_flow_fault){ .flow = flow, .progress.peer = -1 };
        weft_status status = drive_flow(flows, flow, fault);
        *moved |= fault->progress.moved;
        if (status != WEFT_OK)
            return status;
        /* Time behind work that this rank itself holds back is no stall. */
        if (fault->progress.moved || is_held(flow->first))
            flow->motion.moved_at = now;
        node = node->next;
        if (!flow->first)
            deactivate(flows, flow);
    }
    return WEFT_OK;
}

static void drop_work(struct weft_flows *flows, struct weft_flow *flow)
{
    for (size_t i = 0; i < flow->count; i++)
        weft_transfer_cancel(&piece_at(flow, i)->transfer);
    flow->first = flow->to_start = NULL;
    flow->count = flow->bytes = flow->started_bytes = 0;
    deactivate(flows, flow);
}

weft_status weft_flow_close(struct weft_flows *flows, struct weft_flow *flow)
{
    flow->closed_by = strdup(weft_error_text());
    drop_work(flows, flow);
    return flow->closed_by ? WEFT_OK : weft_fail_memory();
}

void weft_flows_cancel(struct weft_flows *flows)
{
    while (flows->active.first)
        drop_work(flows, WEFT_FIRST(&flows->active, struct weft_flow, among_active));
}

void weft_flows_free(struct weft_flows *flows)
{
    for (int i = 0; flows->all && i < 2 * flows->comm->layout.nranks; i++) {
        if (flows->all[i])
            free(flows->all[i]->closed_by);
        free(flows->all[i]);
    }
    free((void *)flows->all);
    flows->all = NULL;
}
