/* Makes and frees a link's queues and memory. */
#ifndef WEFT_VERBS_LIFECYCLE_H
#define WEFT_VERBS_LIFECYCLE_H

#include "net_ib/link.h"

/** A link with no ports yet. It takes @p socket, also on failure. */
weft_status verbs_link_create(const struct verbs_transport *transport, bool sends, int socket,
                              struct verbs_link **link);
weft_status verbs_link_add_member(struct verbs_link *link, const struct verbs_port *port);

/** Make the queues and the control block, once link->peer has its members. */
weft_status verbs_link_create_queues(struct verbs_link *link, int qps_per_member);
void verbs_link_close(void *link);

#endif
