/* A connection's two links, as weft/net.h has them. */
#ifndef WEFT_NET_TCP_LINK_H
#define WEFT_NET_TCP_LINK_H

#include "net_tcp/connection.h"

/** The dialer's sending link, or the acceptor's receiving one. */
struct tcp_link *tcp_link_open(struct tcp_connection *connection);

void *tcp_link_reverse(void *link);
bool tcp_link_path(void *link, int index, struct weft_net_path *path);
void tcp_link_close(void *link);

#endif
