/*
 * Puts a stream together from the chunks of a connection's paths, and drops what comes twice. A
 * chunk waits in its socket for its turn, so that it is copied once. The caller holds the lock.
 */
#ifndef WEFT_NET_TCP_MULTIPATH_RECV_H
#define WEFT_NET_TCP_MULTIPATH_RECV_H

#include "net_tcp/connection.h"

/** Returns how many of the stream's next @p bytes it has read. */
size_t tcp_multipath_read(struct tcp_connection *connection, void *to, size_t bytes);

/** Move all that has arrived on @p path out of its socket. */
void tcp_multipath_drain(struct tcp_connection *connection, struct tcp_path *path);

#endif
