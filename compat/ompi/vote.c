/*
 * A dissemination exchange. If ranks may give up, it is run twice, and they may do so only in the
 * first pass. Such a rank sends an empty message for each step that is left, and whoever gets one
 * does the same. A rank that ends the first pass knows that all have come, so it can wait for the
 * second without a limit. That one ends well only if nobody has given up.
 */
#include "vote.h"

#include <math.h>

/* Programs' tags are not negative, and Open MPI's own start at -7. */
#define VOTE_TAG (-5)

static int rank_at(ompi_communicator_t *mpi, int distance)
{
    int64_t nranks = ompi_comm_size(mpi);

    return (int)((ompi_comm_rank(mpi) + nranks + distance) % nranks);
}

/* It is short enough to leave at once, whether or not the receive is posted. */
static void send_to(ompi_communicator_t *mpi, int peer, const void *ballot, size_t bytes)
{
    MCA_PML_CALL(send(ballot, bytes, MPI_BYTE, peer, VOTE_TAG, MCA_PML_BASE_SEND_STANDARD, mpi));
}

static bool arrives_by(ompi_communicator_t *mpi, int peer, double deadline)
{
    int has_arrived = isinf(deadline);

    while (!has_arrived) {
        MCA_PML_CALL(iprobe(peer, VOTE_TAG, mpi, &has_arrived, MPI_STATUS_IGNORE));
        if (PMPI_Wtime() > deadline)
            break;
    }
    return has_arrived;
}

/* False if the peer has given up. */
static bool combine_from(ompi_communicator_t *mpi, int peer, unsigned char *ballot, size_t bytes)
{
    unsigned char theirs[VOTE_MOST_BYTES];
    MPI_Status status;

    if (MCA_PML_CALL(recv(theirs, sizeof(theirs), MPI_BYTE, peer, VOTE_TAG, mpi, &status)) !=
            OMPI_SUCCESS ||
        status._ucount != bytes)
        return false;
    for (size_t i = 0; i < bytes; i++)
        ballot[i] &= theirs[i];
    return true;
}

/* Left unreceived, the message could reach a later communicator that has the same number. */
static void discard_from(ompi_communicator_t *mpi, int peer)
{
    static char never_read[VOTE_MOST_BYTES];
    MPI_Request request;

    if (MCA_PML_CALL(irecv(never_read, sizeof(never_read), MPI_BYTE, peer, VOTE_TAG, mpi,
                           &request)) == OMPI_SUCCESS)
        PMPI_Request_free(&request);
}

static bool exchange(ompi_communicator_t *mpi, void *ballot, size_t bytes, double deadline,
                     bool stays)
{
    for (int64_t distance = 1; distance < ompi_comm_size(mpi); distance *= 2) {
        int source = rank_at(mpi, (int)-distance);
        send_to(mpi, rank_at(mpi, (int)distance), ballot, stays ? bytes : 0);
        stays = stays && arrives_by(mpi, source, deadline);
        if (stays)
            stays = combine_from(mpi, source, ballot, bytes);
        else
            discard_from(mpi, source);
    }
    return stays;
}

bool vote(ompi_communicator_t *mpi, void *ballot, size_t bytes, double patience)
{
    bool stays = isinf(patience) || exchange(mpi, ballot, bytes, PMPI_Wtime() + patience, true);

    return exchange(mpi, ballot, bytes, INFINITY, stays);
}
