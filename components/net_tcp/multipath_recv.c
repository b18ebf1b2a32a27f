#include "net_tcp/multipath_recv.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* After this long, what is missing may be queued behind later chunks, as it is after a failover. */
#define PATIENCE_NS (2 * TCP_MILLISECOND)
#define READS_PER_FULL_READ 8 /* which also tries the paths that are likely to have nothing */
#define SHORT_CHUNK_BYTES 4096

static size_t read_socket(struct tcp_connection *connection, struct tcp_path *path, void *to,
                          size_t bytes)
{
    ssize_t got = tcp_socket_read(&path->socket, to, bytes);

    if (got < 0 && errno == EFAULT)
        tcp_connection_fail(connection, path, WEFT_SYSTEM_ERROR,
                            "the kernel refused the buffer; check its size");
    else if (got == 0 || (got < 0 && errno != EAGAIN))
        path->has_ended = true;
    return (size_t)MAX(got, 0);
}

static size_t read_data(struct tcp_connection *connection, struct tcp_path *path, void *to,
                        size_t bytes)
{
    size_t got = read_socket(connection, path, to, MIN(bytes, path->header.bytes));

    path->header.offset += got;
    path->header.bytes -= (uint32_t)got;
    if (!path->header.bytes)
        path->header_bytes = 0;
    return got;
}

static bool has_header(struct tcp_connection *connection, struct tcp_path *path)
{
    struct tcp_chunk_header *header = &path->header;

    while (path->header_bytes < sizeof(*header)) {
        size_t got = read_socket(connection, path, (char *)header + path->header_bytes,
                                 sizeof(*header) - path->header_bytes);
        if (!got)
            return false;
        path->header_bytes += got;
        connection->multipath->was_short = header->bytes < SHORT_CHUNK_BYTES;
    }
    if (header->magic != TCP_MAGIC || header->bytes > TCP_CHUNK_BYTES)
        tcp_connection_fail(connection, path, WEFT_REMOTE_ERROR, "the peer sent a damaged chunk");
    else if (!header->bytes)
        connection->multipath->has_peer_closed = path->has_ended = true;
    else
        return true;
    return false;
}

/* Whether the path is at bytes that the stream has not had yet. */
static bool has_news(struct tcp_connection *connection, struct tcp_path *path)
{
    char doubled[4096];

    while (path->socket.fd >= 0 && has_header(connection, path)) {
        uint64_t received = connection->multipath->received;
        if (path->header.offset >= received)
            return true;
        if (!read_data(connection, path, doubled,
                       MIN(sizeof(doubled), received - path->header.offset)))
            break;
    }
    return false;
}

void tcp_multipath_drain(struct tcp_connection *connection, struct tcp_path *path)
{
    struct tcp_multipath *multipath = connection->multipath;
    struct tcp_chunk **at = &multipath->early;
    char data[TCP_CHUNK_BYTES / 2];

    while (has_news(connection, path)) {
        uint64_t offset = path->header.offset;
        size_t got = read_data(connection, path, data, sizeof(data));
        struct tcp_chunk *chunk = got ? tcp_chunk_new(connection, offset, got) : NULL;
        if (!chunk)
            return;
        memcpy(chunk->data, data, got);
        if (*at && (*at)->header.offset > offset)
            at = &multipath->early;
        while (*at && (*at)->header.offset <= offset)
            at = &(*at)->next;
        chunk->next = *at;
        *at = chunk;
    }
}

static size_t read_early(struct tcp_multipath *multipath, void *to, size_t bytes)
{
    for (struct tcp_chunk *chunk;
         (chunk = multipath->early) && chunk->header.offset <= multipath->received;) {
        uint64_t used = multipath->received - chunk->header.offset;
        if (used < chunk->header.bytes) {
            bytes = MIN(bytes, chunk->header.bytes - used);
            memcpy(to, chunk->data + used, bytes);
            return bytes;
        }
        multipath->early = chunk->next;
        tcp_chunk_release(multipath, chunk);
    }
    return 0;
}

static void drain_if_starved(struct tcp_connection *connection)
{
    struct tcp_multipath *multipath = connection->multipath;
    uint64_t now = tcp_now();

    if (!multipath->starved_since)
        multipath->starved_since = now;
    for (int i = 0; now - multipath->starved_since > PATIENCE_NS && i < connection->path_count; i++)
        if (connection->paths[i].header.offset > multipath->received)
            tcp_multipath_drain(connection, &connection->paths[i]);
}

size_t tcp_multipath_read(struct tcp_connection *connection, void *to, size_t bytes)
{
    struct tcp_multipath *multipath = connection->multipath;
    size_t got = read_early(multipath, to, bytes);
    bool has_later = false;
    bool is_full = ++multipath->reads % READS_PER_FULL_READ == 0 || connection->failure != WEFT_OK;
    bool skips_standbys = !is_full && tcp_has_own_path(connection, false);
    bool skips_others = !is_full && multipath->was_short;

    for (int tried = 0; !got && tried < connection->path_count; tried++) {
        struct tcp_path *path = &connection->paths[multipath->reading];
        bool is_skipped = tried && (skips_others || (skips_standbys && path->stands_by[false]));
        if (!is_skipped && has_news(connection, path)) {
            if (path->header.offset == multipath->received)
                got = read_data(connection, path, to, bytes);
            else
                has_later = true;
        }
        if (!got)
            multipath->reading = (multipath->reading + 1) % connection->path_count;
    }
    multipath->received += got;
    if (got)
        multipath->starved_since = 0;
    else if (has_later)
        drain_if_starved(connection);
    return got;
}
