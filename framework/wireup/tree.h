/*
 * The binomial tree that creation talks over. A rank's subtree is the ranks from itself up to
 * itself plus its lowest set bit, so what a subtree gathers is one run of ranks.
 */
#ifndef WEFT_WIREUP_TREE_H
#define WEFT_WIREUP_TREE_H

#include "wireup/wireup.h"

/** For rank 0 it is -1, the rendezvous. */
static inline int weft_tree_parent(int rank)
{
    return rank ? rank & (rank - 1) : -1;
}

/** How many ranks the subtree of @p rank has. */
static inline int weft_tree_size(int rank, int nranks)
{
    return rank && (rank & -rank) < nranks - rank ? rank & -rank : nranks - rank;
}

weft_status weft_tree_send_down(struct weft_wireup *wireup, const void *data, size_t bytes);

#endif
