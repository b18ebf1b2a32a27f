/* Puts calls on a GPU's streams, from the caller's thread, in the order that all ranks keep. */
#ifndef WEFT_EXEC_GPU_ENQUEUE_H
#define WEFT_EXEC_GPU_ENQUEUE_H

#include "exec/host/batch.h"

/** It allocates nothing for a call within a host that it has seen before. */
weft_status weft_enqueue_task(struct weft_task *task);

weft_status weft_enqueue_batch(struct weft_batch *batch);

#endif
