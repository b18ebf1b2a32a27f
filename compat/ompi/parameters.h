/* The component's MCA parameters. */
#ifndef WEFT_OMPI_PARAMETERS_H
#define WEFT_OMPI_PARAMETERS_H

#include "open_mpi.h"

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
    bool report;
    size_t start_after;
    size_t max_groups;
    size_t patience_us;
    size_t min_bytes[COLLECTIVES], max_bytes[COLLECTIVES];
};

extern struct parameters parameters;

void parameters_declare(const mca_base_component_t *component);

#endif
