/* Makes connections. All of a context's listeners share one listening socket. */
#ifndef WEFT_NET_TCP_SETUP_H
#define WEFT_NET_TCP_SETUP_H

#include <weft/net.h>

/* As in struct weft_net_ops. */
weft_status tcp_listen(void *context, int device, void *handle, void **listener);
weft_status tcp_accept(void *listener, void **link);
void tcp_close_listen(void *listener);
weft_status tcp_connect(void *context, int device, void *handle, void **link);
void tcp_cancel_connect(void *context, void *handle);

#endif
