/* One message on a link, from waiting for its turn to completion. */
#ifndef WEFT_ENGINE_TRANSFER_H
#define WEFT_ENGINE_TRANSFER_H

#include "comm/link.h"

struct weft_transfer {
    struct weft_link *link; /* NULL when idle */
    uint64_t ticket;
    void *data;
    size_t bytes;
    int tag;
    bool registered;
    void *region;
    void *request;
};

/**
 * Move an active transfer along; it is idle once done. The first one that must wait names its peer
 * in @p progress. A message of another tag or size is a mismatch.
 */
weft_status weft_transfer_drive(struct weft_comm *comm, struct weft_transfer *transfer,
                                struct weft_progress *progress);

/** Give up on a transfer, active or not. Its link must be closed next. */
void weft_transfer_cancel(struct weft_transfer *transfer);

#endif
