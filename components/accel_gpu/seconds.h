#ifndef WEFT_GPU_SECONDS_H
#define WEFT_GPU_SECONDS_H

#include <time.h>

static inline double gpu_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
