/*
 * Finishes a call in which process_vm_readv has begun to be refused, as when a rank changes its
 * user. The input's owner is still in the call, waiting for its readers, so they ask it for a piece
 * at a time. It stages its inputs from then on.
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
void dda_serve_requests(struct dda_host *host, struct weft_progress *progress);

#endif
