/*
 * The ranks of a job must run one release. Any mix is named at once.
 *
 * For that, these never change: the handshake, a frame's header, WEFT_FRAME_FAILED, and the starts
 * of an id and of a join, which say the release. 0.1.0 had none of them, so it is known by its
 * habits, and told in its own format.
 */
#ifndef WEFT_WIREUP_RELEASE_H
#define WEFT_WIREUP_RELEASE_H

#include "wireup/protocol.h"

/** The builds of 0.1.0 put 1 or 2 in an id, in place of their WEFT_VERSION_CODE. */
static inline bool weft_is_first_release(unsigned release)
{
    return release < 200;
}

/** WEFT_INVALID_USAGE, with a message that sets @p who and its @p release against this process. */
weft_status weft_fail_mixed(const char *who, unsigned release);

/** How the secret begins that a rank of 0.1.0 derives from @p text, and sends as it dials. */
uint64_t weft_first_release_mark(const char *text);

/** Give this thread's last error to the rank of 0.1.0 that has dialed on @p fd, and close that. */
void weft_tell_first_release_rank(int fd);

/** Give it to the rendezvous of 0.1.0 that @p id is for. */
void weft_tell_first_release_rendezvous(const struct weft_id *id);

/** Whether 0.1.0 listens at @p address. It takes up to a second, and sends no secret. */
bool weft_first_release_listens_at(const struct weft_address *address);

#endif
