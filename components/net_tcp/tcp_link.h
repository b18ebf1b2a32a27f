/* A framed link over a connected socket. */
#ifndef WEFT_NET_TCP_LINK_H
#define WEFT_NET_TCP_LINK_H

#include <weft/net.h>

/** Takes @p fd, also on failure. A @p buffer_bytes of 0 leaves the size to the kernel. */
weft_status tcp_link_open(const struct weft_services *services, int fd, bool sends,
                          size_t buffer_bytes, void **link);

void tcp_link_close(void *link);

#endif
