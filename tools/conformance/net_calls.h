/* Stands between the net cases and a component, for the rules that hold in every call. */
#ifndef WEFT_CONFORMANCE_NET_CALLS_H
#define WEFT_CONFORMANCE_NET_CALLS_H

#include <weft/net.h>

/**
 * A table that calls @p ops, and fails the case if a call blocks or gives an error with no cause.
 * It serves one component per process, and starts a thread that lasts as long.
 */
const struct weft_net_ops *net_calls_watch(const struct weft_net_ops *ops);

#endif
