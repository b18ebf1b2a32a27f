/* Matches sends to the receives that have a CTS, cuts them into chunks and writes those. */
#ifndef WEFT_VERBS_SEND_H
#define WEFT_VERBS_SEND_H

#include "net_ib/link.h"

/** WEFT_IN_PROGRESS if the link must make progress first. */
weft_status verbs_try_send(struct verbs_link *link, const void *data, size_t bytes, int tag,
                           void *region, void **request);

/** Likewise a put, of as many bytes as @p target has. */
weft_status verbs_try_put(struct verbs_link *link, const void *data, int tag, void *region,
                          const struct verbs_key *target, const struct weft_net_put *put,
                          void **request);
void verbs_send_backlog(struct verbs_link *link);

/** The QP's oldest chunk has arrived. */
void verbs_send_delivered(struct verbs_link *link, int qp);

/** Move the QP's chunks to usable QPs, as soon as there is one. */
void verbs_send_reroute(struct verbs_link *link, int qp);

#endif
