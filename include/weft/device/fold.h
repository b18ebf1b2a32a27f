/* The reduction of one vector of every source, and the choice of its code by type and operator. */
#ifndef WEFT_DEVICE_FOLD_H
#define WEFT_DEVICE_FOLD_H

#include <weft/device/arithmetic.h>

#define WEFT_DEVICE_PRE_MUL_SUM WEFT_NUM_OPS /* as WEFT_PRE_MUL_SUM */

/** What holds for all the reductions of a call. */
struct weft_reducer {
    uint64_t reciprocal;     /* what an average of floats multiplies by, as a partial result */
    const uint64_t *scalars; /* PreMulSum: operand i is scaled by scalars[i * scalar_stride] */
    uint32_t scalar_stride;
    uint32_t nranks;
    uint8_t type, op;
    bool fp8_is_fnuz;
};

/** A call's scalar of @p size bytes: the one at @p address, or without that @p given. */
WEFT_INLINE uint64_t weft_read_scalar(uint64_t given, const char *address, uint32_t size)
{
    uint64_t scalar = address ? 0 : given;

    WEFT_NOT_UNROLLED
    for (uint32_t i = 0; address && i < size; i++)
        scalar |= (uint64_t)(uint8_t)address[i] << 8 * i;
    return scalar;
}

/* A table with four bits for each type or operator, since an array would be a load from memory. */
#define WEFT_NIBBLE(index, value) ((uint64_t)(value) << 4 * (index))

WEFT_INLINE enum weft_family weft_family_of(uint32_t type)
{
    const uint64_t families =
        WEFT_NIBBLE(WEFT_INT8, WEFT_FAMILY_INT_8) | WEFT_NIBBLE(WEFT_UINT8, WEFT_FAMILY_INT_8) |
        WEFT_NIBBLE(WEFT_INT32, WEFT_FAMILY_INT_32) | WEFT_NIBBLE(WEFT_UINT32, WEFT_FAMILY_INT_32) |
        WEFT_NIBBLE(WEFT_INT64, WEFT_FAMILY_INT_64) | WEFT_NIBBLE(WEFT_UINT64, WEFT_FAMILY_INT_64) |
        WEFT_NIBBLE(WEFT_FLOAT16, WEFT_FAMILY_HALF) |
        WEFT_NIBBLE(WEFT_BFLOAT16, WEFT_FAMILY_BFLOAT) |
        WEFT_NIBBLE(WEFT_FLOAT32, WEFT_FAMILY_FLOAT_32) |
        WEFT_NIBBLE(WEFT_FLOAT64, WEFT_FAMILY_FLOAT_64) |
        WEFT_NIBBLE(WEFT_FLOAT8_E4M3, WEFT_FAMILY_FLOAT_8) |
        WEFT_NIBBLE(WEFT_FLOAT8_E5M2, WEFT_FAMILY_FLOAT_8);

    return (enum weft_family)(families >> 4 * type & 15);
}

WEFT_INLINE uint32_t weft_log_size_of(enum weft_family family)
{
    const uint32_t logs = WEFT_NIBBLE(WEFT_FAMILY_HALF, 1) | WEFT_NIBBLE(WEFT_FAMILY_BFLOAT, 1) |
                          WEFT_NIBBLE(WEFT_FAMILY_INT_32, 2) |
                          WEFT_NIBBLE(WEFT_FAMILY_FLOAT_32, 2) |
                          WEFT_NIBBLE(WEFT_FAMILY_INT_64, 3) | WEFT_NIBBLE(WEFT_FAMILY_FLOAT_64, 3);

    return logs >> 4 * family & 15;
}

WEFT_INLINE enum weft_op_kind weft_kind_of(uint32_t op)
{
    const uint32_t kinds = WEFT_NIBBLE(WEFT_PROD, WEFT_OP_MULTIPLIES) |
                           WEFT_NIBBLE(WEFT_MAX, WEFT_OP_COMPARES) |
                           WEFT_NIBBLE(WEFT_MIN, WEFT_OP_COMPARES);

    return op >= WEFT_BAND ? WEFT_OP_TAKES_BITS : (enum weft_op_kind)(kinds >> 4 * op & 15);
}

/* X(family, kind) for each pair that has code of its own. The sums that most calls are come first.
 */
#define WEFT_COMMON_SUMS(X) X(FLOAT_32, ADDS) X(BFLOAT, ADDS) X(HALF, ADDS)
#define WEFT_OTHER_THAN_SUMS(X, family) X(family, MULTIPLIES) X(family, COMPARES)
#define WEFT_ALL_OF_NCCL(X, family) X(family, ADDS) WEFT_OTHER_THAN_SUMS(X, family)
/* clang-format off */
#define WEFT_OTHER_ARITHMETIC(X) \
    WEFT_OTHER_THAN_SUMS(X, FLOAT_32) WEFT_OTHER_THAN_SUMS(X, BFLOAT) WEFT_OTHER_THAN_SUMS(X, HALF) \
    WEFT_ALL_OF_NCCL(X, FLOAT_64) WEFT_ALL_OF_NCCL(X, FLOAT_8) \
    WEFT_ALL_OF_NCCL(X, INT_8) WEFT_ALL_OF_NCCL(X, INT_32) WEFT_ALL_OF_NCCL(X, INT_64)
#define WEFT_BIT_ARITHMETIC(X) X(INT_8, TAKES_BITS) X(INT_32, TAKES_BITS) X(INT_64, TAKES_BITS)
/* clang-format on */

/* For a switch over those pairs. */
#define WEFT_CODE_OF(family, kind) ((uint32_t)WEFT_FAMILY_##family * WEFT_OP_KINDS + WEFT_OP_##kind)
#define WEFT_MATH_OF(family, kind, reducer)                                                        \
    ((struct weft_arithmetic){ WEFT_FAMILY_##family, WEFT_OP_##kind, (reducer)->type,              \
                               (reducer)->op, (reducer)->fp8_is_fnuz })

WEFT_INLINE uint32_t weft_code_of(const struct weft_reducer *reducer)
{
    return (uint32_t)weft_family_of(reducer->type) * WEFT_OP_KINDS + weft_kind_of(reducer->op);
}

/** One source's vector. */
struct weft_term {
    weft_vector raw;
    uint32_t source;
    bool is_first, is_partial;
};

/** Widen and scale a term, and combine it with the sources before it. */
WEFT_INLINE void weft_fold(struct weft_arithmetic math, const struct weft_reducer *reducer,
                           struct weft_term term, struct weft_values *so_far)
{
    enum weft_family family = math.family;
    bool scales =
        math.op == WEFT_DEVICE_PRE_MUL_SUM || (math.op == WEFT_AVG && !weft_is_integer(family));
    struct weft_values values;

    weft_widen(math, term.raw, &values);
    if (weft_is_narrow(family) && term.is_partial)
        WEFT_FOR(i, 4)
            values.words[i] = term.raw[i];
    if (math.kind == WEFT_OP_ADDS && __builtin_expect(scales && !term.is_partial, false)) {
        uint64_t factor =
            math.op == WEFT_AVG
                ? reducer->reciprocal
                : weft_factor_of(math, reducer->scalars[term.source * reducer->scalar_stride]);
        WEFT_MAP_UNITS(family, &values, weft_multiply(family, unit, factor))
    }
    if (math.kind == WEFT_OP_TAKES_BITS && math.op >= WEFT_LAND)
        WEFT_MAP_UNITS(family, &values, weft_truth_of(family, unit))
    if (!term.is_first)
        weft_combine(math, so_far, &values);
    WEFT_FOR(i, weft_words_of(family))
        so_far->words[i] = values.words[i];
}

/** What an average of integers divides by. */
WEFT_INLINE struct weft_divisor weft_divisor_of(const struct weft_reducer *reducer)
{
    bool divides = reducer->op == WEFT_AVG && reducer->type <= WEFT_UINT64;

    return (struct weft_divisor){ reducer->nranks, divides ? UINT64_MAX / reducer->nranks : 0 };
}

WEFT_INLINE weft_vector weft_result_of(struct weft_arithmetic math, struct weft_values *values,
                                       struct weft_divisor ranks)
{
    if (weft_is_integer(math.family) && math.kind == WEFT_OP_ADDS && math.op == WEFT_AVG)
        WEFT_MAP_UNITS(math.family, values, weft_divide(math, unit, ranks))
    return weft_pack(math, values);
}

WEFT_INLINE weft_vector weft_fold_in_turn(struct weft_arithmetic math,
                                          const struct weft_reducer *reducer, const char *first,
                                          uint32_t stride)
{
    struct weft_term term = { .raw = *(const weft_vector *)first, .is_first = true };
    struct weft_values so_far = { { 0 } };

    weft_fold(math, reducer, term, &so_far);
    WEFT_NOT_UNROLLED
    for (uint32_t source = 1; source < reducer->nranks; source++) {
        term = (struct weft_term){ .raw = *(const weft_vector *)(first + source * stride),
                                   .source = source };
        weft_fold(math, reducer, term, &so_far);
    }
    return weft_result_of(math, &so_far,
                          weft_is_integer(math.family) ? weft_divisor_of(reducer)
                                                       : (struct weft_divisor){ 0, 0 });
}

/**
 * The reduction of an aligned vector of each rank, which lie @p stride apart. One thread loads them
 * in turn, so they should be in shared memory. Of all ways it takes the fewest instructions.
 */
WEFT_INLINE weft_vector weft_reduce_vectors(const struct weft_reducer *reducer, const char *first,
                                            uint32_t stride)
{
#define WEFT_CASE(family, kind)                                                                    \
    case WEFT_CODE_OF(family, kind):                                                               \
        return weft_fold_in_turn(WEFT_MATH_OF(family, kind, reducer), reducer, first, stride);

    switch (weft_code_of(reducer)) {
        WEFT_COMMON_SUMS(WEFT_CASE)
        WEFT_OTHER_ARITHMETIC(WEFT_CASE)
        WEFT_BIT_ARITHMETIC(WEFT_CASE)
    default:
        return (weft_vector){ 0 };
    }
#undef WEFT_CASE
}

/** The sum of two vectors of the family's floats. */
WEFT_INLINE weft_vector weft_add_vectors(enum weft_family family, weft_vector a, weft_vector b)
{
    struct weft_arithmetic math = { .family = family, .kind = WEFT_OP_ADDS };
    struct weft_values first, second;

    weft_widen(math, a, &first);
    weft_widen(math, b, &second);
    weft_combine(math, &first, &second);
    return weft_pack(math, &second);
}

#endif
