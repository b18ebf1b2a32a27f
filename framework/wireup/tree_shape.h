/*
 * The binomial tree that creation talks over. A rank's subtree is the ranks from itself up to
 * itself plus its lowest set bit, so what a subtree gathers is one run of ranks.
 */
#ifndef WEFT_WIREUP_TREE_SHAPE_H
#define WEFT_WIREUP_TREE_SHAPE_H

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

/** Its parent, if it has one, and then its children; -1 after the last. */
static inline int weft_tree_neighbor(int rank, int nranks, int index)
{
    if (rank && index-- == 0)
        return weft_tree_parent(rank);
    return 1 << index < weft_tree_size(rank, nranks) ? rank + (1 << index) : -1;
}

#endif
