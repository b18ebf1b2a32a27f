/*
 * Runs one call on host memory. Every collective is the same loop over chunks: publish the input,
 * wait for the peers, read theirs. A rank only ever reads other ranks' memory, so one that has
 * failed and moved on can never be written to by a straggler.
 */
#ifndef WEFT_DDA_HOST_CALL_H
#define WEFT_DDA_HOST_CALL_H

#include "dda/host/state.h"

weft_status dda_host_open(struct dda_host *host, struct weft_team *team);
void dda_host_close(struct dda_host *host);

/* As in struct weft_coll_ops. */
void dda_host_start(void *context, int algorithm, const struct weft_call *call);
weft_status dda_host_progress(void *context, const struct weft_call *call,
                              struct weft_progress *progress);
void dda_host_cancel(void *context, const struct weft_call *call);

#endif
