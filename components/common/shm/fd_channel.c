#include "common/shm/fd_channel.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/shm/segment.h"

#define MAX_PENDING 1024

struct fd_channel {
    const struct weft_services *services;
    struct fd_channel_address address;
    int fd;
    int npending;
    int pending[MAX_PENDING]; /* connected, but yet to send */
};

/* A message with room for one descriptor. */
struct fd_message {
    struct {
        uint64_t secret[2];
        char note[FD_NOTE_BYTES];
    } payload;
    struct iovec part;
    struct msghdr header;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void prepare(struct fd_message *message)
{
    memset(message, 0, sizeof(*message));
    message->part = (struct iovec){ &message->payload, sizeof(message->payload) };
    message->header.msg_iov = &message->part;
    message->header.msg_iovlen = 1;
    message->header.msg_control = message->control;
    message->header.msg_controllen = sizeof(message->control);
}

/* In the abstract namespace, which leaves no file behind. */
static struct sockaddr_un socket_name(const struct fd_channel_address *address)
{
    struct sockaddr_un name = { .sun_family = AF_UNIX };
    snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft-%016" PRIx64 "%016" PRIx64,
             address->name[0], address->name[1]);
    return name;
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool is_same_user(int fd)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

weft_status fd_channel_open(const struct weft_services *services,
                            struct fd_channel_address *address, struct fd_channel **channel)
{
    if (getrandom(address, sizeof(*address), 0) != sizeof(*address))
        return services->fail(WEFT_SYSTEM_ERROR, errno, "cannot make a secret; allow getrandom");
    struct sockaddr_un name = socket_name(address);
    struct fd_channel *made = calloc(1, sizeof(*made));
    if (!made)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open a local socket");

    made->services = services;
    made->address = *address;
    made->fd = new_socket();
    if (made->fd < 0 || bind(made->fd, (struct sockaddr *)&name, sizeof(name)) != 0 ||
        listen(made->fd, SOMAXCONN) != 0) {
        weft_status status =
            services->fail(WEFT_SYSTEM_ERROR, errno, "cannot open a local socket; check ulimit -n");
        fd_channel_close(made);
        return status;
    }
    *channel = made;
    return WEFT_OK;
}

weft_status fd_channel_send_note(const struct weft_services *services,
                                 const struct fd_channel_address *address, const void *note,
                                 size_t bytes, int fd)
{
    struct sockaddr_un name = socket_name(address);
    struct fd_message message;
    int error = 0;

    prepare(&message);
    memcpy(message.payload.secret, address->secret, sizeof(address->secret));
    memcpy(message.payload.note, note, bytes);
    struct cmsghdr *rights = (struct cmsghdr *)message.control;
    *rights = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
    memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
    if (fd < 0)
        message.header.msg_controllen = 0;

    int connection = new_socket();
    if (connection < 0)
        return services->fail(WEFT_SYSTEM_ERROR, errno,
                              "cannot open a local socket; check ulimit -n");
    bool connected = connect(connection, (struct sockaddr *)&name, sizeof(name)) == 0;
    if (connected && !is_same_user(connection))
        error = EACCES;
    else if (!connected || sendmsg(connection, &message.header, MSG_NOSIGNAL) < 0)
        error = errno;
    close(connection);

    if (error == EAGAIN || error == ETOOMANYREFS)
        return WEFT_IN_PROGRESS;
    if (error)
        return services->fail(WEFT_REMOTE_ERROR, error,
                              "cannot pass shared memory to a rank of this host; see its log");
    return WEFT_OK;
}

/* WEFT_IN_PROGRESS: nothing sent yet. WEFT_REMOTE_ERROR: a stranger, or nothing to be had. */
static weft_status read_message(const struct fd_channel *channel, int connection, void *note,
                                size_t bytes, int *fd)
{
    struct fd_message message;

    prepare(&message);
    ssize_t got = recvmsg(connection, &message.header, MSG_CMSG_CLOEXEC);
    /* Linux reports an end of file if the message and the close both come during that call. */
    if (got == 0) {
        prepare(&message);
        got = recvmsg(connection, &message.header, MSG_CMSG_CLOEXEC);
    }
    if (got < 0 && errno == EAGAIN)
        return WEFT_IN_PROGRESS;

    struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message.header) : NULL;
    int fds[2] = { -1, -1 }; /* the control buffer's padding can hold a second */
    if (rights && rights->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    bool genuine =
        got == sizeof(message.payload) &&
        memcmp(message.payload.secret, channel->address.secret, sizeof(uint64_t[2])) == 0;
    for (int i = genuine; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    if (!genuine)
        return WEFT_REMOTE_ERROR;
    memcpy(note, message.payload.note, bytes);
    *fd = fds[0] < 0 ? -1 : segment_lift_descriptor(fds[0]);
    if (*fd < 0 && (fds[0] >= 0 || message.header.msg_flags & MSG_CTRUNC))
        return channel->services->fail(WEFT_SYSTEM_ERROR, EMFILE,
                                       "cannot take a peer's shared memory; raise ulimit -n");
    return WEFT_OK;
}

weft_status fd_channel_take_note(struct fd_channel *channel, void *note, size_t bytes, int *fd)
{
    bool has_room = channel->npending < MAX_PENDING;
    int connection = has_room ? accept4(channel->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;

    if (has_room && connection < 0 && (errno == EMFILE || errno == ENFILE))
        return channel->services->fail(WEFT_SYSTEM_ERROR, errno,
                                       "cannot take a peer's shared memory; raise ulimit -n");
    if (connection >= 0 && is_same_user(connection))
        channel->pending[channel->npending++] = connection;
    else if (connection >= 0)
        close(connection);

    for (int *at = channel->pending; at < channel->pending + channel->npending;) {
        weft_status status = read_message(channel, *at, note, bytes, fd);
        if (status == WEFT_IN_PROGRESS) {
            at++;
            continue;
        }
        close(*at);
        channel->npending--;
        memmove(at, at + 1, (size_t)(channel->pending + channel->npending - at) * sizeof(*at));
        if (status != WEFT_REMOTE_ERROR)
            return status;
    }
    return WEFT_IN_PROGRESS;
}

weft_status fd_channel_send(const struct weft_services *services,
                            const struct fd_channel_address *address, int32_t label, int fd)
{
    return fd_channel_send_note(services, address, &label, sizeof(label), fd);
}

weft_status fd_channel_take(struct fd_channel *channel, int32_t *label, int *fd)
{
    return fd_channel_take_note(channel, label, sizeof(*label), fd);
}

void fd_channel_wait(struct fd_channel *channel, int milliseconds)
{
    struct pollfd watched[1 + MAX_PENDING];

    watched[0] = (struct pollfd){ .fd = channel->fd, .events = POLLIN };
    for (int i = 0; i < channel->npending; i++)
        watched[1 + i] = (struct pollfd){ .fd = channel->pending[i], .events = POLLIN };
    poll(watched, 1 + (nfds_t)channel->npending, milliseconds);
}

void fd_channel_interrupt(struct fd_channel *channel)
{
    shutdown(channel->fd, SHUT_RDWR);
}

void fd_channel_close(struct fd_channel *channel)
{
    if (!channel)
        return;
    for (int i = 0; i < channel->npending; i++)
        close(channel->pending[i]);
    if (channel->fd >= 0)
        close(channel->fd);
    free(channel);
}
