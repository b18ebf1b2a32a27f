/* Runs one call on a GPU, as one of dda's own kernels. */
#ifndef WEFT_DDA_GPU_CALL_H
#define WEFT_DDA_GPU_CALL_H

#include <weft/coll.h>

#include "dda/config.h"
#include "dda/kernels/arguments.h"

struct dda_gpu {
    const struct weft_services *services;
    const struct dda_config *config;
    const struct weft_layout *layout;
    const struct weft_accel *accel;
    void *flagged_kernel, *pull_kernel;
    int max_blocks;
    bool shares_device, is_coherent;
    size_t scratch_bytes;
    struct dda_arguments fixed; /* what all calls share */
};

/** The largest weft_call_bytes() whose LL lines fit the blocks. @p max_blocks is the offers'. */
uint64_t dda_gpu_flagged_capacity(const struct dda_config *config, const struct weft_layout *layout,
                                  int max_blocks, enum weft_collective collective);

/** Collective. The caller has set the first two members. */
weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_comm_services *comm);

/* As in struct weft_coll_ops. */
weft_status dda_gpu_enqueue(const struct dda_gpu *gpu, enum dda_algorithm algorithm,
                            const struct weft_call *call, weft_stream stream);

#endif
