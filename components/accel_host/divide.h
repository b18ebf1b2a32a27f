/*
 * Divides vectors of integers by the rank count, towards zero. No CPU has an instruction for that,
 * so it multiplies and shifts, by Granlund and Montgomery's method for invariant divisors.
 */
#ifndef WEFT_ACCEL_HOST_DIVIDE_H
#define WEFT_ACCEL_HOST_DIVIDE_H

#include "accel_host/vector.h"

/** x / divisor is (x + the high half of x * factor) >> shift. */
struct divisor {
    uint64_t factor;
    unsigned shift;
};

INLINE struct divisor divisor_of(weft_datatype type, int nranks)
{
    unsigned bits = 8 * (unsigned)weft_type_size(type);
    uint64_t divisor = bits == 8 && nranks > 256 ? 256 : (uint64_t)nranks; /* all give 0 */
    unsigned shift = divisor > 1 ? 64 - (unsigned)__builtin_clzll(divisor - 1) : 0;
    __extension__ unsigned __int128 excess = (1ULL << shift) - divisor;

    return (struct divisor){ (uint64_t)((excess << bits) / divisor) + 1, shift };
}

INLINE vec_u16 divide_bytes(vec_u16 x, struct divisor by)
{
    return (x + (x * (uint16_t)by.factor >> 8)) >> by.shift;
}

INLINE vec_u64 divide_words(vec_u64 x, struct divisor by)
{
    return (x + (multiply_halves(x, by.factor) >> 32)) >> by.shift;
}

INLINE vec_u64 divide_longs(vec_u64 x, struct divisor by)
{
    if (by.factor == 1) /* a power of two */
        return x >> by.shift;
    vec_u64 low = multiply_halves(x >> 32, by.factor) + (multiply_halves(x, by.factor) >> 32);
    vec_u64 middle = multiply_halves(x, by.factor >> 32) + (low & UINT32_MAX);
    vec_u64 high = multiply_halves(x >> 32, by.factor >> 32) + (low >> 32) + (middle >> 32);
    return (high + ((x - high) >> 1)) >> (by.shift - 1); /* x + high would overflow */
}

/* Narrower elements are worked in lanes of twice their width: the even ones, and the odd. */
INLINE vec divide_unsigned(size_t size, vec x, struct divisor by)
{
    if (size == 1)
        return (vec)(divide_bytes((vec_u16)x & 0xff, by) | divide_bytes((vec_u16)x >> 8, by) << 8);
    if (size == 4)
        return (vec)(divide_words((vec_u64)x & UINT32_MAX, by) | divide_words((vec_u64)x >> 32, by)
                                                                     << 32);
    return (vec)divide_longs((vec_u64)x, by);
}

INLINE vec negate_where(size_t size, vec mask, vec x)
{
    if (size == 1)
        return (vec)((vec_u8)(x ^ mask) - (vec_u8)mask);
    return size == 4 ? (x ^ mask) - mask : (vec)((vec_u64)(x ^ mask) - (vec_u64)mask);
}

INLINE vec divide(weft_datatype type, vec x, struct divisor by)
{
    size_t size = weft_type_size(type);
    vec negative = type == WEFT_INT8    ? (vec)((vec_i8)x < 0)
                   : type == WEFT_INT32 ? (vec)((vec_i32)x < 0)
                   : type == WEFT_INT64 ? (vec)((vec_i64)x < 0)
                                        : splat(0);

    return negate_where(size, negative, divide_unsigned(size, negate_where(size, negative, x), by));
}

#endif
