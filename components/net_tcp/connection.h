/*
 * A connection is a stream of bytes each way between two ranks, and so two links. It runs over one
 * path or several. A path joins an interface here to one at the peer, with one socket at a time.
 */
#ifndef WEFT_NET_TCP_CONNECTION_H
#define WEFT_NET_TCP_CONNECTION_H

#include "common/cast/scheduler.h"
#include "common/framing/framing.h"
#include "net_tcp/pairing.h"
#include "net_tcp/socket.h"

#define TCP_NAME_BYTES 320
#define TCP_PROMPT_NS (200 * TCP_MILLISECOND) /* within which a path that works is connected */

/** A copy of a part of the stream: a sender's until it is acknowledged, or one that came early. */
struct tcp_chunk {
    struct tcp_chunk *next;
    uint64_t end; /* the count of bytes on its socket once it is all written */
    uint64_t queued_at;
    const char *borrowed; /* the sender's own bytes, until they are copied to data; or NULL */
    struct tcp_chunk_header header;
    char data[];
};

struct tcp_chunks {
    struct tcp_chunk *first, *last;
};

struct tcp_path {
    struct tcp_socket socket;
    struct tcp_interface *interface; /* NULL where the routes choose */
    char device[16];
    uint8_t ip[16];
    struct tcp_member peer;
    bool is_routed;
    bool stands_by[2]; /* for receiving, and for sending */
    bool has_ended;    /* a read or write has failed */

    /* Sending. The counts are of this socket's bytes. */
    struct tcp_chunks sent;
    struct tcp_chunk *unwritten;
    uint64_t queued, written, acknowledged;
    uint64_t looked_at;
    size_t late_ack_bytes; /* a rest this small may wait for a delayed acknowledgement */

    /* Receiving: what is left of the chunk under way, once its header is whole. */
    struct tcp_chunk_header header;
    size_t header_bytes;

    struct weft_dialer *dialer;
    uint64_t dial_at; /* when the next try starts, or when this one did */
    bool has_worked, is_reported;
    uint64_t failovers, retransmits, bytes[2]; /* the last two, of its earlier sockets */
};

struct tcp_multipath {
    struct cast cast;
    uint64_t sent, received;    /* of the streams */
    size_t unreported;          /* bytes in chunks, of which the writer has not yet been told */
    struct tcp_chunks stranded; /* whose path has failed */
    struct tcp_chunk *early;    /* by offset */
    struct tcp_chunk *spare;
    int spare_count;
    int reading; /* the path that had the last bytes */
    unsigned reads;
    bool was_short; /* the last chunk, so the next is likely to take its path */
    uint64_t starved_since;

    uint64_t made_at, checked_at;
    uint64_t had_path_at; /* when a path that is tied to its interfaces last had a socket */
    bool has_peer_closed;
    bool was_reset; /* the last socket to go was ended by the peer */
};

struct tcp_link {
    struct framed_link framed;
    struct tcp_connection *connection;
};

struct tcp_connection {
    struct tcp *tcp;
    struct tcp_connection *next; /* of those that are monitored */
    uint32_t id;
    bool is_dialer;
    char peer_host[64];
    unsigned idle_polls;

    /* The monitor shares a connection that has several paths. This lock is for all below. */
    pthread_mutex_t lock;
    int open_links;
    weft_status failure;
    char failure_text[640];
    struct tcp_multipath *multipath; /* NULL if there is one path */
    int path_count;
    struct tcp_path *paths;

    struct tcp_link links[2]; /* the receiving one, and the sending one */
};

/** Takes the first socket, also on failure. @p hellos are the dialer's and the acceptor's. */
weft_status tcp_connection_create(struct tcp *tcp, const struct tcp_device *device, int fd,
                                  const struct tcp_hello *const hellos[2], bool is_dialer,
                                  struct tcp_connection **connection);
void tcp_connection_free(struct tcp_connection *connection);

/** Give @p path, which has none, a socket. */
void tcp_path_start(struct tcp_connection *connection, struct tcp_path *path, int fd);

/** Whether a path that is no standby in this direction has a socket. */
bool tcp_has_own_path(const struct tcp_connection *connection, bool sends);

/** Let the scheduler use the tied paths that have a socket, but standbys only if no other has. */
void tcp_choose_paths(struct tcp_connection *connection);

/** "HOST eth0 (ADDRESS) to HOST eth0 (ADDRESS)" */
const char *tcp_path_name(const struct tcp_connection *connection, const struct tcp_path *path,
                          char name[TCP_NAME_BYTES]);

/** Warn, or fail if other_routes is off, because bytes take @p path and not their device. */
void tcp_path_strays(struct tcp_connection *connection, const struct tcp_path *path,
                     const char *wanted);

/** Keep the first failure, on @p path. */
void tcp_connection_fail(struct tcp_connection *connection, const struct tcp_path *path,
                         weft_status status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/** Its failure, if any, made the calling thread's error. */
weft_status tcp_connection_status(const struct tcp_connection *connection);

/** With room for @p bytes, at most TCP_CHUNK_BYTES. If memory is short, the connection fails. */
struct tcp_chunk *tcp_chunk_new(struct tcp_connection *connection, uint64_t offset, size_t bytes);
void tcp_chunk_release(struct tcp_multipath *multipath, struct tcp_chunk *chunk);

#endif
