#include "wireup/connections.h"

#include <sys/eventfd.h>

#include "base/clock.h"

#define ACKNOWLEDGE_BYTES 16384 /* until then the sender keeps its copies, which saves messages */

void weft_control_ring(const struct weft_control *control)
{
    eventfd_write(control->doorbell, 1);
}

struct weft_connection *weft_connection_add(struct weft_control *control, int peer, int fd)
{
    struct weft_connection *added =
        WEFT_RESERVE(control->connections, 1) ? malloc(sizeof(*added)) : NULL;

    if (!added) {
        weft_socket_close(fd);
        return NULL;
    }
    *added = (struct weft_connection){ .peer = peer, .stepped_at = weft_now() };
    added->answered_at = added->stepped_at;
    weft_channel_adopt(&added->channel, fd);
    control->connections.items[control->connections.count++] = added;
    if (fd < 0)
        weft_control_ring(control);
    return added;
}

struct weft_connection *weft_connection_find(const struct weft_control *control, int peer,
                                             const struct weft_connection *other)
{
    struct weft_connection *found = NULL;

    for (size_t i = 0; i < control->connections.count; i++) {
        struct weft_connection *each = control->connections.items[i];
        if (each->peer == peer && each != other && (!found || each->carries_mail))
            found = each;
    }
    return found;
}

struct weft_connection *weft_connection_to(struct weft_control *control, int peer)
{
    struct weft_connection *found = weft_connection_find(control, peer, NULL);

    if (!found)
        found = weft_connection_add(control, peer, -1);
    if (found)
        found->carries_mail = true;
    return found;
}

/* The caller's own thread sends what the socket takes, so that a rank may exit right after. */
static weft_status transmit(const struct weft_control *control, struct weft_connection *connection,
                            struct weft_frame_header header, const void *data)
{
    if (!connection->is_established)
        return WEFT_OK;
    weft_status status = weft_channel_queue(&connection->channel, header, data);
    if (pthread_equal(pthread_self(), control->thread))
        return status;
    weft_channel_flush(&connection->channel);
    if (!weft_channel_is_flushed(&connection->channel))
        weft_control_ring(control);
    return status;
}

void weft_connection_notify(const struct weft_control *control, struct weft_connection *connection,
                            enum weft_frame_kind kind, uint32_t tag, const void *data, size_t bytes)
{
    struct weft_frame_header header = { kind, control->setup.rank, tag, (uint32_t)bytes, 0 };

    transmit(control, connection, header, data);
}

void weft_connections_notify(struct weft_control *control, enum weft_frame_kind kind, uint32_t tag,
                             const void *data, size_t bytes)
{
    for (size_t i = 0; i < control->connections.count; i++)
        weft_connection_notify(control, control->connections.items[i], kind, tag, data, bytes);
}

weft_status weft_connection_post(struct weft_control *control, int peer, enum weft_frame_kind kind,
                                 uint32_t tag, const void *data, size_t bytes)
{
    struct weft_peer *state = &control->peers[peer];
    struct weft_frame **end = &state->unacknowledged;

    if (weft_is_gone(state->presence))
        return WEFT_OK;
    struct weft_connection *connection = weft_connection_to(control, peer);
    struct weft_frame *copy = connection ? calloc(1, sizeof(*copy) + bytes) : NULL;
    if (!copy)
        return weft_fail_memory();
    copy->header = (struct weft_frame_header){ kind, control->setup.rank, tag, (uint32_t)bytes,
                                               state->sent + 1 };
    if (bytes)
        memcpy(copy->data, data, bytes);
    weft_status status = transmit(control, connection, copy->header, data);
    if (status != WEFT_OK) {
        free(copy);
        return status;
    }
    while (*end)
        end = &(*end)->next;
    *end = copy;
    state->sent++;
    return WEFT_OK;
}

weft_status weft_connection_take_mail(struct weft_control *control,
                                      struct weft_connection *connection)
{
    weft_status status = WEFT_OK;

    connection->carries_mail = true;
    for (const struct weft_frame *frame = control->peers[connection->peer].unacknowledged;
         frame && status == WEFT_OK; frame = frame->next)
        status = transmit(control, connection, frame->header, frame->data);
    return status;
}

bool weft_connection_accept_mail(struct weft_control *control, struct weft_connection *connection,
                                 const struct weft_frame *frame)
{
    if (connection->peer == WEFT_NO_RANK)
        return true;
    struct weft_peer *peer = &control->peers[connection->peer];
    if (frame->header.sequence != peer->received + 1)
        return false;
    peer->received++;
    peer->owed_bytes += (uint32_t)sizeof(*frame) + frame->header.bytes;
    if (peer->owed_bytes > ACKNOWLEDGE_BYTES) {
        peer->owed_bytes = 0;
        weft_connection_notify(control, connection, WEFT_FRAME_ACK, peer->received, NULL, 0);
    }
    return true;
}

void weft_peer_acknowledge(struct weft_peer *peer, uint32_t sequence)
{
    for (struct weft_frame *oldest;
         (oldest = peer->unacknowledged) && (int32_t)(sequence - oldest->header.sequence) >= 0;) {
        peer->unacknowledged = oldest->next;
        free(oldest);
    }
}

void weft_frames_free(struct weft_frame *frame)
{
    for (struct weft_frame *next; frame; frame = next) {
        next = frame->next;
        free(frame);
    }
}
