#include "net_tcp/rejoin.h"

#include <errno.h>
#include <stdlib.h>

#include "net_tcp/failover.h"
#include "net_tcp/multipath_send.h"

#define DIAL_NS (2 * TCP_SECOND) /* a new try is quicker than the kernel's later ones */
#define PAUSE_NS (250 * TCP_MILLISECOND)
#define HOPELESS_PAUSE_NS (30 * TCP_SECOND)

weft_status tcp_arrivals_accept(struct tcp *tcp, struct weft_listener *listener,
                                struct tcp_arrival **list)
{
    weft_status status;

    for (int fd; (status = tcp->services->accept(listener, &fd)) == WEFT_OK;) {
        struct tcp_arrival *arrival = malloc(sizeof(*arrival));
        if (!arrival) {
            tcp_socket_close(fd);
            return tcp->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot accept a peer");
        }
        *arrival = (struct tcp_arrival){ *list, fd, .since = tcp_now() };
        *list = arrival;
    }
    return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
}

struct tcp_arrival *tcp_arrivals_next(struct tcp_arrival **list, size_t bytes)
{
    for (struct tcp_arrival *each; (each = *list);) {
        weft_status status = tcp_socket_read_whole(each->fd, &each->hello, bytes, &each->got);
        if (status == WEFT_IN_PROGRESS) {
            list = &each->next;
            continue;
        }
        *list = each->next;
        if (status == WEFT_OK && each->hello.magic == TCP_MAGIC)
            return each;
        tcp_socket_close(each->fd);
        free(each);
    }
    return NULL;
}

void tcp_arrivals_close(struct tcp_arrival **list)
{
    for (struct tcp_arrival *each; (each = *list);) {
        *list = each->next;
        tcp_socket_close(each->fd);
        free(each);
    }
}

static void take_join(struct tcp *tcp, const struct tcp_join *join, int fd)
{
    static const struct tcp_chunk_header closed = { .magic = TCP_MAGIC };
    struct tcp_connection *connection = tcp->monitored;

    while (connection && (connection->is_dialer || connection->id != join->id))
        connection = connection->next;
    if (!connection || join->path >= (uint32_t)connection->path_count ||
        !connection->paths[join->path].interface) {
        tcp_socket_write_whole(fd, &closed, sizeof(closed));
        tcp_socket_close(fd);
        return;
    }
    pthread_mutex_lock(&connection->lock);
    tcp_path_resume(connection, &connection->paths[join->path], fd);
    tcp_multipath_push(connection);
    pthread_mutex_unlock(&connection->lock);
}

/* A socket that cannot be accepted now is dialed again. */
void tcp_rejoin_accept(struct tcp *tcp)
{
    for (int i = 0; i < tcp->interface_count; i++)
        if (tcp->interfaces[i].listener)
            tcp_arrivals_accept(tcp, tcp->interfaces[i].listener, &tcp->joins);
    for (struct tcp_arrival *each; (each = tcp_arrivals_next(&tcp->joins, sizeof(each->join)));) {
        take_join(tcp, &each->join, each->fd);
        free(each);
    }
}

static void dial(struct tcp_connection *connection, struct tcp_path *path, uint64_t now)
{
    const struct weft_services *services = connection->tcp->services;
    struct tcp_join join = { TCP_MAGIC, connection->id, (uint32_t)(path - connection->paths) };
    weft_status status = WEFT_OK;
    int fd = -1;

    if (!path->dialer) {
        path->dial_at = now;
        status = services->dial_on(path->interface->base, &path->peer.address, &path->dialer);
    }
    if (status == WEFT_OK)
        status = services->dial_test(path->dialer, &fd);
    if (status == WEFT_IN_PROGRESS && now - path->dial_at < DIAL_NS)
        return;
    services->close_dialer(path->dialer);
    path->dialer = NULL;
    if (status == WEFT_OK && tcp_socket_write_whole(fd, &join, sizeof(join)))
        tcp_path_resume(connection, path, fd);
    else
        tcp_socket_close(fd);
    path->dial_at = now + (path->is_routed && !path->has_worked ? HOPELESS_PAUSE_NS : PAUSE_NS);
}

bool tcp_rejoin_dial(struct tcp_connection *connection, uint64_t now)
{
    bool is_expected = false;

    for (int i = 0; i < connection->path_count; i++) {
        struct tcp_path *path = &connection->paths[i];
        if (path->socket.fd >= 0 || !path->interface || connection->multipath->has_peer_closed)
            continue;
        if (connection->is_dialer && path->interface->has_carrier && now >= path->dial_at)
            dial(connection, path, now);
        is_expected |= now - connection->multipath->made_at < TCP_PROMPT_NS;
    }
    return is_expected ||
           (connection->tcp->joins && now < connection->tcp->joins->since + TCP_PROMPT_NS);
}
