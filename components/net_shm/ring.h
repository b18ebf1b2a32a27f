/* A framed link over a ring of bytes in shared memory. */
#ifndef WEFT_NET_SHM_RING_H
#define WEFT_NET_SHM_RING_H

#include <weft/net.h>

/** Make the segment of a ring that holds @p capacity bytes. */
weft_status ring_create(const struct weft_services *services, size_t capacity, int *fd);

/** Map one end of a ring. @p fd stays the caller's. */
weft_status ring_open(const struct weft_services *services, int fd, size_t capacity, bool sends,
                      void **link);

void ring_close(void *link);

#endif
