/*
 * A standby is a port that carries a link's data only while no other rail is usable. Its queue
 * pairs are connected with the rest, and serve to exchange QP status. Buffers are registered on it
 * only when a failure calls for that: pinning each of them twice would slow every job.
 */
#ifndef WEFT_VERBS_STANDBY_H
#define WEFT_VERBS_STANDBY_H

#include "net_ib/link.h"

struct verbs_rail {
    int member, peer_member;
};

/** The rails of the two ends' standbys, in the same order at both. Returns how many. */
int verbs_standby_rails(const struct verbs_link *link, struct verbs_rail rails[2]);

/** Whether no buffer of the link can have gone through its standby. */
bool verbs_standby_is_idle(const struct verbs_link *link);

/** See that @p part is registered on @p member. If it cannot be, the member is out of use. */
bool verbs_standby_register(struct verbs_link *link, int member, const struct verbs_part *part);

#endif
