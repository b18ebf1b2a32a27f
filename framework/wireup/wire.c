#include "wireup/wire.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/log.h"

void weft_wire_adopt(struct weft_wire *wire, int fd)
{
    *wire = (struct weft_wire){ .fd = fd };
}

weft_status weft_wire_dial(struct weft_wire *wire, const struct weft_address *address)
{
    weft_wire_adopt(wire, -1);
    return weft_dialer_open(address, &wire->dialer);
}

weft_status weft_wire_queue(struct weft_wire *wire, struct weft_frame_header header,
                            const void *data)
{
    if (!WEFT_RESERVE(wire->out, sizeof(header) + header.bytes))
        return weft_fail_memory();
    char *end = wire->out.items + wire->out.count;
    memcpy(end, &header, sizeof(header));
    if (header.bytes)
        memcpy(end + sizeof(header), data, header.bytes);
    wire->out.count += sizeof(header) + header.bytes;
    return WEFT_OK;
}

void weft_wire_break(struct weft_wire *wire)
{
    if (!wire->error)
        wire->error = ECONNABORTED;
    weft_socket_break(wire->fd);
}

void weft_wire_flush(struct weft_wire *wire)
{
    if (wire->fd < 0)
        return;
    while (wire->sent < wire->out.count) {
        ssize_t sent = send(wire->fd, wire->out.items + wire->sent, wire->out.count - wire->sent,
                            MSG_NOSIGNAL);
        if (sent < 0 && errno == EAGAIN)
            return;
        if (sent < 0) {
            wire->error = wire->error ? wire->error : errno;
            weft_wire_break(wire);
            break; /* reading reports it, after the peer's last words */
        }
        wire->sent += (size_t)sent;
    }
    wire->sent = wire->out.count = 0;
}

static weft_status fill(struct weft_wire *wire, void *buffer, size_t bytes)
{
    while (wire->received < bytes) {
        ssize_t got = recv(wire->fd, (char *)buffer + wire->received, bytes - wire->received, 0);
        if (got < 0 && errno == EAGAIN)
            return WEFT_IN_PROGRESS;
        if (got < 0 && !wire->error)
            wire->error = errno;
        if (got <= 0)
            return weft_fail(WEFT_REMOTE_ERROR, got < 0 ? errno : 0, "its connection closed");
        wire->received += (size_t)got;
    }
    wire->received = 0;
    return WEFT_OK;
}

weft_status weft_wire_pump(struct weft_wire *wire, struct weft_frame **frame)
{
    weft_status status;

    if (wire->dialer) {
        status = weft_dialer_test(wire->dialer, &wire->fd);
        if (status != WEFT_OK)
            return status;
        weft_dialer_close(wire->dialer);
        wire->dialer = NULL;
    }
    weft_wire_flush(wire);

    if (!wire->frame) {
        status = fill(wire, &wire->header, sizeof(wire->header));
        if (status != WEFT_OK)
            return status;
        if (wire->header.bytes > WEFT_MAX_FRAME_BYTES) {
            wire->error = EPROTO;
            return weft_fail(WEFT_REMOTE_ERROR, 0, "it sent a message of impossible length");
        }
        wire->frame = calloc(1, sizeof(struct weft_frame) + wire->header.bytes + 1);
        if (!wire->frame)
            return weft_fail_memory();
        wire->frame->header = wire->header;
    }
    status = fill(wire, wire->frame->data, wire->header.bytes);
    if (status == WEFT_OK) {
        *frame = wire->frame;
        wire->frame = NULL;
    }
    return status;
}

int weft_wire_watch(const struct weft_wire *wire, struct pollfd *fds)
{
    if (wire->dialer)
        return weft_dialer_watch(wire->dialer, fds);
    fds[0] = (struct pollfd){ wire->fd, weft_wire_is_flushed(wire) ? POLLIN : POLLIN | POLLOUT, 0 };
    return 1;
}

void weft_wire_close(struct weft_wire *wire)
{
    weft_dialer_close(wire->dialer);
    weft_socket_close(wire->fd);
    free(wire->out.items);
    free(wire->frame);
    weft_wire_adopt(wire, -1);
}
