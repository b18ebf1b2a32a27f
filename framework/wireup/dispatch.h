/* Hands what arrives at a hub to its communicators. For its thread, with the lock. */
#ifndef WEFT_WIREUP_DISPATCH_H
#define WEFT_WIREUP_DISPATCH_H

#include "wireup/contacts.h"

/** Read the connections of @p session, and drop those that have ended. It may release the lock. */
void weft_dispatch_session(struct weft_hub *hub, struct weft_session *session);

/** Likewise for the frames that came before @p mailbox was opened. */
void weft_dispatch_early(struct weft_mailbox *mailbox);

#endif
