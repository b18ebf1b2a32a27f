#include "transfer/puts.h"

#include <sys/param.h>

#include "memory/window.h"

#define REQUEST_POLL_SECONDS 1e-3
#define PIECES_PER_SENDER 4 /* that are being received at once */

/* The tags of the links' own messages. */
enum {
    WIRE_HEADER = 1,
    WIRE_DATA
};

struct weft_put_inbox {
    struct weft_puts *puts;
    int peer;
    struct weft_list_node among_blocked;
    struct weft_work header_work;
    struct weft_put_header header;
    struct weft_window *window; /* held, while the header's put is being taken */
    size_t taken;               /* of its bytes */

    struct weft_work data_work; /* straight into the window */
    struct weft_window *data_window;
    uint64_t *data_signal;

    size_t receiving, unlanded; /* pieces */
};

weft_status weft_puts_open(struct weft_puts *self, struct weft_comm *comm)
{
    self->comm = comm;
    self->outgoing = weft_flows_of(comm, WEFT_TRAFFIC_PUT);
    if (!comm->layout.host_memory)
        self->outgoing.piece_bytes = WEFT_LANDING_BYTES;
    self->incoming = self->outgoing;
    self->peers = calloc((size_t)comm->layout.nranks, sizeof(*self->peers));
    return self->peers ? WEFT_OK : weft_fail_memory();
}

/* Going out */

/* A NIC that can write to the peer's GPU is faster than a kernel that copies from the header. */
static bool fits_header(const struct weft_comm *comm, const struct weft_descriptor *descriptor)
{
    if (!descriptor->bytes)
        return true;
    return descriptor->bytes <= WEFT_PUT_INLINE_BYTES && !descriptor->on_device &&
           (comm->layout.host_memory || !weft_memory_of_nics(comm, descriptor->peer, false));
}

weft_status weft_put_start(struct weft_puts *self, struct weft_put *put,
                           const struct weft_descriptor *descriptor, unsigned channel)
{
    bool is_inline = fits_header(self->comm, descriptor);
    struct weft_work *header_work = is_inline ? &put->work : &put->header_work;
    int peer = descriptor->peer;
    weft_status status = WEFT_OK;

    put->header.offset = descriptor->offset;
    put->header.bytes = descriptor->bytes;
    put->header.window = descriptor->window;
    put->header.channel = channel;
    put->header.signal = descriptor->signal;
    if (is_inline && descriptor->bytes)
        memcpy(put->header.data, descriptor->data, descriptor->bytes);
    header_work->data = &put->header;
    header_work->bytes =
        offsetof(struct weft_put_header, data) + (is_inline ? descriptor->bytes : 0);
    header_work->tag = WIRE_HEADER;
    header_work->may_be_shorter = true;
    header_work->on_device = false;

    if (!self->peers[peer].counts[true]++)
        status =
            weft_control_send(self->comm->control, peer, WEFT_FRAME_MAIL, WEFT_TAG_PUTS, NULL, 0);
    if (status == WEFT_OK)
        status = weft_flow_post(&self->outgoing, peer, true, header_work);
    if (status != WEFT_OK || is_inline)
        return status;
    put->work.tag = WIRE_DATA;
    return weft_flow_post(&self->outgoing, peer, true, &put->work);
}

/* Coming in */

/* The release lets whoever sees the count read the data. */
static void count_signal(uint64_t *counter)
{
    if (counter)
        __atomic_store_n(counter, *counter + 1, __ATOMIC_RELEASE);
}

static weft_status end_data(struct weft_work *work)
{
    struct weft_put_inbox *inbox = WEFT_CONTAINER(work, struct weft_put_inbox, data_work);

    weft_window_let_go(inbox->data_window);
    inbox->data_window = NULL;
    count_signal(inbox->data_signal);
    return WEFT_OK;
}

static bool is_inline(const struct weft_put_inbox *inbox)
{
    return inbox->header_work.bytes == offsetof(struct weft_put_header, data) + inbox->header.bytes;
}

static char *target_of(const struct weft_put_inbox *inbox)
{
    return inbox->window ? (char *)inbox->window->buffer + inbox->header.offset + inbox->taken
                         : NULL;
}

static weft_status take_directly(struct weft_put_inbox *inbox, uint64_t *signal)
{
    if (is_inline(inbox)) {
        if (inbox->window)
            memcpy(target_of(inbox), inbox->header.data, inbox->header.bytes);
        count_signal(signal);
        return WEFT_OK;
    }
    weft_window_hold(inbox->window);
    inbox->data_window = inbox->window;
    inbox->data_signal = signal;
    inbox->data_work = (struct weft_work){ .data = target_of(inbox),
                                           .bytes = inbox->header.bytes,
                                           .tag = WIRE_DATA,
                                           .on_device = !inbox->puts->comm->layout.host_memory,
                                           .on_end = end_data };
    return weft_flow_post(&inbox->puts->incoming, inbox->peer, false, &inbox->data_work);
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
    size_t bytes = MIN(inbox->header.bytes - inbox->taken, WEFT_LANDING_BYTES);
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
    piece->work.tag = WIRE_DATA;
    piece->work.on_end = end_piece;
    inbox->taken += bytes;
    piece->signal = inbox->taken == inbox->header.bytes ? signal : NULL;
    inbox->receiving++;
    inbox->unlanded++;
    if (!is_inline(inbox))
        return weft_flow_post(&inbox->puts->incoming, inbox->peer, false, &piece->work);
    if (bytes)
        memcpy(piece->work.data, inbox->header.data, bytes);
    return end_piece(&piece->work);
}

/* Nothing may overtake a piece that has yet to land. */
static bool can_take_directly(const struct weft_put_inbox *inbox)
{
    struct weft_comm *comm = inbox->puts->comm;

    if (comm->layout.host_memory)
        return true;
    if (inbox->unlanded || inbox->taken)
        return false;
    return !inbox->header.bytes ||
           (!is_inline(inbox) &&
            weft_nics_reach(comm, weft_memory_of_nics(comm, inbox->peer, false), target_of(inbox),
                            inbox->header.bytes));
}

static weft_status find_window(struct weft_put_inbox *inbox)
{
    const struct weft_put_header *header = &inbox->header;
    int rank = inbox->puts->comm->layout.rank;

    weft_status status =
        weft_window_find_and_hold(inbox->puts->comm, header->window, &inbox->window);
    if (status != WEFT_OK)
        return status;
    if (!inbox->window)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d put into a window that rank %d has deregistered; wait for its "
                         "signal first",
                         inbox->peer, rank);
    if (header->offset > inbox->window->bytes ||
        header->bytes > inbox->window->bytes - header->offset)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d put past the end of the window of rank %d, which has %zu bytes",
                         inbox->peer, rank, inbox->window->bytes);
    return WEFT_OK;
}

static weft_status find_signal(const struct weft_put_inbox *inbox, uint64_t **signal)
{
    const struct weft_put_header *header = &inbox->header;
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
                         "a put from rank %d has signal %d, which its channel lacks", inbox->peer,
                         header->signal);
    *signal = &counters[(size_t)inbox->peer * table->per_peer + (size_t)header->signal];
    return WEFT_OK;
}

static weft_status take_header(struct weft_work *work);

static weft_status read_header(struct weft_put_inbox *inbox)
{
    inbox->header_work = (struct weft_work){ .data = &inbox->header,
                                             .bytes = sizeof(inbox->header),
                                             .tag = WIRE_HEADER,
                                             .may_be_shorter = true,
                                             .on_end = take_header };
    return weft_flow_post(&inbox->puts->incoming, inbox->peer, false, &inbox->header_work);
}

/* WEFT_IN_PROGRESS if it must be called again. */
static weft_status take_put(struct weft_put_inbox *inbox)
{
    uint64_t *signal;

    weft_status status = find_signal(inbox, &signal);
    if (status == WEFT_OK && inbox->header.bytes && !inbox->window)
        status = find_window(inbox);
    if (status != WEFT_OK)
        return status;
    if (can_take_directly(inbox))
        status = take_directly(inbox, signal);
    else
        do
            status = take_piece(inbox, signal);
        while (status == WEFT_OK && inbox->taken < inbox->header.bytes);
    if (status != WEFT_OK)
        return status;
    if (inbox->window)
        weft_window_let_go(inbox->window);
    inbox->window = NULL;
    inbox->taken = 0;
    return read_header(inbox);
}

static weft_status take_header(struct weft_work *work)
{
    struct weft_put_inbox *inbox = WEFT_CONTAINER(work, struct weft_put_inbox, header_work);

    inbox->puts->peers[inbox->peer].counts[false]++;
    weft_status status = take_put(inbox);
    if (status != WEFT_IN_PROGRESS)
        return status;
    weft_list_append(&inbox->puts->blocked, &inbox->among_blocked);
    return WEFT_OK;
}

static weft_status retry_blocked(struct weft_puts *self)
{
    for (struct weft_list_node *node = self->blocked.first; node;) {
        struct weft_put_inbox *inbox = WEFT_CONTAINER(node, struct weft_put_inbox, among_blocked);
        node = node->next;
        weft_status status = take_put(inbox);
        if (status == WEFT_IN_PROGRESS)
            continue;
        if (status != WEFT_OK)
            return status;
        weft_list_remove(&self->blocked, &inbox->among_blocked);
    }
    return WEFT_OK;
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
        struct weft_put_inbox *inbox = self->peers[peer].inbox = calloc(1, sizeof(*inbox));
        if (!inbox)
            return weft_fail_memory();
        inbox->puts = self;
        inbox->peer = peer;
        status = read_header(inbox);
        *moved = true;
    }
    self->seen_events = events;
    return status;
}

static weft_status land(struct weft_puts *self, bool *moved)
{
    weft_status status = weft_lander_progress(&self->lander);

    for (struct weft_landing_work *piece; (piece = weft_lander_landed(&self->lander));) {
        ((struct weft_put_inbox *)piece->sender)->unlanded--;
        count_signal(piece->signal);
        weft_lander_retire(&self->lander, piece);
        *moved = true;
    }
    return status;
}

weft_status weft_puts_receive(struct weft_puts *self, double now, bool *moved,
                              struct weft_flow_fault *fault)
{
    weft_status status = weft_flows_progress(&self->incoming, now, moved, fault);

    /* A peer may end its communicator after its last put. */
    if (status == WEFT_REMOTE_ERROR && fault->work && fault->work->tag == WIRE_HEADER)
        return weft_flow_close(&self->incoming, fault->flow);
    if (status != WEFT_OK)
        return status;
    *fault = (struct weft_flow_fault){ .progress.peer = -1 };
    status = take_requests(self, now, moved);
    if (status == WEFT_OK)
        status = retry_blocked(self);
    return status == WEFT_OK && self->lander.received.first ? land(self, moved) : status;
}

void weft_puts_drop(struct weft_puts *self)
{
    weft_lander_drop(&self->lander);
    self->blocked = (struct weft_list){ 0 };
    for (int peer = 0; self->peers && peer < self->comm->layout.nranks; peer++) {
        struct weft_put_inbox *inbox = self->peers[peer].inbox;
        if (inbox && inbox->window)
            weft_window_let_go(inbox->window);
        if (inbox && inbox->data_window)
            weft_window_let_go(inbox->data_window);
        free(inbox);
        self->peers[peer].inbox = NULL;
    }
}

void weft_puts_free(struct weft_puts *self)
{
    weft_lander_free(&self->lander);
    weft_flows_free(&self->outgoing);
    weft_flows_free(&self->incoming);
    free(self->peers);
}
