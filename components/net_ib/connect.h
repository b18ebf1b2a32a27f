/* Connects a new link's QPs to the peer's. */
#ifndef WEFT_VERBS_CONNECT_H
#define WEFT_VERBS_CONNECT_H

#include "net_ib/link.h"

/**
 * WEFT_IN_PROGRESS means call again. A rail that cannot connect is a failed rail like any other.
 */
weft_status verbs_connect_qps(struct verbs_link *link);

#endif
