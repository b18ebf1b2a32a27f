/* One net component by itself, with both ends of its links in this process. */
#ifndef WEFT_TESTS_VERBS_OPEN_NET_H
#define WEFT_TESTS_VERBS_OPEN_NET_H

#include "conformance/net.h"
#include <weft/instance.h>

extern struct weft_instance *net_instance;

/** Closes the one before. */
struct net open_net(const char *name);
struct weft_net_properties properties_of(const struct net *net, int device);

/** The first error from either end, after which both are closed. */
weft_status try_link(const struct net *net, int send_device, int recv_device);

#endif
