/*
 * A communicator's place at the process's hub. The first mailbox starts the hub and the last one
 * ends it. Communicators that are given different interfaces have a hub each.
 */
#ifndef WEFT_WIREUP_MAILBOX_H
#define WEFT_WIREUP_MAILBOX_H

#include "wireup/protocol.h"

struct weft_mailbox;

/** Describes it in @p member. What arrives is kept until a control is opened on it. */
weft_status weft_mailbox_open(const struct weft_interface *interfaces, int count,
                              struct weft_member *member, struct weft_mailbox **mailbox);

/** Accepts NULL. */
void weft_mailbox_close(struct weft_mailbox *mailbox);

/** The rest of closing, for a caller that has removed it from its hub. Not with the hub's lock. */
void weft_mailbox_free(struct weft_mailbox *mailbox);

#endif
