#include "rma/progress.h"

#include "base/clock.h"
#include "rma/link.h"

#define REQUEST_POLL_SECONDS 1e-3
#define MOST_PARKED_BYTES ((size_t)1 << 30) /* beyond it, puts wait until the target does */
#define TAG 1

static weft_status post_sends(struct weft_rma *rma, struct weft_progress *progress)
{
    struct weft_rma_ring *ring = &rma->rings->out;

    while (rma->posted < __atomic_load_n(&ring->filled, __ATOMIC_ACQUIRE)) {
        const struct weft_rma_slot *slot = &ring->slots[rma->posted % WEFT_RMA_SLOTS];
        void **request = &rma->requests[rma->posted % WEFT_RMA_SLOTS];
        progress->peer = slot->header.peer;
        weft_status status = weft_rma_link_connect(rma, progress->peer, true);
        if (status != WEFT_OK)
            return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
        const struct weft_rma_link *link = rma->peers[progress->peer].links[true];
        *request = NULL;
        status = link->ops->send(link->connection, slot, sizeof(slot->header) + slot->header.bytes,
                                 TAG, link->region, request);
        if (status != WEFT_OK || !*request)
            return status;
        rma->posted++;
        progress->moved = true;
    }
    return WEFT_OK;
}

static weft_status test_sends(struct weft_rma *rma, struct weft_progress *progress)
{
    struct weft_rma_ring *ring = &rma->rings->out;

    for (uint64_t piece = ring->emptied; piece < rma->posted; piece++) {
        void **request = &rma->requests[piece % WEFT_RMA_SLOTS];
        bool done = !*request;
        progress->peer = ring->slots[piece % WEFT_RMA_SLOTS].header.peer;
        weft_status status =
            done ? WEFT_OK
                 : rma->peers[progress->peer].links[true]->ops->test(*request, &done, NULL);
        if (status != WEFT_OK)
            return status;
        *request = done ? NULL : *request;
        if (done && piece == ring->emptied) {
            __atomic_store_n(&ring->emptied, piece + 1, __ATOMIC_RELEASE);
            progress->moved = true;
        }
    }
    return WEFT_OK;
}

static bool hand_to_kernel(struct weft_rma *rma, const struct weft_rma_header *header,
                           const char *data)
{
    struct weft_rma_ring *ring = &rma->rings->in;
    struct weft_rma_slot *slot = &ring->slots[ring->filled % WEFT_RMA_SLOTS];

    if (weft_rma_ring_count(ring) == WEFT_RMA_SLOTS)
        return false;
    slot->header = *header;
    memcpy(slot->data, data, header->bytes);
    __atomic_store_n(&ring->filled, ring->filled + 1, __ATOMIC_RELEASE);
    return true;
}

static weft_status park(struct weft_rma *rma, const struct weft_rma_slot *slot)
{
    size_t bytes = sizeof(struct weft_rma_parked) + slot->header.bytes;

    if (rma->parked_bytes > MOST_PARKED_BYTES)
        return WEFT_IN_PROGRESS;
    struct weft_rma_parked *parked = malloc(bytes);
    if (!parked)
        return weft_fail_memory();
    *parked = (struct weft_rma_parked){ .header = slot->header };
    memcpy(parked->data, slot->data, slot->header.bytes);
    *(rma->parked ? &rma->last_parked->next : &rma->parked) = parked;
    rma->last_parked = parked;
    rma->parked_bytes += bytes;
    return WEFT_OK;
}

static void unpark(struct weft_rma *rma, struct weft_progress *progress)
{
    while (rma->parked && hand_to_kernel(rma, &rma->parked->header, rma->parked->data)) {
        struct weft_rma_parked *parked = rma->parked;
        rma->parked = parked->next;
        rma->parked_bytes -= sizeof(*parked) + parked->header.bytes;
        free(parked);
        progress->moved = true;
    }
}

static weft_status find_place(const struct weft_rma *rma, struct weft_rma_header *header)
{
    const struct weft_window *window = weft_rma_window(rma, header->window);

    if (header->bytes > WEFT_RMA_SLOT_BYTES || header->signal < WEFT_RMA_NO_SIGNAL ||
        header->signal >= WEFT_SIGNALS)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "a put from rank %d is damaged", header->peer);
    if (!header->bytes)
        return WEFT_OK;
    if (header->window >= rma->windows.count)
        return WEFT_IN_PROGRESS; /* the peer finished registering it first */
    if (!window)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d put into a window that rank %d has deregistered; wait for its "
                         "signal first",
                         header->peer, rma->comm->layout.rank);
    if (header->offset > window->view.bytes || header->bytes > window->view.bytes - header->offset)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d put past the end of the window of rank %d, which has %zu bytes",
                         header->peer, rma->comm->layout.rank, window->view.bytes);
    header->to = (char *)window->view.buffer + header->offset;
    return WEFT_OK;
}

static weft_status deliver(struct weft_rma *rma, int peer, struct weft_rma_slot *slot)
{
    struct weft_rma_header *header = &slot->header;

    header->peer = peer;
    weft_status status = find_place(rma, header);
    if (status != WEFT_OK)
        return status;
    if (!rma->comm->layout.host_memory)
        return !rma->parked && hand_to_kernel(rma, header, slot->data) ? WEFT_OK : park(rma, slot);
    if (header->bytes)
        memcpy(header->to, slot->data, header->bytes);
    if (header->signal != WEFT_RMA_NO_SIGNAL)
        weft_rma_counter(rma->counters, peer, header->signal)->delivered++;
    return WEFT_OK;
}

/* The link's own calls: post what can be, and see whether the oldest receive has ended. */
static weft_status receive(struct weft_rma_link *link)
{
    static const size_t bytes = sizeof(struct weft_rma_slot);
    weft_status status = WEFT_OK;
    bool done = false;

    if (link->received < link->posted)
        status = link->ops->test(link->requests[link->received % WEFT_RMA_RECEIVES], &done, NULL);
    if (done) {
        link->received++;
        return status;
    }
    while (status == WEFT_OK && link->posted < link->delivered + WEFT_RMA_RECEIVES) {
        void *slot = &link->slots[link->posted % WEFT_RMA_RECEIVES];
        void **request = &link->requests[link->posted % WEFT_RMA_RECEIVES];
        *request = NULL;
        status = link->ops->recv(link->connection, 1, &slot, &bytes, &(int){ TAG }, &link->region,
                                 request);
        if (!*request)
            break;
        link->posted++;
    }
    return status;
}

/* A peer may end its communicator after its last put, so a lost link fails only a wait for more. */
static weft_status serve_sender(struct weft_rma *rma, int rank, struct weft_progress *progress)
{
    struct weft_rma_peer *peer = &rma->peers[rank];

    weft_status status = peer->loss ? WEFT_IN_PROGRESS : weft_rma_link_connect(rma, rank, false);
    struct weft_rma_link *link = peer->links[false];
    if (status == WEFT_OK && link->delivered == link->received)
        status = receive(link);
    if (status == WEFT_REMOTE_ERROR) {
        peer->loss =
            weft_format("no more signals can come from rank %d: %s", rank, weft_error_text());
        weft_rma_link_close(rma, rank, false);
        return peer->loss ? WEFT_OK : weft_fail_memory();
    }
    if (status == WEFT_OK && link->delivered < link->received) {
        status = deliver(rma, rank, &link->slots[link->delivered % WEFT_RMA_RECEIVES]);
        link->delivered += status == WEFT_OK;
        progress->moved |= status == WEFT_OK;
    }
    return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
}

static weft_status take_requests(struct weft_rma *rma, struct weft_progress *progress)
{
    double now = weft_now();

    if (now - rma->asked_at < REQUEST_POLL_SECONDS)
        return WEFT_OK;
    rma->asked_at = now;
    uint64_t events = weft_control_events(rma->comm->control);
    if (events == rma->seen_events)
        return WEFT_OK;
    rma->seen_events = events;
    for (int peer = 0; peer < rma->comm->layout.nranks; peer++) {
        if (rma->peers[peer].links[false] || peer == rma->comm->layout.rank)
            continue;
        if (!WEFT_RESERVE(rma->senders, 1))
            return weft_fail_memory();
        struct weft_frame *mail =
            weft_control_receive(rma->comm->control, peer, WEFT_TAG_RMA_REQUEST, 0);
        if (mail)
            rma->senders.items[rma->senders.count++] = peer;
        progress->moved |= mail != NULL;
        free(mail);
    }
    return WEFT_OK;
}

weft_status weft_rma_progress(struct weft_rma *rma, struct weft_progress *progress)
{
    weft_status status = post_sends(rma, progress);
    if (status == WEFT_OK)
        status = test_sends(rma, progress);
    if (status != WEFT_OK)
        return weft_while(status, "cannot put to rank %d", progress->peer);

    unpark(rma, progress);
    status = take_requests(rma, progress);
    for (size_t i = 0; i < rma->senders.count && status == WEFT_OK; i++) {
        progress->peer = rma->senders.items[i];
        status = serve_sender(rma, progress->peer, progress);
    }
    return status;
}

void weft_rma_drop_pieces(struct weft_rma *rma, uint32_t window)
{
    struct weft_rma_ring *ring = &rma->rings->in;

    for (uint64_t piece = ring->filled - weft_rma_ring_count(ring); piece < ring->filled; piece++)
        if (ring->slots[piece % WEFT_RMA_SLOTS].header.window == window)
            ring->slots[piece % WEFT_RMA_SLOTS].header.bytes = 0;
    for (struct weft_rma_parked *each = rma->parked; each; each = each->next)
        if (each->header.window == window) {
            rma->parked_bytes -= each->header.bytes;
            each->header.bytes = 0;
        }
}
