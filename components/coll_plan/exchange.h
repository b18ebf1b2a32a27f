/*
 * What the hosts do at one level. The first few ranks of each host are its leaders, one for each
 * rail, and only they use the network. The data has a piece for each rail and group.
 *
 * At the first level, pieces also pass between a leader and the other ranks of its host. Each group
 * then has a chain, so that data streams through the host and the network at once. Only the chain
 * of the host's own group waits for more than one peer.
 */
#ifndef WEFT_COLL_PLAN_EXCHANGE_H
#define WEFT_COLL_PLAN_EXCHANGE_H

#include "coll_plan/levels.h"
#include "coll_plan/sum.h"

enum pieces {
    PIECES_OF_RANGE,   /* equal parts of `range`: by rail at the first level, and by group */
    BLOCKS_OF_LEADERS, /* the call's own blocks; the groups must be single hosts */
    PARTS_OF_BLOCK,    /* likewise, the block of the rank at `local_rank`, cut by rail */
};

struct exchange {
    struct level level;
    bool is_first;
    int most_partners;

    enum pieces pieces;
    struct share range;
    int local_rank;
    size_t longest; /* piece, on any host */

    /* Set by exchange_begin(). */
    int chains;
    struct slots slots;
};

/** Begin a pass for the exchange. False if its steps are not wanted. */
bool exchange_begin(struct planner *p, struct exchange *exchange, bool reduces);

/** The piece of this rank's rail and group. It is empty for a rank that is no leader. */
struct share exchange_own_piece(const struct planner *p, const struct exchange *exchange);

/**
 * Reduce each piece on a host of its group, and leave this rank's own at @p to. The first level
 * reads the input. The others read subtotals, of which those of `range` are at @p from.
 */
void exchange_scatter(struct planner *p, const struct exchange *exchange, struct weft_place from,
                      struct weft_place to);

/** Send this rank's own piece, which is at @p from, and receive all the others in the output. */
void exchange_gather(struct planner *p, const struct exchange *exchange, struct weft_place from);

/** The chain that has this rank's own piece. */
int exchange_own_chain(const struct exchange *exchange);

/** A slot that is free for the result, at a first level that has several ranks to a host. */
struct weft_place exchange_free_slot(const struct planner *p, const struct exchange *exchange);

static inline int rail_count(const struct planner *p)
{
    return p->hosts->fewest;
}

static inline bool is_leader(const struct planner *p)
{
    return p->local_rank < rail_count(p);
}

#endif
