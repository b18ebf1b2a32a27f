#include "base/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/error.h"
#include "base/handshake.h"
#include "base/interfaces.h"

#define MAX_PENDING (WEFT_LISTENER_FDS - 1)
#define PROOF_SECONDS 2.0 /* that a dialer which has been answered keeps its place for */

/* A connection that has yet to show the secret. */
struct pending {
    int fd;
    double answered_at; /* or 0 */
    size_t received;    /* of the message that is due */
    struct weft_handshake handshake;
};

struct weft_listener {
    int fd;
    struct weft_address address;
    int npending;
    struct pending pending[MAX_PENDING]; /* oldest first */
};

/* One address is bound as it is; several need the wildcard of a family that covers them. */
static socklen_t binding_for(const struct weft_address *address, union weft_sockaddr *binding)
{
    uint8_t ip[16];

    memcpy(ip, address->ips[0], sizeof(ip));
    for (int i = 0; address->count > 1 && i < address->count; i++) {
        size_t kept = weft_ip_is_v4(address->ips[i]) ? 12 : 0;
        memset(ip + kept, 0, sizeof(ip) - kept);
    }
    return weft_ip_to_sockaddr(ip, address->port, binding);
}

static weft_status open_listener(const struct weft_interface *only, struct weft_address *address,
                                 struct weft_listener **listener)
{
    union weft_sockaddr binding;
    socklen_t length = binding_for(address, &binding);
    char text[INET6_ADDRSTRLEN];

    int fd = weft_socket_open(binding.any.sa_family);
    if (fd < 0)
        return weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot open a socket; check ulimit -n");
    weft_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    weft_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, address->port != 0);
    if (only)
        weft_socket_bind_device(fd, only);
    if (bind(fd, &binding.any, length) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &binding.any, &length) != 0) {
        int error = errno;
        close(fd);
        return weft_fail(WEFT_SYSTEM_ERROR, error,
                         "cannot listen on %s port %d; choose another port or socket.ifname",
                         weft_ip_text(address->ips[0], text), address->port);
    }
    *listener = calloc(1, sizeof(**listener));
    if (!*listener) {
        close(fd);
        return weft_fail_memory();
    }
    (*listener)->fd = fd;
    (*listener)->address = *address;
    address->port = ntohs(binding.v4.sin_port); /* at the same place in both families */
    return WEFT_OK;
}

weft_status weft_listener_open(struct weft_address *address, struct weft_listener **listener)
{
    return open_listener(NULL, address, listener);
}

weft_status weft_listener_open_on(const struct weft_interface *interface,
                                  struct weft_address *address, struct weft_listener **listener)
{
    weft_status status = weft_address_make((struct weft_interface[2]){ *interface }, 1, 0, address);
    return status == WEFT_OK ? open_listener(interface, address, listener) : status;
}

static int take_pending(struct weft_listener *listener, int index)
{
    int fd = listener->pending[index].fd;
    listener->npending--;
    memmove(&listener->pending[index], &listener->pending[index + 1],
            (size_t)(listener->npending - index) * sizeof(struct pending));
    return fd;
}

/* WEFT_OK: it has shown the secret. WEFT_IN_PROGRESS: undecided. Anything else: a stranger. */
static weft_status shake_hands(const struct weft_listener *listener, struct pending *pending)
{
    struct weft_handshake *handshake = &pending->handshake;
    char *due = pending->answered_at ? (char *)handshake->proof : (char *)&handshake->opening;
    size_t bytes = pending->answered_at ? sizeof(handshake->proof) : sizeof(handshake->opening);

    ssize_t got = recv(pending->fd, due + pending->received, bytes - pending->received, 0);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? WEFT_IN_PROGRESS : WEFT_REMOTE_ERROR;
    pending->received += (size_t)got;
    if (pending->received < bytes)
        return WEFT_IN_PROGRESS;
    if (pending->answered_at)
        return weft_handshake_is_proved(handshake, &listener->address) ? WEFT_OK
                                                                       : WEFT_REMOTE_ERROR;
    if (weft_handshake_answer(handshake, &listener->address, pending->fd) != WEFT_OK)
        return WEFT_REMOTE_ERROR;
    pending->answered_at = weft_now();
    pending->received = 0;
    weft_socket_tune(pending->fd);
    ssize_t sent = send(pending->fd, &handshake->answer, sizeof(handshake->answer), MSG_NOSIGNAL);
    return sent == sizeof(handshake->answer) ? WEFT_IN_PROGRESS : WEFT_REMOTE_ERROR;
}

static bool find_peer_from(struct weft_listener *listener, int first, int *fd)
{
    for (int i = first; i < listener->npending;) {
        weft_status status = shake_hands(listener, &listener->pending[i]);
        if (status == WEFT_OK) {
            *fd = take_pending(listener, i);
            return true;
        }
        if (status == WEFT_IN_PROGRESS)
            i++;
        else
            weft_socket_close(take_pending(listener, i));
    }
    return false;
}

/*
 * Silent connections must not keep peers out. A peer that is pushed out dials again, unless its
 * proof is already on the way; so one that has been answered is given time.
 */
static int first_to_push_out(const struct weft_listener *listener)
{
    for (int i = 0; i < listener->npending; i++)
        if (!listener->pending[i].answered_at ||
            weft_now() - listener->pending[i].answered_at > PROOF_SECONDS)
            return i;
    return -1;
}

static bool can_take_another(const struct weft_listener *listener)
{
    return listener->npending < MAX_PENDING || first_to_push_out(listener) >= 0;
}

weft_status weft_listener_accept(struct weft_listener *listener, int *fd)
{
    if (find_peer_from(listener, 0, fd))
        return WEFT_OK;
    for (int taken = 0; taken < MAX_PENDING && can_take_another(listener); taken++) {
        int new_fd = WEFT_PRIVATE_DESCRIPTOR(
            accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (new_fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
            return weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot accept a peer; raise ulimit -n");
        if (new_fd < 0)
            break;
        if (listener->npending == MAX_PENDING)
            weft_socket_close(take_pending(listener, first_to_push_out(listener)));
        listener->pending[listener->npending++] = (struct pending){ .fd = new_fd };
        if (find_peer_from(listener, listener->npending - 1, fd))
            return WEFT_OK;
    }
    return WEFT_IN_PROGRESS;
}

int weft_listener_take_marked(struct weft_listener *listener, uint64_t mark)
{
    for (int i = 0; i < listener->npending; i++)
        if (listener->pending[i].received == WEFT_SECRET_BYTES &&
            memcmp(&listener->pending[i].handshake, &mark, sizeof(mark)) == 0)
            return take_pending(listener, i);
    return -1;
}

int weft_listener_watch(const struct weft_listener *listener, struct pollfd *fds)
{
    fds[0] =
        (struct pollfd){ .fd = can_take_another(listener) ? listener->fd : -1, .events = POLLIN };
    for (int i = 0; i < listener->npending; i++)
        fds[i + 1] = (struct pollfd){ .fd = listener->pending[i].fd, .events = POLLIN };
    return listener->npending + 1;
}

void weft_listener_close(struct weft_listener *listener)
{
    if (!listener)
        return;
    for (int i = 0; i < listener->npending; i++)
        weft_socket_close(listener->pending[i].fd);
    weft_socket_close(listener->fd);
    free(listener);
}
