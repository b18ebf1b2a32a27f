#include "exec_host/p2p.h"

#include <sys/param.h>

#include "diagnosis/stall.h"

#define WINDOW 16           /* pieces under way on a channel */
#define PIECES_PER_CALL 64  /* keeps a call short, for the sake of abort and of other channels */
#define CHANNELS_PER_PEER 4 /* tagged or not, and both ways */

/** Part of a task on a link, or all of one that a component serves. */
struct piece {
    struct weft_task *task;
    bool is_last, is_served;
    void *request; /* the component's, until it has ended */
    size_t bytes;
    struct weft_transfer transfer;
};

struct weft_p2p_channel {
    struct weft_p2p_channel *next; /* among the active */
    struct weft_task_queue tasks;
    struct weft_task *to_start; /* the first that has pieces left */
    size_t pieces_started;      /* of that one */
    int distance;               /* from the sender up to the receiver */
    bool sends, has_closed;

    size_t oldest, count, bytes; /* of the pieces under way */
    struct piece pieces[WINDOW];
};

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

static size_t channel_number(int peer, bool is_tagged, bool sends)
{
    return (size_t)peer * CHANNELS_PER_PEER + 2 * (size_t)is_tagged + sends;
}

static struct weft_p2p_channel *channel_of(struct weft_p2p *p2p, const struct weft_task *task)
{
    const struct weft_layout *layout = &task->comm->layout;
    bool sends = task->kind == WEFT_TASK_SEND;

    if (!p2p->channels) {
        p2p->channels = calloc((size_t)layout->nranks * CHANNELS_PER_PEER, sizeof(void *));
        if (!p2p->channels)
            return NULL;
        p2p->nchannels = (size_t)layout->nranks * CHANNELS_PER_PEER;
    }
    struct weft_p2p_channel **channel =
        &p2p->channels[channel_number(task->call.root, task->is_tagged, sends)];
    if (!*channel && (*channel = calloc(1, sizeof(**channel)))) {
        (*channel)->distance = weft_distance(layout, task->call.root, sends);
        (*channel)->sends = sends;
    }
    return *channel;
}

/*
 * Where channels must take turns, every rank serves its nearest peers first, so all have partners.
 */
static void activate(struct weft_p2p *p2p, struct weft_p2p_channel *channel, bool nearest_first)
{
    struct weft_p2p_channel **at =
        p2p->active && !nearest_first ? &p2p->last_active->next : &p2p->active;

    while (*at && (*at)->distance <= channel->distance)
        at = &(*at)->next;
    channel->next = *at;
    *at = channel;
    if (!channel->next)
        p2p->last_active = channel;
}

weft_status weft_p2p_post(struct weft_p2p *p2p, struct weft_task *task)
{
    if (task->call.root == task->comm->layout.rank) {
        weft_task_push(&p2p->to_self[task->kind == WEFT_TASK_SEND], task);
        return WEFT_OK;
    }
    struct weft_p2p_channel *channel = channel_of(p2p, task);
    if (!channel)
        return weft_fail_memory();
    if (!channel->tasks.first)
        activate(p2p, channel, false);
    weft_task_push(&channel->tasks, task);
    if (!channel->to_start)
        channel->to_start = task;
    return WEFT_OK;
}

/* A batch has a receive for each such send, and posts both at once. */
static void copy_to_self(struct weft_p2p *p2p, const struct weft_comm *comm, bool *moved)
{
    while (p2p->to_self[true].first && !weft_task_is_held(p2p->to_self[true].first)) {
        struct weft_task *send = weft_task_pop(&p2p->to_self[true]);
        struct weft_task *recv = weft_task_pop(&p2p->to_self[false]);
        if (send->call.count && send->call.send != recv->call.recv)
            comm->accel.cpu->copy(comm->accel.context, recv->call.recv, send->call.send,
                                  bytes_of(send), false);
        weft_task_end(send, WEFT_OK);
        weft_task_end(recv, WEFT_OK);
        *moved = true;
    }
}

static weft_status cut_piece(struct weft_p2p_channel *channel, struct piece *piece)
{
    struct weft_task *task = piece->task;
    size_t most = task->comm->runtime->core.message_bytes;
    size_t envelopes = task->is_tagged && channel->sends;
    struct weft_link *link =
        weft_link_to(task->comm, task->call.root,
                     task->is_tagged ? WEFT_TRAFFIC_TAGGED : WEFT_TRAFFIC_P2P, channel->sends);
    if (!link)
        return weft_fail_memory();

    struct weft_transfer *transfer = &piece->transfer;
    *transfer = (struct weft_transfer){ .link = link, .ticket = link->next_ticket++ };
    if (channel->pieces_started < envelopes) {
        transfer->data = &task->envelope;
        transfer->bytes = sizeof(task->envelope);
        transfer->tag =
            weft_p2p_tag(&(struct weft_call){ .type = WEFT_UINT8, .count = transfer->bytes });
        piece->is_last = false;
    } else {
        char *data = channel->sends ? (char *)task->call.send : task->call.recv;
        size_t offset = (channel->pieces_started - envelopes) * most;
        transfer->data = offset ? data + offset : data;
        transfer->bytes = MIN(most, bytes_of(task) - offset);
        transfer->tag = weft_p2p_tag(&task->call);
        piece->is_last = offset + transfer->bytes == bytes_of(task);
    }
    piece->bytes = transfer->bytes;
    return WEFT_OK;
}

static weft_status start_piece(struct weft_p2p_channel *channel, struct piece *piece)
{
    struct weft_task *task = piece->task = channel->to_start;
    const struct weft_choice *choice = task->choice;

    piece->is_served = choice && !weft_choice_is_core(choice);
    piece->is_last = true;
    piece->bytes = 0;
    weft_status status =
        piece->is_served
            ? choice->module->ops.coll.post_p2p(choice->module->context, choice->offer.algorithm,
                                                &task->call, &piece->request)
            : cut_piece(channel, piece);
    if (status != WEFT_OK)
        return status;
    channel->count++;
    channel->bytes += piece->bytes;
    channel->pieces_started = piece->is_last ? 0 : channel->pieces_started + 1;
    if (piece->is_last)
        channel->to_start = task->next;
    return WEFT_OK;
}

static bool is_under_way(const struct piece *piece)
{
    return piece->is_served || piece->transfer.link;
}

static weft_status drive_piece(struct piece *piece, struct weft_progress *progress)
{
    const struct weft_task *task = piece->task;

    if (!piece->is_served) {
        weft_task_use_regions(task);
        return piece->transfer.link ? weft_transfer_drive(task->comm, &piece->transfer, progress)
                                    : WEFT_OK;
    }
    const struct weft_module *module = task->choice->module;
    struct weft_progress own = { .peer = task->call.root };
    weft_status status = module->ops.coll.test_p2p(module->context, piece->request, &own);
    own.moved |= progress->moved || status == WEFT_OK;
    *progress = own;
    piece->is_served = status != WEFT_OK;
    return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
}

static void retire_pieces(struct weft_p2p_channel *channel)
{
    for (struct piece *piece;
         channel->count && !is_under_way(piece = &channel->pieces[channel->oldest]);) {
        channel->count--;
        channel->bytes -= piece->bytes;
        channel->oldest = channel->count ? (channel->oldest + 1) % WINDOW : 0;
        if (piece->is_last)
            weft_task_end(weft_task_pop(&channel->tasks), WEFT_OK);
    }
}

static bool has_room(const struct weft_p2p_channel *channel, const struct weft_comm *comm)
{
    const struct weft_core_config *config = &comm->runtime->core;

    return channel->count < WINDOW &&
           channel->bytes < (size_t)config->lanes * config->message_bytes;
}

/* After an error, *stuck is the task that met it. */
static weft_status drive_channel(struct weft_p2p_channel *channel, const struct weft_comm *comm,
                                 struct weft_progress *progress, const struct weft_task **stuck)
{
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < channel->count; i++) {
        struct piece *piece = &channel->pieces[(channel->oldest + i) % WINDOW];
        *stuck = piece->task;
        if ((status = drive_piece(piece, progress)) != WEFT_OK)
            return status;
    }
    retire_pieces(channel);
    for (int i = 0; i < PIECES_PER_CALL && channel->to_start && has_room(channel, comm) &&
                    !weft_task_is_held(channel->to_start);
         i++) {
        struct piece *piece = &channel->pieces[(channel->oldest + channel->count) % WINDOW];
        *stuck = channel->to_start;
        progress->moved = true;
        if ((status = start_piece(channel, piece)) != WEFT_OK ||
            (status = drive_piece(piece, progress)) != WEFT_OK)
            return status;
        retire_pieces(channel);
    }
    return WEFT_OK;
}

static void empty_channel(struct weft_p2p_channel *channel, struct weft_task_queue *dropped)
{
    for (struct piece *piece = channel->pieces; piece < channel->pieces + WINDOW; piece++) {
        weft_transfer_cancel(&piece->transfer);
        piece->is_served = false;
    }
    for (struct weft_task *task; (task = weft_task_pop(&channel->tasks));)
        weft_task_push(dropped, task);
    channel->to_start = NULL;
    channel->count = channel->bytes = 0;
}

/* The receive of an envelope is posted in case one comes, so the peer is free to leave instead. */
static bool is_envelope(const struct weft_task *task)
{
    return task->call.recv == &task->envelope;
}

weft_status weft_p2p_progress(struct weft_p2p *p2p, struct weft_comm *comm, bool *moved)
{
    struct weft_p2p_channel *previous = NULL;

    copy_to_self(p2p, comm, moved);
    p2p->waiting = NULL;
    for (struct weft_p2p_channel **at = &p2p->active, *channel; (channel = *at);) {
        struct weft_progress progress = { .peer = -1 };
        const struct weft_task *stuck = channel->tasks.first;

        weft_status status = drive_channel(channel, comm, &progress, &stuck);
        *moved |= progress.moved;
        if (status == WEFT_REMOTE_ERROR && stuck == channel->tasks.first && is_envelope(stuck)) {
            empty_channel(channel, &(struct weft_task_queue){ 0 });
            channel->has_closed = true;
        } else if (status != WEFT_OK) {
            return weft_watch_explain(stuck, status, &progress);
        }
        if (!channel->tasks.first) {
            *at = channel->next;
            p2p->last_active = *at ? p2p->last_active : previous;
            continue;
        }
        if (!p2p->waiting && channel->count && !is_envelope(channel->tasks.first))
            p2p->waiting = channel->tasks.first;
        previous = channel;
        at = &channel->next;
    }
    return WEFT_OK;
}

bool weft_p2p_has_closed(const struct weft_p2p *p2p, int peer)
{
    const struct weft_p2p_channel *channel =
        p2p->channels ? p2p->channels[channel_number(peer, true, false)] : NULL;
    return channel && channel->has_closed;
}

bool weft_p2p_uses(const struct weft_p2p *p2p, const struct weft_module *module)
{
    for (const struct weft_p2p_channel *channel = p2p->active; channel; channel = channel->next)
        for (size_t i = 0; i < channel->count; i++) {
            const struct piece *piece = &channel->pieces[(channel->oldest + i) % WINDOW];
            if (piece->is_served && piece->task->choice->module == module)
                return true;
        }
    return false;
}

void weft_p2p_cancel(struct weft_p2p *p2p, struct weft_task_queue *dropped)
{
    for (; p2p->active; p2p->active = p2p->active->next)
        empty_channel(p2p->active, dropped);
    for (size_t i = 0; i < WEFT_LENGTH(p2p->to_self); i++)
        for (struct weft_task *task; (task = weft_task_pop(&p2p->to_self[i]));)
            weft_task_push(dropped, task);
    p2p->waiting = NULL;
}

void weft_p2p_free(struct weft_p2p *p2p)
{
    for (size_t i = 0; i < p2p->nchannels; i++)
        free(p2p->channels[i]);
    free(p2p->channels);
}
