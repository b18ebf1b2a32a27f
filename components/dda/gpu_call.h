/* Runs calls on a GPU, in dda's own kernel. */
#ifndef WEFT_DDA_GPU_CALL_H
#define WEFT_DDA_GPU_CALL_H

#include "dda/gpu_scratch.h"

/* As in struct weft_coll_ops. */
weft_status dda_gpu_enqueue(struct dda_gpu *gpu, const struct weft_call *const *calls, size_t count,
                            weft_stream stream);

#endif
