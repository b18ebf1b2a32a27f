#include "coll_moe/islands.h"

#include <stdlib.h>

struct census {
    const int *island_of;
    uint32_t *index_of; /* by rank: among the members of its island */
    uint32_t *size_of;  /* by island */
};

/* The member with the source's own index, which on hosts that are alike is on the source's rail. */
static bool relays_for(const struct census *census, uint32_t relay, uint32_t source)
{
    int island = census->island_of[relay];

    return census->island_of[source] != island &&
           census->index_of[source] % census->size_of[island] == census->index_of[relay];
}

/* The index of @p island among those other than @p own. */
static uint32_t among_others(int island, int own)
{
    return (uint32_t)(island > own ? island - 1 : island);
}

static uint32_t sources_before(const struct census *census, uint32_t relay, uint32_t source)
{
    uint32_t count = 0;

    for (uint32_t earlier = 0; earlier < source; earlier++)
        if (relays_for(census, relay, earlier))
            count++;
    return count;
}

bool moe_plan_islands(const struct moe_islands *islands, struct moe_shape *shape)
{
    uint32_t *numbers = calloc(2 * (size_t)shape->nranks, sizeof(*numbers));

    if (!numbers)
        return false;
    struct census census = { islands->island_of, numbers, numbers + shape->nranks };
    for (uint32_t rank = 0; rank < shape->nranks; rank++)
        census.index_of[rank] = census.size_of[census.island_of[rank]]++;

    int own = census.island_of[shape->rank];
    shape->members = census.size_of[own];
    shape->member = census.index_of[shape->rank];
    shape->other_islands = (uint32_t)islands->count - 1;
    shape->relayed_sources = 0;
    for (uint32_t rank = 0; rank < shape->nranks; rank++) {
        int island = census.island_of[rank];
        if (island == own) {
            islands->member_ranks[census.index_of[rank]] = (int32_t)rank;
            islands->target_of[rank] = census.index_of[rank];
            continue;
        }
        islands->target_of[rank] = shape->members + among_others(island, own);
        if (relays_for(&census, rank, shape->rank))
            islands->links[among_others(island, own)] =
                (struct moe_link){ .rank = (int32_t)rank,
                                   .box = shape->other_islands +
                                          sources_before(&census, rank, shape->rank) };
        if (relays_for(&census, shape->rank, rank))
            islands->links[shape->other_islands + shape->relayed_sources++] =
                (struct moe_link){ .rank = (int32_t)rank, .box = among_others(own, island) };
    }
    free(numbers);
    return true;
}
