/* One net component by itself, with both ends of its links in this process. */
#ifndef WEFT_TESTS_VERBS_OPEN_NET_H
#define WEFT_TESTS_VERBS_OPEN_NET_H

#include "conformance/net.h"
#include "doubles/verbs/double.h"
#include <weft/instance.h>

extern struct weft_instance *net_instance;

/** Closes the one before. */
struct net open_net(const char *name);
struct weft_net_properties properties_of(const struct net *net, int device);

/** The first error from either end, after which both are closed. */
weft_status try_link(const struct net *net, int send_device, int recv_device);

/* A buffer in the middle of the double's GPU memory, registered by DMA-BUF. */

/** Send @p bytes into it. The result is the receive, which is done but not flushed. */
struct message gpu_receive(struct verbs_double *mock, const struct link_pair *pair, size_t bytes);

/** Flush and deregister. Returns whether the GPU then sees the data. */
bool gpu_flush(struct message *received);

#endif
