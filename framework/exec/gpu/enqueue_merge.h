/* Gathers a group's collectives that one launch can run side by side. */
#ifndef WEFT_EXEC_GPU_ENQUEUE_MERGE_H
#define WEFT_EXEC_GPU_ENQUEUE_MERGE_H

#include "exec/gpu/launch.h"

struct weft_footprint {
    struct weft_span input, scalar, output;
};

/** It is empty once its count is 0. */
struct weft_merger {
    size_t count;
    struct weft_task *tasks[WEFT_MAX_MERGED_CALLS];
    struct weft_footprint footprints[WEFT_MAX_MERGED_CALLS];
};

/** False if @p task must wait for the launch of those before it. An empty merger takes any. */
bool weft_merger_add(struct weft_merger *merger, struct weft_task *task);

#endif
