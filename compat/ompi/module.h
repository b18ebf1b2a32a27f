/* What the component keeps for one MPI communicator. */
#ifndef WEFT_OMPI_MODULE_H
#define WEFT_OMPI_MODULE_H

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/mca/coll/coll.h>
#include <weft/weft.h>

/* Open MPI's names for those that Weft serves. */
/* clang-format off */
#define EACH_COLLECTIVE(X) \
    X(allgather) X(allgatherv) X(allreduce) X(alltoall) X(alltoallv) X(barrier) X(bcast) \
    X(gather) X(gatherv) X(reduce) X(reduce_scatter) X(reduce_scatter_block) X(scatter) \
    X(scatterv)
/* clang-format on */

#define AS_NUMBER(name) COLL_##name,
enum collective {
    EACH_COLLECTIVE(AS_NUMBER) COLLECTIVES
};

struct parameters {
    int priority;
    bool across_hosts;
    size_t start_after;
    size_t min_bytes[COLLECTIVES], max_bytes[COLLECTIVES];
};

extern struct parameters parameters;

#define AS_MEMBERS(name)                                                                           \
    mca_coll_base_module_##name##_fn_t name;                                                       \
    mca_coll_base_module_t *name##_module;

struct module {
    mca_coll_base_module_t super;
    struct {
        EACH_COLLECTIVE(AS_MEMBERS)
    } next; /* what would serve without Weft */

    weft_comm *comm; /* NULL until it is worth making */
    bool has_given_up;
    size_t use;
    int rank, nranks;
    size_t *layouts; /* room for four arrays with an entry per rank */
};

/** Count a call, and make the communicator once there have been enough. Collective. */
bool module_start(struct module *self, ompi_communicator_t *mpi, size_t bytes);

/**
 * Whether Weft takes the call. @p bytes must be the same on all ranks, and then so is the answer.
 */
static inline bool module_serves(struct module *self, ompi_communicator_t *mpi,
                                 enum collective collective, size_t bytes)
{
    return bytes >= parameters.min_bytes[collective] && bytes <= parameters.max_bytes[collective] &&
           (self->comm || module_start(self, mpi, bytes));
}

#endif
