/* What the component keeps for one MPI communicator. */
#ifndef WEFT_OMPI_MODULE_H
#define WEFT_OMPI_MODULE_H

#include "parameters.h"
#include "pool.h"
#include "reduction.h"

struct module {
    mca_coll_base_module_t super;
    ompi_communicator_t *mpi;
    int rank, nranks;

    /*
     * Calls so far that moved something. MPI makes that number the same on all ranks, whatever
     * their datatypes and counts. It only says when to vote, and is checked in each call.
     */
    uint64_t calls;
    uint64_t served; /* of those, by Weft */

    struct lease lease;  /* empty until Weft takes over */
    uint64_t serial;     /* tells it from the others that share the lease's communicator */
    uint64_t resumes_at; /* until that call, those that let a rank run ahead go to Open MPI */
    uint64_t streak;     /* the collective and root of the last call, if that can start one */

    /* Until Weft takes over. */
    uint64_t next_vote; /* a number of calls */
    bool owes_vote;     /* at the next call that all ranks meet in */
    size_t use;         /* this rank's own measure */
    size_t use_at_vote;

    struct reduction last_reduction;

    mca_coll_base_comm_coll_t *table;  /* the communicator's own */
    mca_coll_base_comm_coll_t beneath; /* what that would be without Weft */
};

#endif
