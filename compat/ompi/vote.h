/*
 * How the ranks of an MPI communicator agree before Weft serves it. The messages have a tag that
 * neither a program nor Open MPI can use, and pass through no coll component.
 */
#ifndef WEFT_OMPI_VOTE_H
#define WEFT_OMPI_VOTE_H

#include "open_mpi.h"

#define VOTE_MOST_BYTES 192

/** A ballot is combined by bitwise AND. This leaves a field to the other ranks. */
#define ABSTAIN UINT64_MAX

/** A value in a ballot that shows afterwards whether all ranks had the same. */
struct compared {
    uint64_t ones, zeros;
};

static inline struct compared compared(uint64_t value)
{
    return (struct compared){ .ones = value, .zeros = ~value };
}

static inline bool is_unanimous(struct compared value)
{
    return value.ones == ~value.zeros;
}

/**
 * Combine all ranks' ballots. A rank waits at most @p patience seconds for the others to come. If
 * one stops waiting, the result is false on all, and those that come later do not wait for it.
 * The patience is infinite on all ranks or on none.
 */
bool vote(ompi_communicator_t *mpi, void *ballot, size_t bytes, double patience);

#endif
