/* Runs one-sided calls on host memory. These are a coll component's start() and progress(). */
#ifndef WEFT_RMA_ON_HOST_H
#define WEFT_RMA_ON_HOST_H

#include "rma/state.h"

void weft_rma_start_on_host(void *context, int kind, const struct weft_call *call);
weft_status weft_rma_progress_on_host(void *context, const struct weft_call *call,
                                      struct weft_progress *progress);

#endif
