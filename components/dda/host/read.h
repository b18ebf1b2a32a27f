/* Copies or reduces the peers' inputs into this rank's output, once their round has arrived. */
#ifndef WEFT_DDA_HOST_READ_H
#define WEFT_DDA_HOST_READ_H

#include "dda/host/state.h"

/** In a call's first round: learn how each peer's input is read, and then read its first chunk. */
weft_status dda_read_first_chunk(struct dda_host *host, struct weft_progress *progress);

weft_status dda_read_chunk(struct dda_host *host, struct weft_progress *progress);

/** Take this rank's input back in mid-call. Returns once no thread of this process reads it. */
void dda_withdraw_input(const struct dda_host *host);

#endif
