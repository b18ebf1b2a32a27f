/*
 * Comes before each kernel's source, and makes one GPU seem to be several. Between GPUs, a release
 * waits a round trip of the link for its stores to be acknowledged.
 */
#ifndef WEFT_BENCH_DELAYED_FENCE_H
#define WEFT_BENCH_DELAYED_FENCE_H

#include <weft/device/platform.h>

#ifdef __AMDGCN__
#define NS_PER_TICK 10
#else
#define NS_PER_TICK 1
#endif

WEFT_INLINE void fence_over_link(void)
{
    uint32_t start = (uint32_t)weft_ticks();

    weft_fence_release();
    while ((uint32_t)weft_ticks() - start < ROUND_TRIP_NS / NS_PER_TICK)
        weft_relax();
}

#undef weft_fence_release
#define weft_fence_release() fence_over_link()

#endif
