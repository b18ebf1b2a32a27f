#include "net_tcp/failover.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net_tcp/multipath_recv.h"
#include "net_tcp/multipath_send.h"

#define DETOUR_NS TCP_SECOND       /* without a tied path, before the routes' own choice is used */
#define REJOIN_NS (3 * TCP_SECOND) /* that a live peer needs to replace a socket */

/*
 * The peer forgets what this kernel has acknowledged, so all that is read first. After the
 * shutdown, the kernel answers further data with a reset and acknowledges none of it.
 */
void tcp_path_stop(struct tcp_connection *connection, struct tcp_path *path)
{
    struct linger reset = { .l_onoff = 1 };
    struct tcp_health last = tcp_socket_figures(path->socket.fd);

    tcp_multipath_take_back(connection, path);
    cast_set_usable(&connection->multipath->cast, (int)(path - connection->paths), false);
    shutdown(path->socket.fd, SHUT_RDWR);
    tcp_multipath_drain(connection, path);
    setsockopt(path->socket.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    close(path->socket.fd);
    path->socket.fd = -1;
    tcp_choose_paths(connection);
    path->retransmits += last.retransmits;
    for (int sends = 0; sends < 2; sends++)
        path->bytes[sends] += last.bytes[sends];
}

void tcp_path_resume(struct tcp_connection *connection, struct tcp_path *path, int fd)
{
    char name[TCP_NAME_BYTES];

    if (path->socket.fd >= 0)
        tcp_path_stop(connection, path);
    tcp_path_start(connection, path, fd);
    if (path->is_reported) {
        path->is_reported = false;
        path->interface->failed_paths--;
        connection->tcp->services->log(WEFT_LOG_INFO, "the link from %s works again",
                                       tcp_path_name(connection, path, name));
    }
}

static int count_tied_paths(const struct tcp_connection *connection)
{
    int count = 0;

    for (int i = 0; i < connection->path_count; i++)
        count += connection->paths[i].interface && connection->paths[i].socket.fd >= 0;
    return count;
}

/* An interface's outage is one warning, however many peers it cuts off. */
static void report(struct tcp_connection *connection, struct tcp_path *path, const char *event,
                   const char *cause)
{
    char name[TCP_NAME_BYTES];

    path->is_reported = true;
    connection->tcp->services->log(path->interface->failed_paths++ ? WEFT_LOG_INFO : WEFT_LOG_WARN,
                                   "the link from %s %s, so the others take over: %s",
                                   tcp_path_name(connection, path, name), event, cause);
}

static const char *cause_of_silence(const struct tcp_path *path)
{
    if (path->interface && !path->interface->has_carrier)
        return "the interface is down or has no carrier";
    if (!path->has_worked && path->interface &&
        (path->interface->shares_subnet || path->peer.shares_subnet))
        return "NICs that share a subnet need net.ipv4.conf.all.arp_ignore=1, and rp_filter 0 or 2";
    return "the peer does not answer there; check the cables, switches and firewalls";
}

/* The last path is kept: TCP's own retries may outlast the outage. */
static bool fail_over(struct tcp_connection *connection, struct tcp_path *path)
{
    if (count_tied_paths(connection) <= (path->interface != NULL))
        return false;
    tcp_path_stop(connection, path);
    if (path->interface) {
        path->failovers++;
        report(connection, path, "has failed", cause_of_silence(path));
    }
    return true;
}

static uint64_t nanoseconds(double seconds)
{
    return (uint64_t)(seconds * (double)TCP_SECOND);
}

void tcp_failover_follow(struct tcp_connection *connection, const struct tcp_path *silent)
{
    uint64_t patience = nanoseconds(connection->tcp->config->failover_timeout);

    for (int i = 0; i < connection->path_count; i++) {
        struct tcp_path *path = &connection->paths[i];
        if (path->socket.fd >= 0 && path->interface == silent->interface &&
            memcmp(path->peer.ip, silent->peer.ip, sizeof(path->ip)) == 0 &&
            tcp_socket_figures(path->socket.fd).quiet_ns >= patience)
            fail_over(connection, path);
    }
}

/* Returns whether it has been left for its silence. */
static bool check_path(struct tcp_connection *connection, struct tcp_path *path, uint64_t now)
{
    const struct tcp_config *config = connection->tcp->config;
    double timeout = connection->tcp->services->host_timeout;
    struct tcp_health health = tcp_socket_health(&path->socket, now);

    if (path->has_ended || !health.is_established) {
        tcp_path_stop(connection, path);
        connection->multipath->was_reset = health.quiet_ns < REJOIN_NS;
        return false;
    }
    bool is_silent = health.silent_ns && health.silent_ns >= nanoseconds(config->failover_timeout);
    if ((is_silent || (path->interface && !path->interface->has_carrier)) &&
        fail_over(connection, path))
        return is_silent;
    if (health.silent_ns >= nanoseconds(timeout))
        tcp_connection_fail(connection, path, WEFT_REMOTE_ERROR,
                            "no link is left, and this last one has been silent for %g s "
                            "(wait.host_timeout): %s",
                            timeout, cause_of_silence(path));
    return false;
}

static void do_without_tied_paths(struct tcp_connection *connection, uint64_t waited)
{
    const struct tcp_config *config = connection->tcp->config;
    double timeout = connection->tcp->services->host_timeout;
    struct tcp_multipath *multipath = connection->multipath;
    struct tcp_path *first = connection->paths;
    int last = connection->path_count - 1;
    bool has_detour = connection->paths[last].socket.fd >= 0;

    if (has_detour && config->other_routes) {
        if (waited > DETOUR_NS && !multipath->cast.usable[last]) {
            cast_set_usable(&multipath->cast, last, true);
            if (strcmp(first->device, connection->paths[last].device) != 0)
                tcp_path_strays(connection, &connection->paths[last], first->device);
        }
    } else if (multipath->has_peer_closed || (multipath->was_reset && waited > REJOIN_NS)) {
        tcp_connection_fail(connection, first, WEFT_REMOTE_ERROR,
                            "the connection has closed; see the peer's log");
    } else if (waited > (first->has_worked ? nanoseconds(timeout) : REJOIN_NS) ||
               (!first->has_worked && last <= 1 && !first->interface->has_carrier &&
                !connection->paths[last].interface)) {
        tcp_connection_fail(connection, first, WEFT_REMOTE_ERROR, "cannot connect: %s",
                            cause_of_silence(first));
    }
}

const struct tcp_path *tcp_failover_check(struct tcp_connection *connection, uint64_t now)
{
    struct tcp_multipath *multipath = connection->multipath;
    int last = connection->path_count - 1;
    const struct tcp_path *silent = NULL;

    for (struct tcp_path *path = connection->paths; path <= connection->paths + last; path++) {
        if (path->socket.fd >= 0 && check_path(connection, path, now))
            silent = path;
        bool is_missed =
            !path->is_routed || (!path->stands_by[true] && !tcp_has_own_path(connection, true));
        if (!path->has_worked && is_missed && !path->is_reported &&
            now - multipath->made_at > REJOIN_NS && count_tied_paths(connection))
            report(connection, path, "cannot be connected", cause_of_silence(path));
    }
    if (!count_tied_paths(connection)) {
        do_without_tied_paths(connection, now - multipath->had_path_at);
        return NULL;
    }
    multipath->had_path_at = now;
    tcp_choose_paths(connection);
    if (!connection->paths[last].interface && multipath->cast.usable[last])
        cast_set_usable(&multipath->cast, last, false);
    return silent;
}
