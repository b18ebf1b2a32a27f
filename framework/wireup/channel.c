#include "wireup/channel.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/log.h"

void weft_channel_adopt(struct weft_channel *channel, int fd)
{
    *channel = (struct weft_channel){ .fd = fd };
}

weft_status weft_channel_dial(struct weft_channel *channel, const struct weft_address *address)
{
    weft_channel_adopt(channel, -1);
    return weft_dialer_open(address, &channel->dialer);
}

weft_status weft_channel_queue(struct weft_channel *channel, struct weft_frame_header header,
                               const void *data)
{
    if (!WEFT_RESERVE(channel->out, sizeof(header) + header.bytes))
        return weft_fail_memory();
    char *end = channel->out.items + channel->out.count;
    memcpy(end, &header, sizeof(header));
    if (header.bytes)
        memcpy(end + sizeof(header), data, header.bytes);
    channel->out.count += sizeof(header) + header.bytes;
    return WEFT_OK;
}

void weft_channel_break(struct weft_channel *channel)
{
    if (!channel->error)
        channel->error = ECONNABORTED;
    weft_socket_break(channel->fd);
}

void weft_channel_flush(struct weft_channel *channel)
{
    if (channel->fd < 0)
        return;
    while (channel->sent < channel->out.count) {
        ssize_t sent = send(channel->fd, channel->out.items + channel->sent,
                            channel->out.count - channel->sent, MSG_NOSIGNAL);
        if (sent < 0 && errno == EAGAIN)
            return;
        if (sent < 0) {
            channel->error = channel->error ? channel->error : errno;
            weft_channel_break(channel);
            break; /* reading reports it, after the peer's last words */
        }
        channel->sent += (size_t)sent;
    }
    channel->sent = channel->out.count = 0;
}

static weft_status fill(struct weft_channel *channel, void *buffer, size_t bytes)
{
    while (channel->received < bytes) {
        ssize_t got =
            recv(channel->fd, (char *)buffer + channel->received, bytes - channel->received, 0);
        if (got < 0 && errno == EAGAIN)
            return WEFT_IN_PROGRESS;
        if (got < 0 && !channel->error)
            channel->error = errno;
        if (got <= 0)
            return weft_fail(WEFT_REMOTE_ERROR, got < 0 ? errno : 0, "its connection closed");
        channel->received += (size_t)got;
    }
    channel->received = 0;
    return WEFT_OK;
}

weft_status weft_channel_pump(struct weft_channel *channel, struct weft_frame **frame)
{
    weft_status status;

    if (channel->dialer) {
        status = weft_dialer_test(channel->dialer, &channel->fd);
        if (status != WEFT_OK)
            return status;
        weft_dialer_close(channel->dialer);
        channel->dialer = NULL;
    }
    weft_channel_flush(channel);

    if (!channel->frame) {
        status = fill(channel, &channel->header, sizeof(channel->header));
        if (status != WEFT_OK)
            return status;
        if (channel->header.bytes > WEFT_MAX_FRAME_BYTES) {
            channel->error = EPROTO;
            return weft_fail(WEFT_REMOTE_ERROR, 0, "it sent a message of impossible length");
        }
        channel->frame = calloc(1, sizeof(struct weft_frame) + channel->header.bytes + 1);
        if (!channel->frame)
            return weft_fail_memory();
        channel->frame->header = channel->header;
    }
    status = fill(channel, channel->frame->data, channel->header.bytes);
    if (status == WEFT_OK) {
        *frame = channel->frame;
        channel->frame = NULL;
    }
    return status;
}

int weft_channel_watch(const struct weft_channel *channel, struct pollfd *fds)
{
    if (channel->dialer)
        return weft_dialer_watch(channel->dialer, fds);
    fds[0] = (struct pollfd){ channel->fd,
                              weft_channel_is_flushed(channel) ? POLLIN : POLLIN | POLLOUT, 0 };
    return 1;
}

void weft_channel_close(struct weft_channel *channel)
{
    weft_dialer_close(channel->dialer);
    weft_socket_close(channel->fd);
    free(channel->out.items);
    free(channel->frame);
    weft_channel_adopt(channel, -1);
}
