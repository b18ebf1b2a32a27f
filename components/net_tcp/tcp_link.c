#include "net_tcp/tcp_link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/framing/framing.h"

#define READ_AHEAD_BYTES 8192

struct tcp_link {
    struct framed_link framed;
    int fd;
    size_t ahead_start, ahead_end;
    char ahead[READ_AHEAD_BYTES]; /* so that a header and a small payload cost one system call */
};

static weft_status account(const struct tcp_link *link, ssize_t result, size_t *moved)
{
    *moved = result > 0 ? (size_t)result : 0;
    if (result > 0 || (result < 0 && errno == EAGAIN))
        return WEFT_OK;
    bool is_local = result < 0 && (errno == EFAULT || errno == ENOMEM || errno == ENOBUFS);
    return link->framed.services->fail(is_local ? WEFT_SYSTEM_ERROR : WEFT_REMOTE_ERROR,
                                       result < 0 ? errno : 0,
                                       is_local ? "the kernel refused the buffer; check its size"
                                                : "the connection has closed; see the peer's log");
}

static weft_status tcp_write(struct framed_link *framed, const struct iovec parts[2], size_t *moved)
{
    struct tcp_link *link = (struct tcp_link *)framed;
    struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = 2 };

    return account(link, sendmsg(link->fd, &message, MSG_NOSIGNAL), moved);
}

static weft_status tcp_read(struct framed_link *framed, void *to, size_t bytes, size_t *moved)
{
    struct tcp_link *link = (struct tcp_link *)framed;

    if (link->ahead_start == link->ahead_end) {
        if (bytes >= READ_AHEAD_BYTES)
            return account(link, recv(link->fd, to, bytes, 0), moved);
        link->ahead_start = 0;
        weft_status status =
            account(link, recv(link->fd, link->ahead, READ_AHEAD_BYTES, 0), &link->ahead_end);
        if (status != WEFT_OK)
            return status;
    }
    *moved = MIN(bytes, link->ahead_end - link->ahead_start);
    memcpy(to, link->ahead + link->ahead_start, *moved);
    link->ahead_start += *moved;
    return WEFT_OK;
}

weft_status tcp_link_open(const struct weft_services *services, int fd, bool sends,
                          size_t buffer_bytes, void **link)
{
    static const struct pipe_ops pipe = { tcp_write, tcp_read };
    int bytes = (int)buffer_bytes;

    struct tcp_link *made = calloc(1, sizeof(*made));
    if (!made) {
        close(fd);
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    }
    if (bytes)
        setsockopt(fd, SOL_SOCKET, sends ? SO_SNDBUF : SO_RCVBUF, &bytes, sizeof(bytes));
    framed_link_init(&made->framed, services, &pipe, sends);
    made->fd = fd;
    *link = made;
    return WEFT_OK;
}

void tcp_link_close(void *link)
{
    struct tcp_link *self = link;

    if (!self)
        return;
    shutdown(self->fd, SHUT_RDWR); /* a forked child may hold the descriptor too */
    close(self->fd);
    free(self);
}
