/*
 * The conversions between elements and accumulators. Types and
 * operators are constants wherever these are used, so every switch folds away.
 */
#ifndef WEFT_ACCEL_HOST_VECTOR_H
#define WEFT_ACCEL_HOST_VECTOR_H

#include <weft/accel.h>

#include "accel_host/vector_types.h"

#define F32_INFINITY 0x7f800000U
#define F32_MAGNITUDE 0x7fffffffU /* also the one NaN that results have */

/* A float with fewer exponent bits than fp32. The last three are bit patterns. */
struct format {
    unsigned bits, mantissa, bias;
    uint32_t largest;  /* finite */
    uint32_t infinity; /* 0 if it has none */
    uint32_t overflow; /* what a result that is too large becomes */
};

INLINE struct format format_of(weft_datatype type)
{
    if (type == WEFT_FLOAT16)
        return (struct format){ 16, 10, 15, 0x7bff, 0x7c00, 0x7c00 };
    if (type == WEFT_FLOAT8_E4M3)
        return (struct format){ 8, 3, 7, 0x7e, 0, 0x7e };
    return (struct format){ 8, 2, 15, 0x7b, 0x7c, 0x7b };
}

/* The float whose lowest bit is worth the format's least subnormal. */
INLINE vec shifter_of(struct format format)
{
    return splat((151 - format.bias - format.mantissa) << 23);
}

INLINE vec decode(weft_datatype type, vec bits)
{
    if (type == WEFT_BFLOAT16)
        return bits << 16;

    struct format format = format_of(type);
    uint32_t sign = 1U << (format.bits - 1);
    vec magnitude = bits & (sign - 1);
    vec aligned = magnitude << (23 - format.mantissa);
    vec shifter = shifter_of(format);
    vec subnormal = (vec)((vec_f32)(shifter | magnitude) - (vec_f32)shifter);

    vec value = blend(above(magnitude, (1U << format.mantissa) - 1),
                      aligned + ((127 - format.bias) << 23), subnormal);
    value |= above(magnitude, format.largest) & (format.infinity ? F32_INFINITY : F32_MAGNITUDE);
    return value | (bits & sign) << (32 - format.bits);
}

/* Shift right, rounding to the nearest and ties to even. */
INLINE vec round_off(vec bits, unsigned shift)
{
    return (bits + ((1U << (shift - 1)) - 1) + (bits >> shift & 1)) >> shift;
}

INLINE vec encode(weft_datatype type, vec value)
{
    vec magnitude = value & F32_MAGNITUDE;
    vec is_nan = above(magnitude, F32_INFINITY);

    if (type == WEFT_BFLOAT16)
        return blend(is_nan, splat(0x7fff), round_off(value, 16));

    struct format format = format_of(type);
    uint32_t sign = 1U << (format.bits - 1);
    /* Adding this leaves a subnormal, rounded, in the low bits of the sum. */
    vec shifter = shifter_of(format);
    vec subnormal = (vec)((vec_f32)magnitude + (vec_f32)shifter) - shifter;
    vec normal = round_off(magnitude - ((127 - format.bias) << 23), 23 - format.mantissa);

    vec bits = blend(above(magnitude, ((128 - format.bias) << 23) - 1), normal, subnormal);
    bits = blend(above(bits, format.largest), splat(format.overflow), bits);
    return blend(is_nan, splat(sign - 1), bits | (value >> (32 - format.bits) & sign));
}

INLINE bool is_narrow(weft_datatype type)
{
    return weft_partial_size(type) != weft_type_size(type);
}

#ifdef HAS_NARROW_MATH
/* By way of fp16, which these CPUs convert. E5M2 is its upper half, and E4M3 a multiple of one. */
INLINE vec load_fp8(weft_datatype type, const void *from)
{
    half_vec bits = load_sign_extended_bytes(from);

    if (type == WEFT_FLOAT8_E5M2)
        return widen_fp16(bits << 8);
    /* The sign now fills the top two bits. Only NaN carries into the lower, and so changes it. */
    bits <<= 7;
    bits ^= (bits + 0x80) & 0x4000;
    return (vec)((vec_f32)widen_fp16(bits) * 256.0F);
}

/* As encode(). Adding a power of two rounds the mantissa, and leaves it in the sum's low bits. */
INLINE vec encode_fp8(weft_datatype type, vec value)
{
    struct format format = format_of(type);
    unsigned dropped = 23 - format.mantissa;
    uint32_t largest = (format.largest << dropped) + ((127 - format.bias) << 23);
    uint32_t least_normal = (128 - format.bias) << 23;
    uint32_t lift = dropped << 23;
    uint32_t rebias = -((least_normal + lift) >> dropped) & 0xff;

    vec magnitude = value & F32_MAGNITUDE;
    vec finite = min_u32(magnitude, splat(largest));
    vec power = max_u32(finite & F32_INFINITY, splat(least_normal)) + (lift + rebias);
    vec bits = (vec)((vec_f32)finite + (vec_f32)power) + (power >> dropped);
    bits = blend(splat(0x7f), bits, value >> 24);
    return where_above(magnitude, F32_INFINITY, splat(0x7f), bits);
}
#endif

/** One accumulator's worth of elements. */
INLINE vec load_elements(weft_datatype type, const void *from)
{
#ifdef HAS_NARROW_MATH
    half_vec halves;
    if (type == WEFT_FLOAT16)
        return widen_fp16(*(half_vec *)memcpy(&halves, from, sizeof(halves)));
    if (type >= WEFT_FLOAT8_E4M3)
        return load_fp8(type, from);
#endif
    return is_narrow(type) ? decode(type, load_spread(from, weft_type_size(type))) : load(from);
}

INLINE vec nan_mask(weft_datatype type, vec value)
{
    vec same = value;
    if (type == WEFT_FLOAT64)
        return (vec)((vec_f64)value != (vec_f64)same);
    return type >= WEFT_FLOAT16 ? (vec)((vec_f32)value != (vec_f32)same) : splat(0);
}

/* Which NaN an operation passes on depends on the order the compiler gave its operands. */
INLINE vec with_one_nan(weft_datatype type, vec value)
{
    vec mask = nan_mask(type, value);
    return (value & ~mask) | (type == WEFT_FLOAT64 ? (vec)((vec_u64)mask >> 1) : mask >> 1);
}

INLINE void store_elements(weft_datatype type, void *to, vec value)
{
#ifdef HAS_NARROW_MATH
    if (type == WEFT_FLOAT16) {
        half_vec halves = round_to_fp16(with_one_nan(type, value));
        memcpy(to, &halves, sizeof(halves));
        return;
    }
    if (type >= WEFT_FLOAT8_E4M3) {
        store_packed(to, encode_fp8(type, value), 1);
        return;
    }
#endif
    if (is_narrow(type)) {
        store_packed(to, encode(type, value), weft_type_size(type));
    } else {
        value = with_one_nan(type, value);
        memcpy(to, &value, sizeof(value));
    }
}

#endif
