/*
 * Agreements that hold whoever dies, and whenever. The lowest rank that is not gone leads. The
 * others report to it, and to the next if it goes.
 */
#ifndef WEFT_WIREUP_CONSENSUS_H
#define WEFT_WIREUP_CONSENSUS_H

#include "wireup/wireup.h"

struct weft_survivor {
    int32_t rank;
    uint32_t unused;
    struct weft_member member; /* of the communicator to come */
};

/**
 * All ranks that are left, in rising order, in *survivors, which is to free. Each passes its @p own
 * new member. WEFT_IN_PROGRESS means that the leader has gone: call again, with another mailbox,
 * since some ranks may have been given this one.
 */
weft_status weft_gather_survivors(struct weft_wireup *wireup, const struct weft_member *own,
                                  struct weft_survivor **survivors, int *count);

/**
 * Give creation the same outcome on every living rank. Each calls once it has begun creation's last
 * exchange, whose result is @p status. A rank that fails sooner must withdraw instead.
 */
weft_status weft_agree_on_outcome(struct weft_wireup *wireup, weft_status status);

/**
 * Ranks that the @p failed creation could not reach may have finished it, and left the @p old
 * communicator in good order. They must still count against its survivors. @p old_ranks is NULL if
 * they kept their numbers.
 */
void weft_pass_on_doubts(const struct weft_wireup *failed, const int *old_ranks,
                         struct weft_wireup *old);

#endif
