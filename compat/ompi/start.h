/* Makes the Weft communicator for a group. */
#ifndef WEFT_OMPI_START_H
#define WEFT_OMPI_START_H

#include "pool.h"

/** Collective. The lease is empty on all ranks or on none, and then rank 0 has said why. */
struct lease start_group(ompi_communicator_t *mpi, uint64_t id, bool may_evict);

#endif
