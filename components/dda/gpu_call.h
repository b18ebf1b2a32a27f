/* Runs one call on a GPU, as one kernel of the accelerator's image. */
#ifndef WEFT_DDA_GPU_CALL_H
#define WEFT_DDA_GPU_CALL_H

#include "common/gpu/arguments.h"
#include "dda/config.h"

struct dda_gpu {
    const struct weft_services *services;
    const struct dda_config *config;
    const struct weft_layout *layout;
    const struct weft_accel_ops *accel; /* NULL until it is opened */
    void *accel_context;
    int max_blocks;
    size_t scratch_bytes;
    struct gpu_dda_arguments fixed; /* what all calls share */
};

/** Collective. The caller has set the first five members; close it even after a failure. */
weft_status dda_gpu_open(struct dda_gpu *gpu, struct weft_team *team);
void dda_gpu_close(struct dda_gpu *gpu);

/** The most that one rank can send one other with flags beside the data, whatever the grid. */
static inline uint64_t dda_gpu_flagged_room(int nranks)
{
    return GPU_FLAGGED_BYTES / 16 / (uint64_t)nranks * 16;
}

/* As in struct weft_coll_ops. */
weft_status dda_gpu_enqueue(const struct dda_gpu *gpu, enum dda_algorithm algorithm,
                            const struct weft_call *call, weft_stream stream);
weft_status dda_gpu_watch(const struct dda_gpu *gpu, struct weft_kernel_wait *wait);

#endif
