/* How fast a GPU reaches the other GPUs of its fabric domain, all together. */
#ifndef WEFT_COMMON_PEER_RATE_H
#define WEFT_COMMON_PEER_RATE_H

#include <string.h>
#include <weft/layout.h>

/** Of the slowest rank, where a host has @p local_ranks, in Gbit/s. It is 0 if none is known. */
static inline double peer_gbits_of(const struct weft_layout *layout, int local_ranks)
{
    /* AMD's GPUs have a link to each peer. Others reach all their peers through one port. */
    int links = strncmp(layout->arch, "gfx", 3) == 0 && local_ranks > 1 ? local_ranks - 1 : 1;
    int slowest = 0;

    for (int rank = 0; layout->location_of && rank < layout->nranks; rank++) {
        int mbits = layout->location_of[rank].peer_mbits;
        if (mbits && (!slowest || mbits < slowest))
            slowest = mbits;
    }
    return slowest / 1e3 * links;
}

#endif
