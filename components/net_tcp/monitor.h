/*
 * A thread that watches the connections with several paths. A send is finished once the kernel has
 * it, so when its path fails, the application may be far away. The thread starts with the first
 * such connection.
 */
#ifndef WEFT_NET_TCP_MONITOR_H
#define WEFT_NET_TCP_MONITOR_H

#include "net_tcp/connection.h"

/* The caller of these four holds the context's lock. */

/** Count @p connection as a user of the context, and watch it if it has several paths. */
weft_status tcp_monitor_add(struct tcp_connection *connection);

/** Its links are closed. It is freed now, or once what it has sent has arrived. */
void tcp_monitor_release(struct tcp_connection *connection);

/** Close the socket that the listeners share. The next listener opens another. */
void tcp_stop_listening(struct tcp *tcp);

/** The listening sockets close with the last user. */
void tcp_drop_user(struct tcp *tcp);

/** Waits a moment for what closed connections have sent, and frees them. */
void tcp_monitor_stop(struct tcp *tcp);

#endif
