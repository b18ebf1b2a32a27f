/* Every type's arithmetic on a vector of 16 bytes at a time, with the host's bits. */
#ifndef WEFT_DEVICE_ARITHMETIC_H
#define WEFT_DEVICE_ARITHMETIC_H

#include <weft/device/numbers.h>

/* Types that share their code. Signs and fp8 formats are told apart as it runs. */
enum weft_family {
    WEFT_FAMILY_INT_8,
    WEFT_FAMILY_INT_32,
    WEFT_FAMILY_INT_64,
    WEFT_FAMILY_HALF,
    WEFT_FAMILY_BFLOAT,
    WEFT_FAMILY_FLOAT_8,
    WEFT_FAMILY_FLOAT_32,
    WEFT_FAMILY_FLOAT_64,
};

/* Operators that share their code. */
enum weft_op_kind {
    WEFT_OP_ADDS,
    WEFT_OP_MULTIPLIES,
    WEFT_OP_COMPARES,
    WEFT_OP_TAKES_BITS,
    WEFT_OP_KINDS,
};

/** What holds for a whole reduction. The first two should be constants. */
struct weft_arithmetic {
    enum weft_family family;
    enum weft_op_kind kind;
    uint32_t type, op;
    bool fp8_is_fnuz;
};

/** A vector's elements as they are worked on: narrow floats as fp32, and all others as they lie. */
struct weft_values {
    uint32_t words[16];
};

WEFT_INLINE bool weft_is_integer(enum weft_family family)
{
    return family <= WEFT_FAMILY_INT_64;
}

WEFT_INLINE bool weft_is_narrow(enum weft_family family)
{
    return family == WEFT_FAMILY_HALF || family == WEFT_FAMILY_BFLOAT ||
           family == WEFT_FAMILY_FLOAT_8;
}

/** Whether each of the values takes two words. */
WEFT_INLINE bool weft_is_double(enum weft_family family)
{
    return family == WEFT_FAMILY_INT_64 || family == WEFT_FAMILY_FLOAT_64;
}

WEFT_INLINE uint32_t weft_words_of(enum weft_family family)
{
    if (family == WEFT_FAMILY_FLOAT_8)
        return 16;
    return weft_is_narrow(family) ? 8 : 4;
}

/* A unit is one value, or a word of four 8-bit integers. */
#define WEFT_EACH_UNIT(index, family)                                                              \
    WEFT_FOR(index, weft_words_of(family) / (weft_is_double(family) ? 2 : 1))

WEFT_INLINE uint64_t weft_unit_at(enum weft_family family, const struct weft_values *values,
                                  uint32_t index)
{
    if (weft_is_double(family))
        return values->words[2 * index] | (uint64_t)values->words[2 * index + 1] << 32;
    return values->words[index];
}

WEFT_INLINE void weft_set_unit(enum weft_family family, struct weft_values *values, uint32_t index,
                               uint64_t unit)
{
    values->words[weft_is_double(family) ? 2 * index : index] = (uint32_t)unit;
    if (weft_is_double(family))
        values->words[2 * index + 1] = (uint32_t)(unit >> 32);
}

/* Set each unit of @p values, which the expression knows as `unit`, the one at `index`. */
#define WEFT_MAP_UNITS(family, values, expression)                                                 \
    WEFT_EACH_UNIT(index, family) {                                                                \
        uint64_t unit = weft_unit_at(family, values, index);                                       \
        weft_set_unit(family, values, index, expression);                                          \
    }

/* The type is a constant in each call, so that one branch serves a whole vector. */
WEFT_INLINE void weft_widen_fp8(uint32_t type, bool fnuz, weft_vector raw,
                                struct weft_values *values)
{
    WEFT_FOR(word, 4) {
        weft_vector four = weft_from_fp8(raw[word], type, fnuz);
        WEFT_FOR(i, 4)
            values->words[4 * word + i] = four[i];
    }
}

WEFT_INLINE weft_vector weft_pack_fp8(uint32_t type, bool fnuz, const struct weft_values *values)
{
    weft_vector raw;

    WEFT_FOR(word, 4) {
        const uint32_t *four = values->words + 4 * word;
        raw[word] = weft_to_fp8((weft_vector){ four[0], four[1], four[2], four[3] }, type, fnuz);
    }
    return raw;
}

WEFT_INLINE void weft_widen(struct weft_arithmetic math, weft_vector raw,
                            struct weft_values *values)
{
    if (math.family == WEFT_FAMILY_FLOAT_8 && math.type == WEFT_FLOAT8_E4M3) {
        weft_widen_fp8(WEFT_FLOAT8_E4M3, math.fp8_is_fnuz, raw, values);
    } else if (math.family == WEFT_FAMILY_FLOAT_8) {
        weft_widen_fp8(WEFT_FLOAT8_E5M2, math.fp8_is_fnuz, raw, values);
    } else if (math.family == WEFT_FAMILY_HALF) {
        WEFT_FOR(i, 8)
            values->words[i] = weft_from_half(raw[i / 2] >> i % 2 * 16);
    } else if (math.family == WEFT_FAMILY_BFLOAT) {
        WEFT_FOR(i, 8)
            values->words[i] = i % 2 ? raw[i / 2] & 0xffff0000U : raw[i / 2] << 16;
    } else {
        WEFT_FOR(i, 4)
            values->words[i] = raw[i];
    }
}

/** The first four words as they are. */
WEFT_INLINE weft_vector weft_first_words(const struct weft_values *values)
{
    return (weft_vector){ values->words[0], values->words[1], values->words[2], values->words[3] };
}

/** Round to the type, with the one NaN that results have. It may change @p values. */
WEFT_INLINE weft_vector weft_pack(struct weft_arithmetic math, struct weft_values *values)
{
    if (math.family == WEFT_FAMILY_FLOAT_8)
        return math.type == WEFT_FLOAT8_E4M3
                   ? weft_pack_fp8(WEFT_FLOAT8_E4M3, math.fp8_is_fnuz, values)
                   : weft_pack_fp8(WEFT_FLOAT8_E5M2, math.fp8_is_fnuz, values);
    if (weft_is_narrow(math.family)) {
        WEFT_FOR(i, 4)
            values->words[i] = weft_round_two(math.family == WEFT_FAMILY_BFLOAT,
                                              values->words[2 * i], values->words[2 * i + 1]);
    } else if (math.family == WEFT_FAMILY_FLOAT_32) {
        WEFT_MAP_UNITS(math.family, values, weft_is_nan((uint32_t)unit) ? WEFT_F32_NAN : unit)
    } else if (math.family == WEFT_FAMILY_FLOAT_64) {
        WEFT_MAP_UNITS(math.family, values,
                       __builtin_isnan(weft_as_double(unit)) ? INT64_MAX : unit)
    }
    return weft_first_words(values);
}

#define WEFT_BYTE_SIGNS 0x80808080U
#define WEFT_BYTE_ONES 0x01010101U

/** The sign bits of a unit of signed integers, or 0. */
WEFT_INLINE uint64_t weft_signs_of(struct weft_arithmetic math)
{
    if (math.family == WEFT_FAMILY_INT_8)
        return math.type == WEFT_INT8 ? WEFT_BYTE_SIGNS : 0;
    if (math.family == WEFT_FAMILY_INT_32)
        return math.type == WEFT_INT32 ? 1U << 31 : 0;
    return math.type == WEFT_INT64 ? 1ULL << 63 : 0;
}

WEFT_INLINE uint64_t weft_add(enum weft_family family, uint64_t a, uint64_t b)
{
    if (family == WEFT_FAMILY_INT_8) /* the low 7 bits carry into no other byte */
        return ((a & ~WEFT_BYTE_SIGNS) + (b & ~WEFT_BYTE_SIGNS)) ^ ((a ^ b) & WEFT_BYTE_SIGNS);
    if (weft_is_integer(family))
        return a + b;
    if (family == WEFT_FAMILY_FLOAT_64)
        return weft_double_bits(weft_as_double(a) + weft_as_double(b));
    return weft_float_bits(weft_as_float(a) + weft_as_float(b));
}

WEFT_INLINE uint64_t weft_multiply(enum weft_family family, uint64_t a, uint64_t b)
{
    uint32_t bytes = 0;

    if (family == WEFT_FAMILY_FLOAT_64)
        return weft_double_bits(weft_as_double(a) * weft_as_double(b));
    if (!weft_is_integer(family))
        return weft_float_bits(weft_as_float(a) * weft_as_float(b));
    if (family != WEFT_FAMILY_INT_8)
        return a * b;
    WEFT_FOR(i, 4)
        bytes |= ((uint32_t)a & 0xffU << 8 * i) * ((uint32_t)b >> 8 * i) & 0xffU << 8 * i;
    return bytes;
}

/* All ones in each byte where @p a, taken as unsigned, is at least @p b. */
WEFT_INLINE uint32_t weft_bytes_at_least(uint32_t a, uint32_t b)
{
    uint32_t by_low_bits = (a | WEFT_BYTE_SIGNS) - (b & ~WEFT_BYTE_SIGNS);

    return ((((a & ~b) | (~(a ^ b) & by_low_bits)) & WEFT_BYTE_SIGNS) >> 7) * 0xff;
}

/** The maximum or the minimum. A NaN loses to any number, and of equals the first stays. */
WEFT_INLINE uint64_t weft_extreme(struct weft_arithmetic math, uint64_t a, uint64_t b)
{
    bool is_max = math.op == WEFT_MAX;

    if (weft_is_integer(math.family)) {
        uint64_t flip = is_max ? weft_signs_of(math) : ~weft_signs_of(math);
        if (math.family == WEFT_FAMILY_INT_64)
            return (a ^ flip) < (b ^ flip) ? b : a;
        if (math.family == WEFT_FAMILY_INT_32)
            return (uint32_t)(a ^ flip) < (uint32_t)(b ^ flip) ? b : a;
        uint32_t stays = weft_bytes_at_least((uint32_t)(a ^ flip), (uint32_t)(b ^ flip));
        return (a & stays) | (b & ~stays);
    }
    if (math.family == WEFT_FAMILY_FLOAT_64) {
        double sign = is_max ? 1 : -1, first = weft_as_double(a);
        return sign * first < sign * weft_as_double(b) || __builtin_isnan(first) ? b : a;
    }
    float sign = is_max ? 1 : -1, first = weft_as_float(a);
    return sign * first < sign * weft_as_float(b) || __builtin_isnan(first) ? b : a;
}

/** A logical operator is the bitwise one on zeros and ones. */
WEFT_INLINE uint64_t weft_truth_of(enum weft_family family, uint64_t unit)
{
    if (family != WEFT_FAMILY_INT_8)
        return unit != 0;
    uint32_t bytes = (uint32_t)unit;
    return (((bytes & ~WEFT_BYTE_SIGNS) + ~WEFT_BYTE_SIGNS) | bytes) >> 7 & WEFT_BYTE_ONES;
}

WEFT_INLINE uint64_t weft_combine_bits(uint32_t op, uint64_t a, uint64_t b)
{
    uint64_t where_both = op == WEFT_BXOR || op == WEFT_LXOR ? 0 : ~0ULL;
    uint64_t where_one = op == WEFT_BAND || op == WEFT_LAND ? 0 : ~0ULL;

    return (a & b & where_both) | ((a ^ b) & where_one);
}

/** @p next becomes @p so_far op @p next. */
WEFT_INLINE void weft_combine(struct weft_arithmetic math, const struct weft_values *so_far,
                              struct weft_values *next)
{
    enum weft_family family = math.family;

#define EARLIER weft_unit_at(family, so_far, index)
    if (math.kind == WEFT_OP_MULTIPLIES) {
        WEFT_MAP_UNITS(family, next, weft_multiply(family, EARLIER, unit))
    } else if (math.kind == WEFT_OP_COMPARES) {
        WEFT_MAP_UNITS(family, next, weft_extreme(math, EARLIER, unit))
    } else if (math.kind == WEFT_OP_TAKES_BITS) {
        WEFT_MAP_UNITS(family, next, weft_combine_bits(math.op, EARLIER, unit))
    } else {
        WEFT_MAP_UNITS(family, next, weft_add(family, EARLIER, unit))
    }
#undef EARLIER
}

/** The first element of @p scalar, as a unit to multiply by. */
WEFT_INLINE uint64_t weft_factor_of(struct weft_arithmetic math, uint64_t scalar)
{
    if (math.family == WEFT_FAMILY_INT_8)
        return (scalar & 0xff) * WEFT_BYTE_ONES;
    if (math.family == WEFT_FAMILY_FLOAT_8)
        return weft_from_fp8((uint32_t)scalar, math.type, math.fp8_is_fnuz)[0];
    if (math.family == WEFT_FAMILY_HALF)
        return weft_from_half(scalar);
    return math.family == WEFT_FAMILY_BFLOAT ? (uint32_t)scalar << 16 : scalar;
}

/** Dividing by multiplying: the inverse is UINT64_MAX / divisor. */
struct weft_divisor {
    uint32_t divisor;
    uint64_t inverse;
};

/* The product falls short of the quotient by at most one, and for 8 bits is exact. */
WEFT_INLINE uint64_t weft_divide_magnitude(enum weft_family family, uint64_t unit,
                                           struct weft_divisor by)
{
    if (family == WEFT_FAMILY_INT_64) {
        uint64_t quotient = (uint64_t)((unsigned __int128)unit * by.inverse >> 64);
        return quotient + (unit - quotient * by.divisor >= by.divisor);
    }
    if (family == WEFT_FAMILY_INT_32) {
        uint32_t quotient = (uint32_t)((uint32_t)unit * (by.inverse >> 32) >> 32);
        return quotient + ((uint32_t)unit - quotient * by.divisor >= by.divisor);
    }
    uint32_t inverse = (uint32_t)(by.inverse >> 48) + 1;
    uint32_t bytes = 0;
    WEFT_FOR(i, 4)
        bytes |= ((uint32_t)unit >> 8 * i & 0xff) * inverse >> 16 << 8 * i;
    return bytes;
}

/** A unit of integers, divided towards zero. */
WEFT_INLINE uint64_t weft_divide(struct weft_arithmetic math, uint64_t unit, struct weft_divisor by)
{
    uint32_t bits = math.family == WEFT_FAMILY_INT_8 ? 8 : weft_is_double(math.family) ? 64 : 32;
    uint64_t ones = (unit & weft_signs_of(math)) >> (bits - 1); /* in the negative elements */
    uint64_t mask = ones * (~0ULL >> (64 - bits));
    uint64_t quotient = weft_divide_magnitude(math.family, (unit ^ mask) + ones, by);

    return weft_add(math.family, quotient ^ mask, ones);
}

#endif
