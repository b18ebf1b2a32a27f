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
    void *flagged_kernel, *pull_kernel, *pull_any_kernel, *batches_kernel;
    uint64_t one_shot_max;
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

/** What takes a GPU's calls above one_shot_max. */
static inline enum dda_algorithm dda_long_algorithm(enum weft_collective collective,
                                                    const struct weft_layout *layout)
{
    /* Of two ranks, the root would gain less from a share than the staging costs it. */
    if (collective == WEFT_REDUCE && layout->nranks == 2)
        return DDA_TWO_SHOT_IF_DIRECT;
    if (collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE)
        return DDA_TWO_SHOT;
    /* If all GPUs read from the root, its links would carry the data once for each. */
    return collective == WEFT_BROADCAST && layout->nranks > 2 ? DDA_TWO_SHOT : DDA_ONE_SHOT;
}

/** Collective. The caller has set the first two members, and one_shot_max. */
weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_comm_services *comm);

#endif
