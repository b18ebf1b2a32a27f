/*
 * Gives a socket to each path that has none, at first and after a failure. The end that dialed the
 * connection dials these too. The caller holds the context's lock.
 */
#ifndef WEFT_NET_TCP_REJOIN_H
#define WEFT_NET_TCP_REJOIN_H

#include "net_tcp/connection.h"

/** A socket that a listener has accepted, until its first message is whole. */
struct tcp_arrival {
    struct tcp_arrival *next;
    int fd;
    uint64_t since;
    size_t got;
    union {
        struct tcp_hello hello;
        struct tcp_join join;
    };
};

/** Add the sockets that @p listener has for us to @p list. */
weft_status tcp_arrivals_accept(struct tcp *tcp, struct weft_listener *listener,
                                struct tcp_arrival **list);

/** Take from @p list one that has sent @p bytes, for the caller to free; NULL if none has. */
struct tcp_arrival *tcp_arrivals_next(struct tcp_arrival **list, size_t bytes);
void tcp_arrivals_close(struct tcp_arrival **list);

void tcp_rejoin_accept(struct tcp *tcp);

/** With the connection's lock too. Returns whether an answer may come at any moment. */
bool tcp_rejoin_dial(struct tcp_connection *connection, uint64_t now);

#endif
