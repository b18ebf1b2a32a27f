/*
 * What the two ends of a connection exchange, after the secret of the listener that was dialed.
 *
 * On the first socket each sends a hello, from which both derive the same paths. With one path,
 * framed messages follow. With several, the dialer adds a socket for each, which begins with a
 * join, and each direction's stream of framed messages is cut into chunks that any path may carry.
 */
#ifndef WEFT_NET_TCP_WIRE_H
#define WEFT_NET_TCP_WIRE_H

#include <weft/net.h>

#define TCP_MAGIC 0x32706374U

struct tcp_member {
    char name[16];
    uint8_t ip[16], mask[16];
    int32_t speed;
    uint16_t shares_subnet, is_standby;
    struct weft_address address; /* of the acceptor's listener on it, if paths need that */
};

struct tcp_hello {
    uint32_t magic;
    uint32_t id; /* the listener that the dialer wants; in the answer, the connection */
    char host[64];
    uint8_t ips[2][16]; /* of this socket, as the dialer sees them: its own, and the acceptor's */
    uint32_t member_count;
    struct tcp_member members[WEFT_NET_MAX_MEMBERS];
};

struct tcp_join {
    uint32_t magic, id, path;
};

#define TCP_CHUNK_BYTES 65536

/** One of no bytes says that its sender has closed the connection. */
struct tcp_chunk_header {
    uint64_t offset; /* in the stream */
    uint32_t bytes;
    uint32_t magic;
};

#endif
