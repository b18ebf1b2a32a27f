/*
 * The Weft communicators of this process. Each is for one group: certain processes, in a certain
 * order. The MPI communicators of a group share it, and it outlives them, to serve the next one.
 * Any thread may call these functions. None of them talks to another rank.
 */
#ifndef WEFT_OMPI_POOL_H
#define WEFT_OMPI_POOL_H

#include <pthread.h>
#include <stdatomic.h>
#include <weft/proposal.h>

#include "open_mpi.h"

struct pooled {
    weft_comm *comm;
    uint64_t id;           /* the same on all ranks, and higher in a later one of the group */
    bool takes_proposals;  /* if not, it is never shared */
    bool may_get_gpu_data; /* on any rank */

    /* Leases of an earlier epoch have ended. All ranks move on to the next in the same call. */
    _Atomic uint32_t epoch;

    /* For the call that is running, which holds the lock if MPI has threads. */
    pthread_mutex_t lock;
    struct weft_proposal proposal;
    double patience, waiting_since;
    uint64_t polls;
    size_t *layouts; /* room for four arrays with an entry per rank */

    /* The pool's own. */
    struct pooled *next;
    size_t holders; /* of a lease of any epoch */
    size_t lessees; /* of this epoch */
    bool is_contended, has_failed;
    int nranks;
    opal_process_name_t members[];
};

struct lease {
    struct pooled *pooled; /* NULL if it is empty */
    uint32_t epoch;
};

/** The newest that can serve @p mpi. The lease is empty if there is none. */
struct lease pool_lease(ompi_communicator_t *mpi);

/** Empties @p lease, which may be empty. It may be called within Open MPI's progress. */
void pool_release(struct lease *lease);

/** End all leases, and share it no more, since ranks use its MPI communicators in different orders.
 */
void pool_mark_contended(struct pooled *pooled);

/** Give no more leases. They may end only if all ranks do this in the same call. */
void pool_mark_failed(struct pooled *pooled, bool ends_leases);

/** Whether pool_reserve() is likely to find room. */
bool pool_has_room(bool may_evict);

/**
 * A place in the budget, with no communicator yet, or NULL. To evict is to destroy one that nobody
 * holds. Pass the result to pool_add() or pool_discard().
 */
struct pooled *pool_reserve(ompi_communicator_t *mpi, bool may_evict);
struct lease pool_add(struct pooled *pooled);
void pool_discard(struct pooled *pooled);

void pool_close(void);

#endif
