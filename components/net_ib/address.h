/* Whether a link's ports are up, and the addresses that they have now. */
#ifndef WEFT_VERBS_ADDRESS_H
#define WEFT_VERBS_ADDRESS_H

#include "net_ib/link.h"

bool verbs_port_is_up(const struct verbs_member *member);

/** Whether the port has lost the GID or LID that the member's queue pairs were connected from. */
bool verbs_address_is_stale(const struct verbs_member *member);

/** Take up the port's present address, and tell the peer. False if it has none, or is down. */
bool verbs_address_renew(struct verbs_link *link, int member);

#endif
