#include "net_tcp/multipath_send.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#define BATCH_BYTES (5 * (size_t)TCP_CHUNK_BYTES) /* that are routed at once */
#define MOST_AHEAD_BYTES (32U << 20) /* of the oldest chunk; bounds the receiver's early ones */
#define COLLECT_BYTES 16384          /* fewer in flight are not worth a system call */
#define STALE_LOOK_NS 300000U
#define CHUNKS_PER_WRITE 16
#define BORROW_BYTES                                                                               \
    32768 /* fewer are copied sooner than the kernel tells what is acknowledged                    \
           */

/* The chunks of a batch that still point into the sender's buffer. */
struct loans {
    int count;
    struct loan {
        struct tcp_chunk *chunk; /* gone once its path has acknowledged up to the end */
        struct tcp_path *path;
        uint64_t end;
    } items[BATCH_BYTES / BORROW_BYTES];
};

static size_t wire_bytes(const struct tcp_chunk *chunk)
{
    return sizeof(chunk->header) + chunk->header.bytes;
}

static void append(struct tcp_chunks *list, struct tcp_chunk *chunk)
{
    chunk->next = NULL;
    *(list->first ? &list->last->next : &list->first) = chunk;
    list->last = chunk;
}

static void queue(struct tcp_connection *connection, int index, struct tcp_chunk *chunk,
                  uint64_t now)
{
    struct tcp_path *path = &connection->paths[index];

    chunk->end = path->queued += wire_bytes(chunk);
    chunk->queued_at = now;
    if (!path->sent.first)
        path->looked_at = now;
    append(&path->sent, chunk);
    if (!path->unwritten)
        path->unwritten = chunk;
    cast_queued(&connection->multipath->cast, index, wire_bytes(chunk));
}

/* The last @p left bytes of the chunk as it goes on the wire. Returns how many parts that takes. */
static size_t rest_of(const struct tcp_chunk *chunk, size_t left, struct iovec parts[2])
{
    char *header = (char *)&chunk->header + wire_bytes(chunk) - left;
    size_t data = MIN(left, chunk->header.bytes);
    size_t count = 0;

    if (!chunk->borrowed) {
        parts[0] = (struct iovec){ header, left };
        return 1;
    }
    if (left > data)
        parts[count++] = (struct iovec){ header, left - data };
    parts[count++] = (struct iovec){ (char *)chunk->borrowed + chunk->header.bytes - data, data };
    return count;
}

static void write_path(struct tcp_path *path)
{
    while (path->unwritten && !path->has_ended) {
        struct iovec parts[2 * CHUNKS_PER_WRITE + 1];
        struct msghdr message = { .msg_iov = parts };
        uint64_t at = path->written;

        for (struct tcp_chunk *each = path->unwritten;
             each && message.msg_iovlen < 2 * (size_t)CHUNKS_PER_WRITE; each = each->next) {
            message.msg_iovlen += rest_of(each, each->end - at, parts + message.msg_iovlen);
            at = each->end;
        }
        ssize_t moved = sendmsg(path->socket.fd, &message, MSG_NOSIGNAL);
        path->has_ended = moved < 0 && errno != EAGAIN;
        path->written += (size_t)MAX(moved, 0);
        while (path->unwritten && path->unwritten->end <= path->written)
            path->unwritten = path->unwritten->next;
        if (path->written < at)
            return;
    }
}

bool tcp_multipath_push(struct tcp_connection *connection)
{
    struct tcp_multipath *multipath = connection->multipath;
    bool is_all_written = true;

    for (struct tcp_chunk *chunk; (chunk = multipath->stranded.first);) {
        int index = cast_soonest(&multipath->cast, chunk->header.bytes);
        if (index < 0)
            return false;
        multipath->stranded.first = chunk->next;
        queue(connection, index, chunk, tcp_now());
    }
    for (int i = 0; i < connection->path_count; i++) {
        write_path(&connection->paths[i]);
        is_all_written &= !connection->paths[i].unwritten;
    }
    return is_all_written;
}

static void collect_path(struct tcp_connection *connection, struct tcp_path *path)
{
    struct tcp_multipath *multipath = connection->multipath;
    size_t waiting = tcp_socket_unacknowledged(path->socket.fd);
    uint64_t acknowledged = path->written - MIN(waiting, path->written);
    uint64_t now = tcp_now();

    if (acknowledged > path->acknowledged && path->sent.first) {
        bool came_sooner = acknowledged == path->queued &&
                           (now - path->looked_at > STALE_LOOK_NS ||
                            acknowledged - path->acknowledged <= path->late_ack_bytes);
        cast_acknowledged(&multipath->cast, (int)(path - connection->paths),
                          acknowledged - path->acknowledged, path->sent.first->queued_at, now,
                          came_sooner);
        path->acknowledged = acknowledged;
    }
    path->looked_at = now;
    for (struct tcp_chunk *chunk; (chunk = path->sent.first) && chunk->end <= acknowledged;) {
        path->sent.first = chunk->next;
        tcp_chunk_release(multipath, chunk);
    }
}

void tcp_multipath_collect(struct tcp_connection *connection, size_t least)
{
    for (int i = 0; i < connection->path_count; i++) {
        struct tcp_path *path = &connection->paths[i];
        if (path->sent.first && path->queued - path->acknowledged >= least)
            collect_path(connection, path);
    }
}

void tcp_multipath_take_back(struct tcp_connection *connection, struct tcp_path *path)
{
    collect_path(connection, path);
    for (struct tcp_chunk *chunk; (chunk = path->sent.first);) {
        path->sent.first = chunk->next;
        append(&connection->multipath->stranded, chunk);
    }
    path->unwritten = NULL;
}

bool tcp_multipath_is_delivered(const struct tcp_connection *connection)
{
    for (int i = 0; i < connection->path_count; i++)
        if (connection->paths[i].sent.first)
            return false;
    return !connection->multipath->stranded.first;
}

static bool is_too_far_ahead(const struct tcp_connection *connection)
{
    for (int i = 0; i < connection->path_count; i++) {
        const struct tcp_chunk *oldest = connection->paths[i].sent.first;
        if (oldest && connection->multipath->sent - oldest->header.offset > MOST_AHEAD_BYTES)
            return true;
    }
    return false;
}

static void gather(char *to, const struct iovec parts[2], size_t from, size_t bytes)
{
    size_t in_first = MIN(bytes, parts[0].iov_len - MIN(from, parts[0].iov_len));

    if (in_first)
        memcpy(to, (char *)parts[0].iov_base + from, in_first);
    if (bytes > in_first)
        memcpy(to + in_first, (char *)parts[1].iov_base + (from + in_first - parts[0].iov_len),
               bytes - in_first);
}

/* Copying only what is unacknowledged by now spares most of the copy where the wire keeps up. */
static void end_loans(struct tcp_connection *connection, const struct loans *loans)
{
    if (loans->count)
        tcp_multipath_collect(connection, BORROW_BYTES);
    for (const struct loan *each = loans->items; each < loans->items + loans->count; each++) {
        if (each->end <= each->path->acknowledged)
            continue;
        memcpy(each->chunk->data, each->chunk->borrowed, each->chunk->header.bytes);
        each->chunk->borrowed = NULL;
    }
}

/* Put the bytes of @p parts from @p from up to @p end into chunks for one path. */
static bool queue_share(struct tcp_connection *connection, int index, const struct iovec parts[2],
                        size_t from, size_t end, uint64_t now, struct loans *loans)
{
    struct tcp_multipath *multipath = connection->multipath;

    for (size_t bytes; from < end; from += bytes) {
        bool is_in_second = from >= parts[0].iov_len;
        bytes = MIN(end - from, TCP_CHUNK_BYTES);
        if (!is_in_second && bytes >= BORROW_BYTES)
            bytes = MIN(bytes, parts[0].iov_len - from);
        struct tcp_chunk *chunk = tcp_chunk_new(connection, multipath->sent, bytes);
        if (!chunk)
            return false;
        multipath->unreported += bytes;
        multipath->sent += bytes;
        queue(connection, index, chunk, now);
        if (bytes < BORROW_BYTES) {
            gather(chunk->data, parts, from, bytes);
            continue;
        }
        chunk->borrowed = is_in_second ? (char *)parts[1].iov_base + (from - parts[0].iov_len)
                                       : (char *)parts[0].iov_base + from;
        loans->items[loans->count++] =
            (struct loan){ chunk, &connection->paths[index], chunk->end };
    }
    return true;
}

/* Put @p bytes of @p parts, starting at @p from, into chunks. False if they must wait. */
static bool queue_batch(struct tcp_connection *connection, const struct iovec parts[2], size_t from,
                        size_t bytes)
{
    struct tcp_multipath *multipath = connection->multipath;
    struct loans loans = { .count = 0 };
    struct route route;
    bool is_queued = true;

    tcp_multipath_collect(connection, bytes < COLLECT_BYTES ? COLLECT_BYTES : 1);
    uint64_t now = tcp_now();
    if (is_too_far_ahead(connection) || !cast_level(&multipath->cast, bytes, now, &route))
        return false;
    for (int i = 0; i < route.count && is_queued; i++) {
        size_t done = multipath->unreported;
        size_t end = done + route_share(&route, i, bytes, done);
        is_queued =
            queue_share(connection, route.qps[i], parts, from + done, from + end, now, &loans);
        write_path(&connection->paths[route.qps[i]]);
    }
    end_loans(connection, &loans);
    return is_queued;
}

/* Bytes count as written only once the kernel has them, as the caller may then stop polling. */
size_t tcp_multipath_write(struct tcp_connection *connection, const struct iovec parts[2])
{
    struct tcp_multipath *multipath = connection->multipath;
    size_t total = parts[0].iov_len + parts[1].iov_len;
    size_t moved = 0;

    /* The monitor may have delivered the rest, and then found the peer closed. */
    while (connection->failure == WEFT_OK ? tcp_multipath_push(connection)
                                          : tcp_multipath_is_delivered(connection)) {
        moved += multipath->unreported;
        multipath->unreported = 0;
        if (moved == total || moved >= 4 * BATCH_BYTES || connection->failure != WEFT_OK ||
            !queue_batch(connection, parts, moved, MIN(total - moved, BATCH_BYTES)))
            return moved;
    }
    tcp_multipath_collect(connection, 1);
    return moved;
}
