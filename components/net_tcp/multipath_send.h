/*
 * Spreads a stream over a connection's paths. Each chunk is kept until the peer's kernel has
 * acknowledged it, so that another path can send it again. The caller holds the lock.
 */
#ifndef WEFT_NET_TCP_MULTIPATH_SEND_H
#define WEFT_NET_TCP_MULTIPATH_SEND_H

#include "net_tcp/connection.h"

/** Returns how much of @p parts the kernel now has. The next call must offer all the rest again. */
size_t tcp_multipath_write(struct tcp_connection *connection, const struct iovec parts[2]);

/** Give stranded chunks a path, and write what waits. Returns whether nothing is left to write. */
bool tcp_multipath_push(struct tcp_connection *connection);

/** Take note of acknowledgements, on each path that awaits them for @p least bytes or more. */
void tcp_multipath_collect(struct tcp_connection *connection, size_t least);

/** Strand what the socket of @p path has not delivered. */
void tcp_multipath_take_back(struct tcp_connection *connection, struct tcp_path *path);

bool tcp_multipath_is_delivered(const struct tcp_connection *connection);

#endif
