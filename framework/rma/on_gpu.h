/* Runs one-sided calls on a GPU. */
#ifndef WEFT_RMA_ON_GPU_H
#define WEFT_RMA_ON_GPU_H

#include "rma/state.h"

/** Whether the accelerator can load the kernel, and this build has it for the GPU's make. */
bool weft_rma_has_kernel(const struct weft_comm *comm);

/** Collective. Close it after a failure too. */
weft_status weft_rma_open_on_gpu(struct weft_rma *rma);
void weft_rma_close_on_gpu(struct weft_rma *rma);

/** A coll component's enqueue(). */
weft_status weft_rma_enqueue(void *context, int kind, const struct weft_call *const *calls,
                             size_t count, weft_stream stream);

#endif
