/* What the host's executor needs in order to run calls on memory that only a GPU can touch. */
#ifndef WEFT_EXEC_HOST_OFFLOAD_H
#define WEFT_EXEC_HOST_OFFLOAD_H

#include "transfer/transfer.h"

struct weft_offload {
    /** In place of weft_transfer_drive(). */
    weft_status (*drive)(struct weft_comm *comm, struct weft_transfer *transfer,
                         struct weft_progress *progress);
    uint64_t (*read_scalar)(const struct weft_comm *comm, const void *scalar, size_t bytes);
    char *scratch; /* for the plans */

    /* The most in each direction: of a plan's stage, and of sends and receives at a time. */
    size_t stage_transfers, flows, flow_lanes;
};

static inline weft_status weft_transfer_move(struct weft_comm *comm, struct weft_transfer *transfer,
                                             struct weft_progress *progress)
{
    return (comm->offload ? comm->offload->drive : weft_transfer_drive)(comm, transfer, progress);
}

#endif
