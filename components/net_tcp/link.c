#include "net_tcp/link.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "net_tcp/monitor.h"
#include "net_tcp/multipath_recv.h"
#include "net_tcp/multipath_send.h"

#define POLLS_PER_CHECK 128
#define TIMED_BYTES 4096 /* a reader that waits looks out for the acknowledgement of this much */

static struct tcp_connection *connection_of(void *link)
{
    return ((struct tcp_link *)link)->connection;
}

/* One path */

static __attribute__((noinline)) weft_status check_silence(struct tcp_connection *connection)
{
    double timeout = connection->tcp->services->host_timeout;
    struct tcp_health health = tcp_socket_health(&connection->paths->socket, tcp_now());

    if ((double)health.silent_ns >= timeout * (double)TCP_SECOND)
        tcp_connection_fail(connection, connection->paths, WEFT_REMOTE_ERROR,
                            "the peer has not answered for %g s (wait.host_timeout); check that "
                            "host and the link to it",
                            timeout);
    return tcp_connection_status(connection);
}

static weft_status account(struct tcp_connection *connection, ssize_t result, size_t *moved)
{
    int error = result < 0 ? errno : 0;

    *moved = result > 0 ? (size_t)result : 0;
    if (result > 0)
        return WEFT_OK;
    if (error == EAGAIN)
        return ++connection->idle_polls % POLLS_PER_CHECK ? WEFT_OK : check_silence(connection);
    bool is_local = error == EFAULT || error == ENOMEM || error == ENOBUFS;
    tcp_connection_fail(connection, connection->paths,
                        is_local ? WEFT_SYSTEM_ERROR : WEFT_REMOTE_ERROR, "%s%s%s",
                        is_local ? "the kernel refused the buffer; check its size"
                                 : "the connection has closed; see the peer's log",
                        error ? ": " : "", error ? strerror(error) : "");
    return tcp_connection_status(connection);
}

static weft_status write_socket(struct framed_link *link, const struct iovec parts[2],
                                size_t *moved)
{
    struct tcp_connection *connection = connection_of(link);
    struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = 2 };
    /* A message's last few bytes would otherwise cost as much as a full segment of 64 KiB. */
    int flags = MSG_NOSIGNAL | (link->has_more ? MSG_MORE : 0);

    return account(connection, sendmsg(connection->paths->socket.fd, &message, flags), moved);
}

static weft_status read_socket(struct framed_link *link, void *to, size_t bytes, size_t *moved)
{
    struct tcp_connection *connection = connection_of(link);
    return account(connection, tcp_socket_read(&connection->paths->socket, to, bytes), moved);
}

/* Several paths */

static weft_status write_paths(struct framed_link *link, const struct iovec parts[2], size_t *moved)
{
    struct tcp_connection *connection = connection_of(link);

    pthread_mutex_lock(&connection->lock);
    *moved = tcp_multipath_write(connection, parts);
    weft_status status = *moved ? WEFT_OK : tcp_connection_status(connection);
    pthread_mutex_unlock(&connection->lock);
    return status;
}

/* What came before a failure is still delivered. */
static weft_status read_paths(struct framed_link *link, void *to, size_t bytes, size_t *moved)
{
    struct tcp_connection *connection = connection_of(link);
    weft_status status = WEFT_OK;

    pthread_mutex_lock(&connection->lock);
    *moved = tcp_multipath_read(connection, to, bytes);
    if (!*moved) {
        tcp_multipath_collect(connection, TIMED_BYTES);
        tcp_multipath_push(connection);
        status = tcp_connection_status(connection);
    }
    pthread_mutex_unlock(&connection->lock);
    return status;
}

static struct tcp_link *open_direction(struct tcp_connection *connection, bool sends)
{
    static const struct pipe_ops pipes[] = { { write_socket, read_socket },
                                             { write_paths, read_paths } };
    struct tcp_link *link = &connection->links[sends];

    framed_link_init(&link->framed, connection->tcp->services,
                     &pipes[connection->multipath != NULL], sends);
    link->connection = connection;
    connection->open_links++;
    return link;
}

struct tcp_link *tcp_link_open(struct tcp_connection *connection)
{
    return open_direction(connection, connection->is_dialer);
}

void *tcp_link_reverse(void *link)
{
    struct tcp_connection *connection = connection_of(link);

    pthread_mutex_lock(&connection->tcp->lock);
    link = open_direction(connection, !connection->is_dialer);
    pthread_mutex_unlock(&connection->tcp->lock);
    return link;
}

static void describe(const struct tcp_link *link, int index, struct weft_net_path *path)
{
    const struct tcp_connection *connection = link->connection;
    const struct tcp_path *own = &connection->paths[index];
    struct tcp_health health = tcp_socket_figures(own->socket.fd);
    const struct cast *cast = connection->multipath ? &connection->multipath->cast : NULL;
    char ip[INET6_ADDRSTRLEN];

    snprintf(path->device, sizeof(path->device), "%s", own->device);
    snprintf(path->peer_device, sizeof(path->peer_device), "%s",
             *own->peer.name ? own->peer.name : tcp_ip_text(own->peer.ip, ip));
    snprintf(path->peer_host, sizeof(path->peer_host), "%s", connection->peer_host);
    path->usable = !cast || cast->usable[index] || (own->stands_by[true] && own->socket.fd >= 0);
    path->weight = cast ? cast_share(cast, index) : 1;
    path->mbit = !link->framed.sends ? 0 : cast ? cast_mbit(cast, index) : health.mbit;
    path->bytes = own->bytes[link->framed.sends] + health.bytes[link->framed.sends];
    path->retransmits = link->framed.sends ? own->retransmits + health.retransmits : 0;
    path->failovers = own->failovers;
}

/* A first socket that only stands by is no path, and nor is a guess that never connected. */
static bool is_shown(const struct tcp_connection *connection, int index)
{
    const struct tcp_path *path = &connection->paths[index];

    if (connection->multipath && !path->interface)
        return connection->multipath->cast.usable[index];
    return path->has_worked || !path->is_routed;
}

bool tcp_link_path(void *link, int index, struct weft_net_path *path)
{
    struct tcp_connection *connection = connection_of(link);
    int at = 0;

    pthread_mutex_lock(&connection->lock);
    while (at < connection->path_count && (!is_shown(connection, at) || index-- != 0))
        at++;
    if (at < connection->path_count)
        describe(link, at, path);
    pthread_mutex_unlock(&connection->lock);
    return at < connection->path_count;
}

void tcp_link_close(void *link)
{
    if (!link)
        return;
    struct tcp_connection *connection = connection_of(link);
    struct tcp *tcp = connection->tcp;

    pthread_mutex_lock(&tcp->lock);
    if (--connection->open_links == 0)
        tcp_monitor_release(connection);
    pthread_mutex_unlock(&tcp->lock);
}
