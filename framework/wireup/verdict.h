/*
 * What has become of a rank that cannot be reached. Every call needs the hub's lock.
 *
 * A rank is dead only on evidence that no firewall can give: its kernel has closed a connection,
 * its beacon is gone, or its own process says that the communicator is. All other ranks that are
 * given up stay in doubt, and count against the survivors' majority. So at most one side of a split
 * goes on, whenever each side gives up on the other.
 *
 * When to give up is thus only a matter of speed. Silence and refusals are waited out for
 * wait.host_timeout, except that a refusal is believed at once if some rank is known to have gone.
 */
#ifndef WEFT_WIREUP_VERDICT_H
#define WEFT_WIREUP_VERDICT_H

#include "wireup/contacts.h"

/** Dial, if any of the session's contacts needs that, and conclude what a failure means to each. */
void weft_verdict_dial(struct weft_session *session);

/** The process of @p contact has no such mailbox. */
void weft_verdict_no_mailbox(struct weft_contact *contact, bool has_moved_on);

#endif
