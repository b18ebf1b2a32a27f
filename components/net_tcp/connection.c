#include "net_tcp/connection.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LARGE_CHUNK_BYTES 16384 /* from here on chunks are alike, and are used again */
#define MOST_SPARE_CHUNKS 32

const char *tcp_path_name(const struct tcp_connection *connection, const struct tcp_path *path,
                          char name[TCP_NAME_BYTES])
{
    char ips[2][INET6_ADDRSTRLEN];

    snprintf(name, TCP_NAME_BYTES, "%s %s (%s) to %s %s%s(%s)", connection->tcp->host, path->device,
             tcp_ip_text(path->ip, ips[0]), connection->peer_host, path->peer.name,
             *path->peer.name ? " " : "", tcp_ip_text(path->peer.ip, ips[1]));
    return name;
}

void tcp_connection_fail(struct tcp_connection *connection, const struct tcp_path *path,
                         weft_status status, const char *format, ...)
{
    char name[TCP_NAME_BYTES];
    char cause[256];
    va_list arguments;

    if (connection->failure != WEFT_OK)
        return;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    snprintf(connection->failure_text, sizeof(connection->failure_text), "from %s: %s",
             tcp_path_name(connection, path, name), cause);
    connection->failure = status;
}

weft_status tcp_connection_status(const struct tcp_connection *connection)
{
    if (connection->failure == WEFT_OK)
        return WEFT_OK;
    return connection->tcp->services->fail(connection->failure, 0, "%s", connection->failure_text);
}

void tcp_path_strays(struct tcp_connection *connection, const struct tcp_path *path,
                     const char *wanted)
{
    char name[TCP_NAME_BYTES];

    if (connection->tcp->config->other_routes)
        connection->tcp->services->log(WEFT_LOG_WARN,
                                       "%s does not reach the peer, so TCP goes from %s; see "
                                       "`weft doctor`, or choose interfaces with socket.ifname",
                                       wanted, tcp_path_name(connection, path, name));
    else
        tcp_connection_fail(connection, path, WEFT_REMOTE_ERROR,
                            "this is the only route, and it is not by %s; see `weft doctor`",
                            wanted);
}

bool tcp_has_own_path(const struct tcp_connection *connection, bool sends)
{
    for (int i = 0; i < connection->path_count; i++) {
        const struct tcp_path *path = &connection->paths[i];
        if (path->interface && !path->stands_by[sends] && path->socket.fd >= 0)
            return true;
    }
    return false;
}

void tcp_choose_paths(struct tcp_connection *connection)
{
    struct tcp_multipath *multipath = connection->multipath;
    bool needs_standbys =
        !tcp_has_own_path(connection, true) && tcp_now() - multipath->made_at > TCP_PROMPT_NS;

    for (int i = 0; i < connection->path_count; i++) {
        const struct tcp_path *path = &connection->paths[i];
        bool is_chosen = path->socket.fd >= 0 && (!path->stands_by[true] || needs_standbys);
        if (path->interface && is_chosen != multipath->cast.usable[i])
            cast_set_usable(&multipath->cast, i, is_chosen);
    }
}

void tcp_path_start(struct tcp_connection *connection, struct tcp_path *path, int fd)
{
    tcp_socket_configure(fd, connection->tcp, connection->multipath);
    path->socket = (struct tcp_socket){ .fd = fd, .ahead = path->socket.ahead };
    path->has_ended = false;
    path->has_worked = true;
    path->queued = path->written = path->acknowledged = 0;
    path->header_bytes = 0;
    if (!connection->multipath)
        return;
    path->late_ack_bytes = 2 * (size_t)tcp_socket_figures(fd).segment_bytes;
    tcp_choose_paths(connection);
}

static void describe_pair(struct tcp_connection *connection, const struct tcp_device *device,
                          const struct tcp_hello *peer, const struct tcp_pair *pair,
                          struct tcp_path *path)
{
    int own = !connection->is_dialer;

    path->interface = &connection->tcp->interfaces[device->members[pair->members[own]]];
    path->peer = peer->members[pair->members[!own]];
    path->is_routed = pair->is_routed;
    path->stands_by[true] = pair->stands_by[own];
    path->stands_by[false] = pair->stands_by[!own];
    memcpy(path->device, path->interface->base->name, sizeof(path->device));
    memcpy(path->ip, path->interface->base->ip, sizeof(path->ip));
}

/* Returns whether its peer is on this host. */
static bool describe_route(const struct tcp_hello *peer, int fd, struct tcp_path *path)
{
    uint8_t ips[2][16];

    tcp_socket_addresses(fd, ips);
    memcpy(path->ip, ips[0], sizeof(path->ip));
    memcpy(path->peer.ip, ips[1], sizeof(path->ip));
    for (uint32_t i = 0; i < peer->member_count; i++)
        if (memcmp(peer->members[i].ip, ips[1], sizeof(path->ip)) == 0)
            path->peer = peer->members[i];
    bool is_local = memcmp(ips[0], ips[1], sizeof(path->ip)) == 0;
    if (is_local)
        snprintf(path->device, sizeof(path->device), "lo");
    else
        tcp_socket_routed_device(fd, path->device);
    return is_local;
}

static bool has_member(const struct tcp *tcp, const struct tcp_device *device, const char *name)
{
    for (int i = 0; i < device->count; i++)
        if (strcmp(tcp->interfaces[device->members[i]].base->name, name) == 0)
            return true;
    return strcmp(name, "?") == 0;
}

static void start_scheduler(struct tcp_connection *connection)
{
    struct tcp_multipath *multipath = connection->multipath;
    struct cast_settings settings = {
        .parameters = { connection->tcp->config->balance, true, true,
                        connection->tcp->services->stripe_bytes },
    };
    int speeds[TCP_MAX_PAIRS + 1];

    for (int i = 0; i < connection->path_count; i++) {
        const struct tcp_path *path = &connection->paths[i];
        speeds[i] = path->interface ? MIN(path->interface->speed, path->peer.speed)
                                    : connection->tcp->interfaces[0].speed;
    }
    cast_init(&multipath->cast, &settings, connection->path_count, speeds);
    for (int i = 0; i < connection->path_count; i++)
        cast_set_usable(&multipath->cast, i, false);
    multipath->made_at = multipath->had_path_at = tcp_now();
}

/* The links' pools and the read-ahead are left untouched, so that memory follows traffic. */
static struct tcp_connection *allocate(int path_count, bool is_multipath)
{
    size_t each = sizeof(struct tcp_path) + TCP_READ_AHEAD_BYTES;
    struct tcp_connection *made = malloc(sizeof(*made) + (size_t)path_count * each);

    if (!made)
        return NULL;
    memset(made, 0, offsetof(struct tcp_connection, links));
    made->multipath = is_multipath ? calloc(1, sizeof(*made->multipath)) : NULL;
    if (is_multipath && !made->multipath) {
        free(made);
        return NULL;
    }
    pthread_mutex_init(&made->lock, NULL);
    made->path_count = path_count;
    made->paths = (struct tcp_path *)(made + 1);
    for (int i = 0; i < path_count; i++)
        made->paths[i] = (struct tcp_path){
            .socket = { -1, .ahead = (char *)(made->paths + path_count) + i * TCP_READ_AHEAD_BYTES }
        };
    return made;
}

weft_status tcp_connection_create(struct tcp *tcp, const struct tcp_device *device, int fd,
                                  const struct tcp_hello *const hellos[2], bool is_dialer,
                                  struct tcp_connection **connection)
{
    const struct tcp_hello *peer = hellos[is_dialer];
    struct tcp_pairing pairing = tcp_pair_members(hellos[0], hellos[1]);
    struct tcp_connection *made =
        allocate(pairing.count + (pairing.first < 0), tcp_is_multipath(&pairing));
    char name[TCP_NAME_BYTES];

    *connection = made;
    if (!made) {
        tcp_socket_close(fd);
        return tcp->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    }
    made->tcp = tcp;
    made->id = hellos[1]->id;
    made->is_dialer = is_dialer;
    memcpy(made->peer_host, peer->host, sizeof(made->peer_host));
    for (int i = 0; i < pairing.count; i++)
        describe_pair(made, device, peer, &pairing.pairs[i], &made->paths[i]);
    if (made->multipath)
        start_scheduler(made);

    struct tcp_path *first = &made->paths[pairing.first < 0 ? pairing.count : pairing.first];
    if (first->interface && tcp->interface_count > 1)
        tcp_socket_tie(fd, first->device); /* or another would stand in for it unseen */
    if (!first->interface && !describe_route(peer, fd, first) && !made->multipath &&
        !has_member(tcp, device, first->device))
        tcp_path_strays(made, first, device->name);
    if (strcmp(first->device, "lo") == 0)
        tcp_socket_stop_pacing(fd);
    tcp_path_start(made, first, fd);
    for (int i = 0; i < MAX(pairing.count, 1); i++)
        tcp->services->log(WEFT_LOG_INFO, "TCP goes from %s",
                           tcp_path_name(made, &made->paths[i], name));
    return WEFT_OK;
}

static void free_chunks(struct tcp_chunk *chunk)
{
    for (struct tcp_chunk *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
}

void tcp_connection_free(struct tcp_connection *connection)
{
    static const struct tcp_chunk_header closed = { .magic = TCP_MAGIC };
    struct tcp_multipath *multipath = connection->multipath;

    for (int i = 0; i < connection->path_count; i++) {
        struct tcp_path *path = &connection->paths[i];
        if (multipath && path->socket.fd >= 0 && !path->unwritten)
            tcp_socket_write_whole(path->socket.fd, &closed, sizeof(closed));
        if (path->is_reported && path->interface)
            path->interface->failed_paths--;
        tcp_socket_close(path->socket.fd);
        connection->tcp->services->close_dialer(path->dialer);
        free_chunks(path->sent.first);
    }
    if (multipath) {
        free_chunks(multipath->stranded.first);
        free_chunks(multipath->early);
        free_chunks(multipath->spare);
    }
    pthread_mutex_destroy(&connection->lock);
    free(multipath);
    free(connection);
}

struct tcp_chunk *tcp_chunk_new(struct tcp_connection *connection, uint64_t offset, size_t bytes)
{
    struct tcp_multipath *multipath = connection->multipath;
    struct tcp_chunk *chunk = bytes >= LARGE_CHUNK_BYTES ? multipath->spare : NULL;

    if (chunk) {
        multipath->spare = chunk->next;
        multipath->spare_count--;
    } else {
        chunk = malloc(sizeof(*chunk) + (bytes >= LARGE_CHUNK_BYTES ? TCP_CHUNK_BYTES : bytes));
    }
    if (chunk)
        *chunk = (struct tcp_chunk){ .header = { offset, (uint32_t)bytes, TCP_MAGIC } };
    else
        tcp_connection_fail(connection, connection->paths, WEFT_SYSTEM_ERROR, "memory is short");
    return chunk;
}

void tcp_chunk_release(struct tcp_multipath *multipath, struct tcp_chunk *chunk)
{
    if (chunk->header.bytes < LARGE_CHUNK_BYTES || multipath->spare_count == MOST_SPARE_CHUNKS) {
        free(chunk);
        return;
    }
    chunk->next = multipath->spare;
    multipath->spare = chunk;
    multipath->spare_count++;
}
