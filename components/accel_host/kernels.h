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
#endif

/** The bits of 1 / nranks in the type that @p type accumulates in. */
uint64_t host_reciprocal(weft_datatype type, int nranks);

/** Divide the integers in @p data in place, towards zero. */
void host_divide(weft_datatype type, void *data, size_t count, int nranks);

#endif
