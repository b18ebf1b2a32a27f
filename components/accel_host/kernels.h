/* Copies and reductions, compiled once per instruction set. All give the same bits. */
#ifndef WEFT_ACCEL_HOST_KERNELS_H
#define WEFT_ACCEL_HOST_KERNELS_H

#include <weft/accel.h>

struct host_kernels {
    const char *name;
    void (*reduce)(const struct weft_reduction *reduction);
    void (*copy_streaming)(void *to, const void *from, size_t bytes);
};

extern const struct host_kernels host_kernels_portable;
#ifdef __x86_64__
extern const struct host_kernels host_kernels_avx2, host_kernels_avx512;
#elif defined(__aarch64__)
extern const struct host_kernels host_kernels_neon;
#endif

#endif
