/*
 * The sum of two fp8 vectors, worked out in their own bytes. It has the bits that widening to fp32
 * would give, with four times the lanes. Two ranks need it most: each has half of the elements.
 */
#ifndef WEFT_ACCEL_HOST_FP8_SUM_H
#define WEFT_ACCEL_HOST_FP8_SUM_H

#include "accel_host/vector.h"

#ifdef HAS_NARROW_MATH
/* A code is a magnitude's bits. Continued below the normal numbers, it goes negative. */
static const struct fp8_tables {
    int8_t normalize[16];   /* what to add to a subnormal's code; zero's is far below all others */
    int8_t denormalize[16]; /* the reverse, by half of the code plus 9 */
    int8_t aligned[3][16];  /* a significand shifted to a larger exponent, with a sticky bit */
} fp8_tables[] = {
    { { -128, -17, -10, -7, -4, -3, -2, -1 },
      { [1] = 1, [5] = 2, [7] = 3, [9] = 4, 5, 6, 7 },
      { { 32, 36, 40, 44, 48, 52, 56, 60, 64, 72, 80, 88, 96, 104, 112, 120 },
        { 8, 9, 10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 24, 26, 28, 30 },
        { 2, 3, 3, 3, 3, 3, 3, 3, 4, 5, 5, 5, 6, 7, 7, 7 } } },
    { { -128, -5, -2, -1 },
      { [7] = 1, [9] = 2, 3 },
      { { 32, 40, 48, 56, 64, 80, 96, 112 },
        { 2, 3, 3, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28 } } },
};

INLINE vec_i8 bytes_of(int64_t value)
{
    return (vec_i8){ 0 } + (int8_t)value;
}

INLINE vec_i8 wrapping_add(vec_i8 a, vec_i8 b)
{
    return (vec_i8)((vec_u8)a + (vec_u8)b);
}

INLINE vec_i8 normalized(const struct fp8_tables *tables, vec_i8 code)
{
    return code + look_up(tables->normalize, saturating_add_u8(code, bytes_of(0x70)));
}

/* The code of @p sum, in which 64 stands for the code @p base plus the hidden bit. */
INLINE vec_i8 encode_sum(weft_datatype type, vec_i8 sum, vec_i8 base)
{
    const struct fp8_tables *tables = &fp8_tables[type - WEFT_FLOAT8_E4M3];
    unsigned mantissa = format_of(type).mantissa;
    unsigned dropped = 7 - mantissa;
    vec_i8 hidden = bytes_of(1U << mantissa);

    /* What is still short of the top bit after two doublings has cancelled, and is exact. */
    base += hidden;
    for (int i = 0; i < 2; i++) {
        vec_i8 is_short = sum > bytes_of(-1);
        sum = wrapping_add(sum, sum & is_short);
        base -= hidden & is_short;
    }
    vec_i8 is_odd = (vec_i8)((vec_u16)sum >> dropped) & 1;
    vec_i8 halved = mean_rounded_up_u8(sum, is_odd + bytes_of((1U << (dropped - 1)) - 2));
    vec_i8 rounded = (vec_i8)((vec_u16)halved >> (dropped - 1)) & bytes_of(0xff >> (dropped - 1));
    vec_i8 code = saturating_add_i8(base, normalized(tables, rounded));
    vec_i8 place = wrapping_add(max_i8(code, bytes_of(-18)), bytes_of(18));
    return max_i8(code, look_up(tables->denormalize, mean_rounded_up_u8(place, bytes_of(0))));
}

INLINE vec_i8 add_fp8(weft_datatype type, vec_i8 a, vec_i8 b)
{
    const struct fp8_tables *tables = &fp8_tables[type - WEFT_FLOAT8_E4M3];
    struct format format = format_of(type);
    unsigned hidden = 1U << format.mantissa;

    vec_i8 larger = max_i8(a & 0x7f, b & 0x7f);
    vec_i8 smaller = min_i8(a & 0x7f, b & 0x7f);
    vec_i8 subtracts = (a ^ b) < 0;
    vec_i8 base = saturating_sub_u8(larger & bytes_of(~(hidden - 1)), bytes_of(hidden));
    vec_i8 distance = saturating_sub_i8(normalized(tables, smaller), base);
    vec_i8 addend =
        max_i8(look_up(tables->aligned[0], distance), look_up(tables->aligned[1], distance + 16));
    if (type == WEFT_FLOAT8_E4M3)
        addend = max_i8(addend, look_up(tables->aligned[2], distance + 32));
    vec_i8 significand = (vec_i8)((vec_u16)(larger - base) << (6 - format.mantissa));
    vec_i8 code =
        encode_sum(type, wrapping_add(significand, (addend ^ subtracts) - subtracts), base);

    /* As signed bytes, the greater operand is the positive one, if there is one. */
    vec_i8 sign = (larger > max_i8(a, b)) & bytes_of(0x80);
    code = min_u8(code, bytes_of(format.largest)) | sign;
    if (__builtin_expect(!any_above(larger, (int8_t)format.largest), 1))
        return code;

    vec_i8 is_nan = larger > bytes_of(format.infinity ? format.infinity : format.largest);
    if (format.infinity) {
        code = (vec_i8)blend((vec)(larger > bytes_of(format.largest)),
                             (vec)(bytes_of(format.largest) | sign), (vec)code);
        is_nan |= subtracts & (smaller > bytes_of(format.largest));
    }
    return (vec_i8)blend((vec)is_nan, (vec)bytes_of(0x7f), (vec)code);
}
#endif

/** If @p reduction is such a sum, does its whole vectors. Returns how many elements it has done. */
INLINE size_t sum_fp8_pair(weft_datatype type, const struct weft_reduction *reduction)
{
    size_t done = 0;

#ifdef HAS_NARROW_MATH
    const struct weft_operand *operands = reduction->operands;
    if (type < WEFT_FLOAT8_E4M3 || reduction->noperands != 2 || reduction->partial ||
        operands[0].partial || operands[1].partial)
        return 0;
    const char *a = operands[0].data;
    const char *b = operands[1].data;
    for (; done + VECTOR_BYTES <= reduction->count; done += VECTOR_BYTES) {
        vec_i8 sum = add_fp8(type, (vec_i8)load(a + done), (vec_i8)load(b + done));
        memcpy((char *)reduction->to + done, &sum, sizeof(sum));
    }
#else
    (void)type;
    (void)reduction;
#endif
    return done;
}

#endif
