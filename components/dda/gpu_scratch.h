/* What dda keeps on a GPU: its kernel, and the scratch through which the ranks meet. */
#ifndef WEFT_DDA_GPU_SCRATCH_H
#define WEFT_DDA_GPU_SCRATCH_H

#include <weft/coll.h>

#include "dda/config.h"
#include "dda/kernels/arguments.h"

#define DDA_GRAIN 256UL /* of tiles, shares and spans: whole cache lines on both vendors' GPUs */

struct dda_gpu {
    const struct weft_services *services;
    const struct dda_config *config;
    const struct weft_layout *layout;
    const struct weft_accel *accel;
    void *flagged_kernel, *pull_kernel, *batches_kernel;
    struct weft_counter *staged_bytes, *direct_bytes; /* of inputs, as they are enqueued */
    struct dda_arguments arguments;                   /* each launch fills in its calls */
};

/** The largest weft_call_bytes() whose LL lines fit the blocks. @p max_blocks is the offers'. */
uint64_t dda_gpu_flagged_capacity(const struct dda_config *config, const struct weft_layout *layout,
                                  int max_blocks, enum weft_collective collective);

/** The bytes that one block's LL lines can bring from each rank that sends. */
static inline uint64_t dda_line_capacity(enum weft_collective collective, int nranks)
{
    return DDA_FLAGGED_BYTES / 16 / (uint64_t)(collective == WEFT_BROADCAST ? 1 : nranks) * 16;
}

/** Collective. The caller has set the first two members. */
weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_comm_services *comm);

#endif
