/*
 * Finishes a call in which process_vm_readv fails. It may be refused, as when a rank changes its
 * user, or the input may be in memory that the kernel does not read for others, such as that of
 * memfd_secret or a device. The input's owner is still in the call, waiting for its readers, so
 * they ask it for a piece at a time. From then on it stages that buffer, or after a refusal all.
 *
 * A ticket is a serial number and the other rank, or 0. Storing one releases the request or the
 * reply beside it, and a reply stays until its reader has stored another ticket.
 */
#ifndef WEFT_DDA_HOST_FALLBACK_H
#define WEFT_DDA_HOST_FALLBACK_H

#include "dda/host/state.h"

/** Copy this chunk of a peer's block. WEFT_IN_PROGRESS asks for the same call again. */
weft_status dda_fetch_by_request(struct dda_host *host, int rank, char *to, size_t bytes,
                                 struct weft_progress *progress);

/** For a rank whose input is read by address, while it waits. */
weft_status dda_serve_requests(struct dda_host *host, struct weft_progress *progress);

#endif
