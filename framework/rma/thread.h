/*
 * The thread that takes peers' puts while the application does other things. On a GPU it also sends
 * what kernels have staged, and watches their waits. It never calls the GPU's driver.
 */
#ifndef WEFT_RMA_THREAD_H
#define WEFT_RMA_THREAD_H

#include "rma/state.h"

weft_status weft_rma_thread_start(struct weft_rma *rma);

/** It first sends what is staged, unless the communicator fails. */
void weft_rma_thread_stop(struct weft_rma *rma);

#endif
