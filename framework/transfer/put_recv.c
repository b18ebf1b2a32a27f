#include "transfer/puts.h"

#include <sys/param.h>

#include "memory/window.h"

#define REQUEST_POLL_SECONDS 1e-3
#define PIECES_PER_SENDER 4 /* that are being received at once */
#define HEADERS_IF_NET_PUTS 16

struct header_buffer {
    struct weft_put_inbox *inbox;
    struct weft_work work;
    struct weft_put_header header;
};

struct weft_put_inbox {
    struct weft_puts *puts;
    struct weft_link *link;
    struct weft_flows *data_flows;
    struct weft_list_node among_blocked;

    /* Of the put that is being taken. */
    const struct weft_put_header *header;
    struct weft_window *window; /* held */
    size_t taken;               /* of its bytes */
    void *flush;                /* the net's request, or NULL */

    struct weft_work data_work; /* straight into the window */
    struct weft_window *data_window;
    uint64_t *data_signal;

    size_t receiving, unlanded; /* pieces */

    size_t oldest, arrived, depth; /* of the ring of headers */
    struct header_buffer buffers[];
};

/* The release lets whoever sees the count read the data. */
static void end_put(const struct weft_put_inbox *inbox, uint64_t *signal)
{
    struct weft_put_peer *peer = &inbox->puts->peers[inbox->link->peer];

    if (signal)
        __atomic_store_n(signal, *signal + 1, __ATOMIC_RELEASE);
    atomic_store_explicit(&peer->landed_at, inbox->puts->now, memory_order_relaxed);
    peer->counts[false]++;
}

static weft_status end_data(struct weft_work *work)
{
    struct weft_put_inbox *inbox = WEFT_CONTAINER(work, struct weft_put_inbox, data_work);

    weft_window_let_go(inbox->data_window);
    inbox->data_window = NULL;
    end_put(inbox, inbox->data_signal);
    return WEFT_OK;
}

static char *target_of(const struct weft_put_inbox *inbox)
{
    return inbox->window ? (char *)inbox->window->buffer + inbox->header->offset + inbox->taken
                         : NULL;
}

static weft_status take_directly(struct weft_put_inbox *inbox, uint64_t *signal)
{
    if (inbox->header->way == WEFT_PUT_INLINE) {
        if (inbox->window)
            memcpy(target_of(inbox), inbox->header->data, inbox->header->bytes);
        end_put(inbox, signal);
        return WEFT_OK;
    }
    weft_window_hold(inbox->window);
    inbox->data_window = inbox->window;
    inbox->data_signal = signal;
    inbox->data_work = (struct weft_work){ .data = target_of(inbox),
                                           .bytes = inbox->header->bytes,
                                           .tag = WEFT_PUT_DATA_TAG,
                                           .on_device = !inbox->puts->comm->layout.host_memory,
                                           .on_end = end_data };
    return weft_flow_post(inbox->data_flows, inbox->link->peer, false, &inbox->data_work);
}

static weft_status end_piece(struct weft_work *work)
{
    struct weft_landing_work *piece = WEFT_CONTAINER(work, struct weft_landing_work, work);
    struct weft_put_inbox *inbox = piece->sender;

    inbox->receiving--;
    weft_lander_add(&inbox->puts->lander, piece);
    return WEFT_OK;
}

static weft_status take_piece(struct weft_put_inbox *inbox, uint64_t *signal)
{
    size_t bytes = MIN(inbox->header->bytes - inbox->taken, WEFT_LANDING_BYTES);
    struct weft_landing_work *piece;

    if (inbox->receiving == PIECES_PER_SENDER)
        return WEFT_IN_PROGRESS;
    weft_status status = weft_lander_take(&inbox->puts->lander, bytes, &piece);
    if (status != WEFT_OK)
        return status;
    if (bytes)
        weft_window_hold(inbox->window);
    piece->sender = inbox;
    piece->window = inbox->window;
    piece->to = target_of(inbox);
    piece->work.tag = WEFT_PUT_DATA_TAG;
    piece->work.on_end = end_piece;
    inbox->taken += bytes;
    piece->ends_put = inbox->taken == inbox->header->bytes;
    piece->signal = piece->ends_put ? signal : NULL;
    inbox->receiving++;
    inbox->unlanded++;
    if (inbox->header->way == WEFT_PUT_AS_MESSAGE)
        return weft_flow_post(inbox->data_flows, inbox->link->peer, false, &piece->work);
    if (bytes)
        memcpy(piece->work.data, inbox->header->data, bytes);
    return end_piece(&piece->work);
}

static bool nics_reach(const struct weft_put_inbox *inbox, const void *data, size_t bytes)
{
    struct weft_comm *comm = inbox->puts->comm;

    return comm->layout.host_memory ||
           weft_nics_reach(comm, weft_memory_of_nics(comm, inbox->link->peer, false), data, bytes);
}

/* Nothing may overtake a piece that has yet to land. */
static bool can_take_directly(const struct weft_put_inbox *inbox)
{
    if (inbox->unlanded || inbox->taken)
        return false;
    if (inbox->header->way == WEFT_PUT_AS_MESSAGE)
        return nics_reach(inbox, target_of(inbox), inbox->header->bytes);
    return !inbox->header->bytes || inbox->puts->comm->layout.host_memory;
}

/* The region lasts as long as the window. NULL if it cannot be registered whole. */
static void *region_of_window(const struct weft_put_inbox *inbox)
{
    return weft_mr_lasting(inbox->link->mr_cache, &inbox->link->net->ops.net,
                           inbox->link->rails->connection, inbox->window->buffer,
                           inbox->window->bytes);
}

static weft_status tell_key(const struct weft_put_inbox *inbox)
{
    const struct weft_link *link = inbox->link;
    const struct weft_window *window = inbox->window;
    void *region =
        nics_reach(inbox, window->buffer, window->bytes) ? region_of_window(inbox) : NULL;
    struct weft_net_key key;

    bool is_exposed = region && link->net->ops.net.expose(link->rails->connection, window->buffer,
                                                          window->bytes, region, &key) == WEFT_OK;
    return weft_control_send(inbox->puts->comm->control, link->peer, WEFT_FRAME_MAIL,
                             WEFT_TAG_WINDOW_KEY, &key, is_exposed ? sizeof(key) : 0);
}

/* The net has written the data. A GPU may still need a flush to see it. */
static weft_status take_written(struct weft_put_inbox *inbox, uint64_t *signal)
{
    struct weft_link *link = inbox->link;
    const struct weft_net_ops *ops = &link->net->ops.net;
    size_t bytes = inbox->header->bytes;
    weft_status status = WEFT_OK;
    bool is_flushed = true;

    if (!inbox->flush && link->flushes && !inbox->puts->comm->layout.host_memory)
        status = ops->flush(link->rails->connection, 1, &(void *){ target_of(inbox) }, &bytes,
                            &(void *){ region_of_window(inbox) }, &inbox->flush);
    if (status == WEFT_OK && inbox->flush)
        status = ops->test(inbox->flush, &is_flushed, NULL);
    if (status != WEFT_OK || !is_flushed)
        return status == WEFT_OK ? WEFT_IN_PROGRESS : weft_link_blame(link, status);
    inbox->flush = NULL;
    *link->shown_bytes += bytes;
    end_put(inbox, signal);
    return WEFT_OK;
}

static weft_status find_window(struct weft_put_inbox *inbox)
{
    const struct weft_put_header *header = inbox->header;
    int rank = inbox->puts->comm->layout.rank;

    weft_status status =
        weft_window_find_and_hold(inbox->puts->comm, header->window, &inbox->window);
    if (status != WEFT_OK)
        return status;
    if (!inbox->window)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d put into a window that rank %d has deregistered; wait for its "
                         "signal first",
                         inbox->link->peer, rank);
    if (header->offset > inbox->window->bytes ||
        header->bytes > inbox->window->bytes - header->offset)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d put past the end of the window of rank %d, which has %zu bytes",
                         inbox->link->peer, rank, inbox->window->bytes);
    return WEFT_OK;
}

static weft_status find_signal(const struct weft_put_inbox *inbox, uint64_t **signal)
{
    const struct weft_put_header *header = inbox->header;
    const struct weft_signal_table *table =
        &inbox->puts->signals[header->channel % WEFT_MAX_CHANNELS];
    uint64_t *counters = table->counters;

    *signal = NULL;
    if (!counters)
        return WEFT_IN_PROGRESS;
    if (header->signal == WEFT_NO_SIGNAL)
        return WEFT_OK;
    if (header->signal < 0 || (size_t)header->signal >= table->per_peer)
        return weft_fail(WEFT_INTERNAL_ERROR, 0,
                         "a put from rank %d has signal %d, which its channel lacks",
                         inbox->link->peer, header->signal);
    *signal = &counters[(size_t)inbox->link->peer * table->per_peer + (size_t)header->signal];
    return WEFT_OK;
}

/* WEFT_IN_PROGRESS if it must be called again. */
static weft_status take_put(struct weft_put_inbox *inbox)
{
    uint64_t *signal;

    /* On a link of its own, the last put's data may come later than this header. */
    if (inbox->data_window || (inbox->receiving && !inbox->taken))
        return WEFT_IN_PROGRESS;
    weft_status status = find_signal(inbox, &signal);
    if (status == WEFT_OK && inbox->header->bytes && !inbox->window)
        status = find_window(inbox);
    if (status != WEFT_OK)
        return status;
    if (inbox->header->way == WEFT_PUT_ASKS_FOR_KEY)
        return inbox->unlanded ? WEFT_IN_PROGRESS : tell_key(inbox);
    if (inbox->header->way == WEFT_PUT_BY_NET)
        return inbox->unlanded ? WEFT_IN_PROGRESS : take_written(inbox, signal);
    if (can_take_directly(inbox))
        return take_directly(inbox, signal);
    do
        status = take_piece(inbox, signal);
    while (status == WEFT_OK && inbox->taken < inbox->header->bytes);
    return status;
}

static weft_status end_header(struct weft_work *work);

static weft_status receive_header(struct weft_put_inbox *inbox, struct header_buffer *buffer)
{
    buffer->inbox = inbox;
    buffer->work = (struct weft_work){ .data = &buffer->header,
                                       .bytes = sizeof(buffer->header),
                                       .tag = WEFT_PUT_HEADER_TAG,
                                       .may_be_shorter = true,
                                       .on_end = end_header };
    return weft_flow_post(&inbox->puts->flows[WEFT_PUTS_IN], inbox->link->peer, false,
                          &buffer->work);
}

/* WEFT_IN_PROGRESS if some are left. An empty header is the note of a piece of a longer put. */
static weft_status take_arrived(struct weft_put_inbox *inbox)
{
    weft_status status = WEFT_OK;

    while (status == WEFT_OK && inbox->arrived) {
        struct header_buffer *buffer = &inbox->buffers[inbox->oldest];
        inbox->header = &buffer->header;
        if (buffer->work.bytes && (status = take_put(inbox)) != WEFT_OK)
            return status;
        if (inbox->window)
            weft_window_let_go(inbox->window);
        inbox->window = NULL;
        inbox->taken = 0;
        inbox->oldest = (inbox->oldest + 1) % inbox->depth;
        inbox->arrived--;
        status = receive_header(inbox, buffer);
    }
    return status;
}

static bool is_sound(const struct weft_put_header *header, const struct weft_link *link)
{
    switch (header->way) {
    case WEFT_PUT_INLINE:
        return header->bytes <= WEFT_PUT_INLINE_BYTES;
    case WEFT_PUT_AS_MESSAGE:
        return header->bytes > 0;
    case WEFT_PUT_BY_NET:
    case WEFT_PUT_ASKS_FOR_KEY:
        return header->bytes > 0 && weft_link_can_put(link);
    default:
        return false;
    }
}

static weft_status end_header(struct weft_work *work)
{
    const struct header_buffer *buffer = WEFT_CONTAINER(work, struct header_buffer, work);
    struct weft_put_inbox *inbox = buffer->inbox;

    if (work->bytes && !is_sound(&buffer->header, inbox->link))
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "a put from rank %d is damaged",
                         inbox->link->peer);
    bool is_blocked = inbox->arrived++ > 0;
    weft_status status = is_blocked ? WEFT_OK : take_arrived(inbox);
    if (status != WEFT_IN_PROGRESS)
        return status;
    weft_list_append(&inbox->puts->blocked, &inbox->among_blocked);
    return WEFT_OK;
}

static weft_status retry_blocked(struct weft_puts *self, bool *moved)
{
    for (struct weft_list_node *node = self->blocked.first; node;) {
        struct weft_put_inbox *inbox = WEFT_CONTAINER(node, struct weft_put_inbox, among_blocked);
        size_t arrived = inbox->arrived;

        node = node->next;
        weft_status status = take_arrived(inbox);
        *moved |= inbox->arrived != arrived;
        if (status == WEFT_IN_PROGRESS)
            continue;
        if (status != WEFT_OK)
            return status;
        weft_list_remove(&self->blocked, &inbox->among_blocked);
    }
    return WEFT_OK;
}

static weft_status open_inbox(struct weft_puts *self, int peer)
{
    const struct weft_flow *flow = weft_flow_make(&self->flows[WEFT_PUTS_IN], peer, false);
    bool can_put = flow && weft_link_can_put(flow->link);
    size_t depth = can_put ? HEADERS_IF_NET_PUTS : 1;
    struct weft_put_inbox *inbox =
        flow ? calloc(1, sizeof(*inbox) + depth * sizeof(struct header_buffer)) : NULL;
    weft_status status = WEFT_OK;

    if (!inbox)
        return weft_fail_memory();
    self->peers[peer].inbox = inbox;
    inbox->puts = self;
    inbox->link = flow->link;
    inbox->data_flows = can_put ? &self->flows[WEFT_PUT_DATA_IN] : &self->flows[WEFT_PUTS_IN];
    inbox->depth = depth;
    for (size_t i = 0; i < depth && status == WEFT_OK; i++)
        status = receive_header(inbox, &inbox->buffers[i]);
    return status;
}

static weft_status take_requests(struct weft_puts *self, double now, bool *moved)
{
    struct weft_comm *comm = self->comm;
    weft_status status = WEFT_OK;

    if (now - self->asked_at < REQUEST_POLL_SECONDS)
        return WEFT_OK;
    self->asked_at = now;
    uint64_t events = weft_control_events(comm->control);
    for (int peer = 0;
         events != self->seen_events && peer < comm->layout.nranks && status == WEFT_OK; peer++) {
        struct weft_frame *mail = peer == comm->layout.rank || self->peers[peer].inbox
                                      ? NULL
                                      : weft_control_receive(comm->control, peer, WEFT_TAG_PUTS, 0);
        if (!mail)
            continue;
        free(mail);
        status = open_inbox(self, peer);
        *moved = true;
    }
    self->seen_events = events;
    return status;
}

static weft_status land(struct weft_puts *self, bool *moved)
{
    weft_status status = weft_lander_progress(&self->lander);

    for (struct weft_landing_work *piece; (piece = weft_lander_landed(&self->lander));) {
        struct weft_put_inbox *inbox = piece->sender;
        inbox->unlanded--;
        if (piece->ends_put)
            end_put(inbox, piece->signal);
        weft_lander_retire(&self->lander, piece);
        *moved = true;
    }
    return status;
}

weft_status weft_puts_receive(struct weft_puts *self, double now, bool *moved,
                              struct weft_flow_fault *fault)
{
    self->now = now;
    weft_status status = weft_flows_progress(&self->flows[WEFT_PUTS_IN], now, moved, fault);

    /* A peer may end its communicator after its last put. */
    if (status == WEFT_REMOTE_ERROR && fault->work && fault->work->tag == WEFT_PUT_HEADER_TAG)
        return weft_flow_close(&self->flows[WEFT_PUTS_IN], fault->flow);
    if (status == WEFT_OK)
        status = weft_flows_progress(&self->flows[WEFT_PUT_DATA_IN], now, moved, fault);
    if (status != WEFT_OK)
        return status;
    *fault = (struct weft_flow_fault){ .progress.peer = -1 };
    status = take_requests(self, now, moved);
    if (status == WEFT_OK)
        status = retry_blocked(self, moved);
    return status == WEFT_OK && self->lander.received.first ? land(self, moved) : status;
}

void weft_puts_drop_inboxes(struct weft_puts *self)
{
    weft_lander_drop(&self->lander);
    self->blocked = (struct weft_list){ 0 };
    for (int peer = 0; peer < self->comm->layout.nranks; peer++) {
        struct weft_put_inbox *inbox = self->peers[peer].inbox;
        if (inbox && inbox->window)
            weft_window_let_go(inbox->window);
        if (inbox && inbox->data_window)
            weft_window_let_go(inbox->data_window);
        free(inbox);
        self->peers[peer].inbox = NULL;
    }
}
