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

#include "exec_host/offload.h"

struct weft_staging;

/** Collective. It sets comm->offload. *staging is the caller's to close, also after a failure. */
weft_status weft_staging_open(struct weft_comm *comm, struct weft_staging **staging);
void weft_staging_close(struct weft_comm *comm, struct weft_staging *staging);

#endif
