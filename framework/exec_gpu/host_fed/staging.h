/*
 * Carries a transfer whose data is on a GPU, through a slot of one message's size.
 *
 * Within a host, the sender leaves the data in its own GPU memory and sends a notice of where. The
 * receiver copies it from there and sends a receipt. Over a network the slot is the buffer of the
 * message: in GPU memory if the NIC reaches that, and else in pinned host memory.
 *
 * Slots are given out in the order asked for, which is the same order in which ranks wait for each
 * other, so the oldest transfers always have theirs.
 */
#ifndef WEFT_EXEC_GPU_HOST_FED_STAGING_H
#define WEFT_EXEC_GPU_HOST_FED_STAGING_H

#include "transfer/transfer.h"

/* Per direction. A stage of a plan may have no more transfers than the first. */
#define WEFT_STAGING_PLAN_SLOTS 32
#define WEFT_STAGING_P2P_SLOTS 16

struct weft_staging;

/** Collective. *staging is the caller's to close, also after a failure. */
weft_status weft_staging_open(struct weft_comm *comm, struct weft_staging **staging);
void weft_staging_close(struct weft_comm *comm, struct weft_staging *staging);

/** The plans' working memory, which peers on this host can read. */
char *weft_staging_scratch(const struct weft_staging *staging);

/** Bring an element from GPU memory. A worker kernel must be waiting. */
uint64_t weft_staging_read_scalar(const struct weft_comm *comm, const void *scalar, size_t bytes);

weft_status weft_staging_drive(struct weft_comm *comm, struct weft_transfer *transfer,
                               struct weft_progress *progress);

/** As weft_transfer_drive(), for data in the communicator's memory. */
static inline weft_status weft_transfer_move(struct weft_comm *comm, struct weft_transfer *transfer,
                                             struct weft_progress *progress)
{
    return (comm->layout.host_memory ? weft_transfer_drive : weft_staging_drive)(comm, transfer,
                                                                                 progress);
}

#endif
