/* Cuts a pass of a plan into slices, and deals them out to the blocks of a GPU. */
#ifndef WEFT_EXEC_GPU_SLICING_H
#define WEFT_EXEC_GPU_SLICING_H

#include "comm/task.h"
#include "exec/gpu/fifos.h"
#include "exec/plan.h"

/* Below these, another block costs more than it saves. */
#define WEFT_MIN_SLICE_BYTES 1024
#define WEFT_MIN_MESSAGE_BYTES (32 << 10) /* of a slice that crosses the net by itself */

struct weft_slicing {
    uint32_t blocks;          /* of each chain */
    uint32_t slices_per_wave; /* of each block */
    uint32_t width;           /* so many neighbouring slices cross the net as one message */
    size_t scratch_bytes;     /* of each slice */
    size_t net_piece_bytes;   /* a longer slice crosses the net in pieces */
};

/** Have the pass with this @p number written into @p kept, with slices that suit the GPU. */
weft_status weft_slice_pass(struct weft_kept_plan *kept, const struct weft_task *task,
                            const struct weft_fifos *fifos, size_t number,
                            struct weft_slicing *slicing);

/**
 * The slice, from @p least to @p most bytes, that spreads @p bytes evenly over @p blocks. It is
 * longer than @p ample only if each block still gets four, so that a FIFO's two ends overlap.
 */
size_t weft_even_slice(size_t bytes, uint32_t blocks, size_t least, size_t ample, size_t most);

#define WEFT_AMPLE_SLICE_BYTES (128 << 10)

#endif
