/*
 * Linux and CUDA take pinned pages from the NUMA node of the thread that asks, so for that time the
 * thread runs beside the GPU. A memory policy would do too, but containers often forbid setting
 * one.
 */
#ifndef WEFT_GPU_NEAR_GPU_H
#define WEFT_GPU_NEAR_GPU_H

#include <weft/near_cpus.h>

#include "accel_gpu/gpu.h"

struct gpu_visit {
    bool has_moved;
    cpu_set_t home;
};

static inline struct gpu_visit gpu_go_near(const struct gpu *gpu)
{
    struct gpu_visit visit;

    visit.has_moved = weft_move_near(gpu->device->bus_id, &visit.home);
    return visit;
}

static inline void gpu_go_home(const struct gpu_visit *visit)
{
    if (visit->has_moved)
        sched_setaffinity(0, sizeof(visit->home), &visit->home);
}

#endif
