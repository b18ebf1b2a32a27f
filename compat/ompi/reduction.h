/* MPI's predefined operators and types as Weft's. All ranks of a reduction pass the same two. */
#ifndef WEFT_OMPI_REDUCTION_H
#define WEFT_OMPI_REDUCTION_H

#include <ompi_config.h>

#include <mpi.h>
#include <stdbool.h>
#include <weft/weft.h>

struct reduction {
    weft_datatype type;
    weft_red_op op;
    size_t width; /* elements of that type in one of MPI's: 2 for a complex number */
};

/** False if Weft has nothing that gives the same result. */
bool reduction_of(MPI_Datatype type, MPI_Op op, struct reduction *reduction);

#endif
