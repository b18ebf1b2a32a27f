/*
 * What the kernels need of an instruction set beyond the compiler's operators, for any CPU. The
 * other isa_*.h have the same three calls. They also define HAS_NARROW_MATH, and add conversions of
 * fp16 and arithmetic on bytes, which give faster ways for the narrow floats.
 */
#ifndef WEFT_ACCEL_HOST_ISA_PORTABLE_H
#define WEFT_ACCEL_HOST_ISA_PORTABLE_H

#define VECTOR_BYTES 16
#include "accel_host/vector_types.h"

/* One 8- or 16-bit element into each 32-bit lane. */
INLINE vec load_spread(const void *from, size_t size)
{
    const uint8_t *bytes = from;
    uint16_t halves[4];

    if (size == 1)
        return (vec){ bytes[0], bytes[1], bytes[2], bytes[3] };
    memcpy(halves, from, sizeof(halves));
    return (vec){ halves[0], halves[1], halves[2], halves[3] };
}

/* The reverse. Each lane must fit its element. */
INLINE void store_packed(void *to, vec lanes, size_t size)
{
    uint8_t bytes[4];
    uint16_t halves[4];

    for (int i = 0; i < 4; i++) {
        bytes[i] = (uint8_t)lanes[i];
        halves[i] = (uint16_t)lanes[i];
    }
    memcpy(to, size == 1 ? (void *)bytes : halves, 4 * size);
}

/* The whole products of the low halves of each lane. */
INLINE vec_u64 multiply_halves(vec_u64 a, uint64_t b)
{
    return (a & UINT32_MAX) * (b & UINT32_MAX);
}

#endif
