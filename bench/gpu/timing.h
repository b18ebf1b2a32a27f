/* What the GPU benchmarks share: a clock, medians, and a way to give up. */
#ifndef WEFT_BENCH_GPU_TIMING_H
#define WEFT_BENCH_GPU_TIMING_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define QUIET_US 50000

static inline void need(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "benchmark: %s has failed\n", what);
    _Exit(EXIT_FAILURE);
}

static inline double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static inline int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline double median(double *values, size_t count)
{
    qsort(values, count, sizeof(double), ascending);
    return values[count / 2];
}

#endif
