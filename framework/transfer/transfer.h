/* One message on a link, from waiting for its turn to completion. */
#ifndef WEFT_TRANSFER_TRANSFER_H
#define WEFT_TRANSFER_TRANSFER_H

#include <limits.h>

#include "base/hash.h"
#include "transfer/link.h"

/** The caller sets the members up to regions, and zeroes the rest. */
struct weft_transfer {
    struct weft_link *link; /* NULL when idle */
    uint64_t ticket;
    void *data;
    size_t bytes;
    int tag;
    bool on_device;      /* the data is in GPU memory, which the link's NICs must reach */
    bool may_be_shorter; /* a receive then takes any that fits, and `bytes` gets its length */
    bool is_followed;    /* at once, by another send */
    struct weft_registration *regions; /* of its call, or NULL */
    const struct weft_net_put *put;    /* makes a send one-sided; or NULL */

    bool flushing;
    void *request; /* NULL until it is posted */
    struct weft_mr mr;
    char *copy; /* that the net moves in place of the data, if that cannot be registered */
};

/**
 * Move an active transfer along; it is idle once done. The first one that must wait names its peer
 * in @p progress. A message of another tag or size is a mismatch.
 */
weft_status weft_transfer_drive(struct weft_comm *comm, struct weft_transfer *transfer,
                                struct weft_progress *progress);

/** From a message's sender up to its receiver, which is the same number at both ends. */
static inline int weft_distance(const struct weft_layout *layout, int peer, bool sends)
{
    return ((sends ? peer - layout->rank : layout->rank - peer) + layout->nranks) % layout->nranks;
}

/** The tags that messages carry, so that two ends that disagree find out. */
static inline int weft_p2p_tag(const struct weft_call *call)
{
    return (int)(weft_hash_mix(weft_hash_mix(1, call->count), call->type) & INT_MAX);
}

/* Ranks pass their own counts to all-to-allv, so there each message vouches for its own. */
static inline int weft_step_tag(const struct weft_call *call, const struct weft_step *step,
                                uint32_t signature)
{
    uint64_t count = weft_collective_is_uneven(call->collective) ? step->count : 0;
    return (int)((weft_hash_mix(0, count) ^ signature) & INT_MAX);
}

/** Give up on a transfer, active or not. Its link must be closed next. */
void weft_transfer_cancel(struct weft_transfer *transfer);

#endif
