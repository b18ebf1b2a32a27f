/* Takes failed paths out of use. The caller holds both locks. */
#ifndef WEFT_NET_TCP_FAILOVER_H
#define WEFT_NET_TCP_FAILOVER_H

#include "net_tcp/connection.h"

/** Close the socket of @p path, and lose nothing that either end has sent on it. */
void tcp_path_stop(struct tcp_connection *connection, struct tcp_path *path);

/** Use @p fd for @p path, in place of any socket that it has. */
void tcp_path_resume(struct tcp_connection *connection, struct tcp_path *path, int fd);

/** Check each path, and fail the connection if none is left. Returns one that fell silent now. */
const struct tcp_path *tcp_failover_check(struct tcp_connection *connection, uint64_t now);

/** Leave a path between the same two addresses as @p silent, unless it has just been heard. */
void tcp_failover_follow(struct tcp_connection *connection, const struct tcp_path *silent);

#endif
