/* Runs one call on a GPU, as one of dda's own kernels. */
#ifndef WEFT_DDA_GPU_CALL_H
#define WEFT_DDA_GPU_CALL_H

#include <weft/peer_memory.h>

#include "dda/config.h"
#include "dda/kernels/arguments.h"

struct dda_gpu {
    const struct weft_services *services;
    const struct dda_config *config;
    const struct weft_layout *layout;
    const struct weft_accel *accel; /* NULL unless it is open */
    void *flagged_kernel, *pull_kernel;
    int max_blocks;
    bool shares_device, is_coherent;
    size_t scratch_bytes;
    struct weft_peer_memory peers[DDA_GPU_MAX_RANKS];
    struct dda_arguments fixed; /* what all calls share */
};

/** The largest weft_call_bytes() whose LL lines fit the blocks. @p max_blocks is the offers'. */
uint64_t dda_gpu_flagged_capacity(const struct dda_config *config, const struct weft_layout *layout,
                                  int max_blocks, enum weft_collective collective);

/** Collective. The caller has set the first two members; close it even after a failure. */
weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_comm_services *comm);
void dda_gpu_close(struct dda_gpu *gpu);

/* As in struct weft_coll_ops. */
weft_status dda_gpu_enqueue(const struct dda_gpu *gpu, enum dda_algorithm algorithm,
                            const struct weft_call *call, weft_stream stream);

#endif
