/*
 * A call whose blocks are even and fit beside the flag. It takes one round, always staged, so it
 * needs none of the chunks, copy modes and ways of access that make up most of a longer call's
 * work.
 */
#ifndef WEFT_DDA_HOST_SHORT_CALL_H
#define WEFT_DDA_HOST_SHORT_CALL_H

#include "dda/host/state.h"

/** The same on all ranks that agree on the call. */
static inline bool dda_is_short(const struct dda_host *host)
{
    size_t bytes = host->call->count * weft_type_size(host->call->type);

    return !host->two_shot && !host->call->send_counts && bytes <= DDA_BESIDE_FLAG_BYTES &&
           bytes <= host->peers.chunk_bytes;
}

void dda_short_publish(struct dda_host *host);
weft_status dda_short_progress(struct dda_host *host, struct weft_progress *progress);

#endif
