/* Who stores to whom, and who relays for whom. wire.h has the terms. */
#ifndef WEFT_MOE_ISLANDS_H
#define WEFT_MOE_ISLANDS_H

#include "coll_moe/wire.h"

/** Each array has room for an element for each rank, and `links` for two. */
struct moe_islands {
    const int *island_of; /* by rank, from 0 */
    int count;
    int32_t *member_ranks;
    uint32_t *target_of;
    struct moe_link *links;
};

/**
 * Fill in the arrays, and the counts of members, islands and sources in @p shape, for its rank.
 * False if memory is short.
 */
bool moe_plan_islands(const struct moe_islands *islands, struct moe_shape *shape);

#endif
