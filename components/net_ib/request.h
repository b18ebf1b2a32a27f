/* A link's requests, and the staging of small buffers that come without a region. */
#ifndef WEFT_VERBS_REQUEST_H
#define WEFT_VERBS_REQUEST_H

#include "net_ib/link.h"

weft_status verbs_request_take(struct verbs_link *link, struct verbs_request **request);
void verbs_request_release(struct verbs_request *request);

/** Append a buffer, staged if it has no region. WEFT_IN_PROGRESS if staging is full. */
weft_status verbs_request_add(struct verbs_request *request, const void *data, size_t bytes,
                              int tag, struct verbs_region *region);

/** Free the staging slots, having copied out what a receive got. */
void verbs_request_finish(struct verbs_request *request);

#endif
