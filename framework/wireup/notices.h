/* What every rank must hear of: departures, failures and decisions. Every call needs the lock. */
#ifndef WEFT_WIREUP_NOTICES_H
#define WEFT_WIREUP_NOTICES_H

#include "wireup/contacts.h"

void weft_notice_departure(struct weft_control *control, int rank, enum weft_presence how);

/** Fail every rank with this thread's last error, unless this one has failed already. */
void weft_notice_failure(struct weft_control *control, weft_status status);

/** Take in, and pass on, a peer's notice. Other frames are passed over. */
void weft_notice_receive(struct weft_control *control, const struct weft_frame *frame);

/** Tell a contact that is new, or on a new connection, all that it may have missed. */
void weft_contact_sync(struct weft_contact *contact);

void weft_notices_mend_ring(struct weft_control *control);

/** Ranks that have stayed absent since a loss have failed too. */
void weft_notices_conclude(struct weft_control *control, double now);

#endif
