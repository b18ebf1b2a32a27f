/* Makes a Weft communicator from an MPI one. Inline, so that libweft links no MPI. */
#ifndef WEFT_MPI_H
#define WEFT_MPI_H

#include <mpi.h>
#include <string.h>
#include <weft/weft.h>

/**
 * Make a communicator of the ranks of @p mpi, which all call and keep their numbers. @p config may
 * be NULL.
 *
 * The result is WEFT_SYSTEM_ERROR if an MPI call fails, and otherwise as from
 * weft_comm_init_rank_config().
 */
static inline weft_status weft_comm_init_mpi(weft_comm **comm, MPI_Comm mpi,
                                             const weft_config *config)
{
    struct {
        weft_unique_id id;
        weft_status status;
    } start;
    int rank = 0;
    int nranks = 0;

    memset(&start, 0, sizeof(start));
    if (MPI_Comm_rank(mpi, &rank) != MPI_SUCCESS || MPI_Comm_size(mpi, &nranks) != MPI_SUCCESS)
        return WEFT_SYSTEM_ERROR;
    if (rank == 0)
        start.status = weft_get_unique_id(&start.id);
    /* The status travels too, so that no rank waits for a rendezvous that never opened. */
    if (MPI_Bcast(&start, (int)sizeof(start), MPI_BYTE, 0, mpi) != MPI_SUCCESS)
        return WEFT_SYSTEM_ERROR;
    if (start.status != WEFT_OK)
        return rank == 0 ? start.status : WEFT_REMOTE_ERROR;
    return weft_comm_init_rank_config(comm, nranks, start.id, rank, config);
}

#endif
