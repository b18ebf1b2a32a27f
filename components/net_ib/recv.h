/* Sends a clear-to-send (CTS) for each receive, and counts its chunks in. */
#ifndef WEFT_VERBS_RECV_H
#define WEFT_VERBS_RECV_H

#include "net_ib/link.h"

/** WEFT_IN_PROGRESS if the link must make progress first. */
weft_status verbs_try_recv(struct verbs_link *link, int count, void *const data[],
                           const size_t bytes[], const int tags[], void *const regions[],
                           void **request);
void verbs_recv_backlog(struct verbs_link *link);
void verbs_recv_arrived(struct verbs_link *link, uint32_t immediate, size_t bytes);

/** Send again, on usable QPs, each CTS that this QP may not have got through. */
void verbs_recv_reroute(struct verbs_link *link, int qp);

#endif
