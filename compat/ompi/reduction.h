/* MPI's predefined operators and types as Weft's. All ranks of a reduction pass the same two. */
#ifndef WEFT_OMPI_REDUCTION_H
#define WEFT_OMPI_REDUCTION_H

#include <weft/weft.h>

#include "open_mpi.h"

struct reduction {
    MPI_Datatype mpi_type;
    MPI_Op mpi_op;
    weft_datatype type;
    weft_red_op op;
    size_t width; /* elements of that type in one of MPI's: 2 for a complex number */
};

/** False, with @p reduction left alone, if Weft has nothing that gives the same result. */
bool reduction_of(MPI_Datatype type, MPI_Op op, struct reduction *reduction);

/** Whether the last bits of the result depend on the order of the ranks, and so on who serves. */
static inline bool reduction_rounds(const struct reduction *reduction, int nranks)
{
    return nranks > 2 && reduction->type >= WEFT_FLOAT16 && reduction->op <= WEFT_PROD;
}

#endif
