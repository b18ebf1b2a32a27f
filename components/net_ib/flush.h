/* Makes received data visible to a GPU. */
#ifndef WEFT_VERBS_FLUSH_H
#define WEFT_VERBS_FLUSH_H

#include "net_ib/link.h"

weft_status verbs_flush(void *link, int count, void *const data[], const size_t bytes[],
                        void *const regions[], void **request);

/** Start the flushes that found no rail. */
void verbs_flush_backlog(struct verbs_link *link);

/** Have the member's next flush make a new queue pair, as its address has changed. */
void verbs_flush_start_over(struct verbs_link *link, int member);

/** The read through @p member is over. If it @p failed, the member is out of use by now. */
void verbs_flush_completed(struct verbs_link *link, int member, struct verbs_request *request,
                           bool failed);

#endif
