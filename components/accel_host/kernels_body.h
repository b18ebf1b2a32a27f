/* The kernels themselves. The including file includes an isa_*.h first, and exports the two
 * functions. */
#ifndef WEFT_ACCEL_HOST_KERNELS_BODY_H
#define WEFT_ACCEL_HOST_KERNELS_BODY_H

#include "accel_host/divide.h"
#include "accel_host/fp8_sum.h"
#include "accel_host/kernels.h"
#include "common/reciprocal.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define UNROLL 4
#define PAGE_BYTES 4096
#define EACH(u, count) _Pragma("GCC unroll 4") for (size_t u = 0; (u) < (count); (u)++)

enum fold {
    FOLD_SUM,
    FOLD_PROD,
    FOLD_MAX,
    FOLD_MIN,
    FOLD_SCALED_SUM,
    FOLD_DIVIDED_SUM, /* the last step of an average of integers */
    FOLD_BITS,
    FOLD_TRUTHS,
};

#define ARITHMETIC(lanes, a, b) (vec)(multiply ? (lanes)(a) * (lanes)(b) : (lanes)(a) + (lanes)(b))

/* Integers wrap, which unsigned arithmetic does for both signs. */
INLINE vec add_or_multiply(weft_datatype type, bool multiply, vec a, vec b)
{
    if (type == WEFT_FLOAT64)
        return ARITHMETIC(vec_f64, a, b);
    if (type >= WEFT_FLOAT16)
        return ARITHMETIC(vec_f32, a, b);
    if (weft_type_size(type) == 1)
        return ARITHMETIC(vec_u8, a, b);
    return weft_type_size(type) == 4 ? ARITHMETIC(vec, a, b) : ARITHMETIC(vec_u64, a, b);
}

INLINE vec less(weft_datatype type, vec a, vec b)
{
    switch (type) {
    case WEFT_INT8:
        return (vec)((vec_i8)a < (vec_i8)b);
    case WEFT_UINT8:
        return (vec)((vec_u8)a < (vec_u8)b);
    case WEFT_INT32:
        return (vec)((vec_i32)a < (vec_i32)b);
    case WEFT_UINT32:
        return (vec)(a < b);
    case WEFT_INT64:
        return (vec)((vec_i64)a < (vec_i64)b);
    case WEFT_UINT64:
        return (vec)((vec_u64)a < (vec_u64)b);
    case WEFT_FLOAT64:
        return (vec)((vec_f64)a < (vec_f64)b);
    default:
        return (vec)((vec_f32)a < (vec_f32)b);
    }
}

INLINE vec combine(weft_datatype type, enum fold fold, vec a, vec b)
{
    if (fold != FOLD_MAX && fold != FOLD_MIN)
        return add_or_multiply(type, fold == FOLD_PROD, a, b);
    /* A NaN loses to a number. */
    vec b_wins = fold == FOLD_MAX ? less(type, a, b) : less(type, b, a);
    return blend(b_wins | nan_mask(type, a), b, a);
}

INLINE vec broadcast(weft_datatype type, uint64_t bits)
{
    if (weft_partial_size(type) == 1)
        return (vec)((vec_u8){ 0 } + (uint8_t)bits);
    return weft_partial_size(type) == 4 ? splat((uint32_t)bits) : (vec)((vec_u64){ 0 } + bits);
}

struct pass {
    struct weft_reduction reduction; /* a copy, which no store can alias */
    uint64_t reciprocal;
    struct divisor divisor;
    uint32_t keeps_both, keeps_either; /* masks: of the bits that two values share, and differ in */
};

/* One loop serves and, or and xor, since memory sets its speed. */
INLINE vec combine_bits(const struct pass *pass, vec a, vec b)
{
    return (a & b & pass->keeps_both) | ((a ^ b) & pass->keeps_either);
}

INLINE vec truth_of(weft_datatype type, vec value)
{
    if (weft_type_size(type) == 1)
        return (vec)((vec_u8)value != 0) & 0x01010101;
    return weft_type_size(type) == 4 ? (vec)(value != 0) & 1
                                     : (vec)((vec_u64)((vec_u64)value != 0) & 1);
}

INLINE vec scale_of(weft_datatype type, const struct pass *pass, const struct weft_operand *operand)
{
    if (pass->reduction.op == WEFT_AVG)
        return broadcast(type, pass->reciprocal);
    if (is_narrow(type))
        return decode(type, splat(weft_type_size(type) == 1 ? (uint8_t)operand->scalar
                                                            : (uint16_t)operand->scalar));
    return broadcast(type, operand->scalar);
}

/* Reduce @p vectors whole vectors at @p index or, if @p rest is not 0, that many elements. */
INLINE void reduce_at(weft_datatype type, enum fold fold, const struct pass *pass, size_t index,
                      size_t vectors, size_t rest)
{
    const struct weft_reduction *reduction = &pass->reduction;
    const size_t lanes = VECTOR_BYTES / weft_partial_size(type);
    vec sums[UNROLL] = { { 0 } };
    vec values[UNROLL];
    vec padded = { 0 };

    for (int i = 0; i < reduction->noperands; i++) {
        const struct weft_operand *operand = &reduction->operands[i];
        bool wide = is_narrow(type) && operand->partial;
        size_t size = wide ? weft_partial_size(type) : weft_type_size(type);
        const char *from = (const char *)operand->data + index * size;
        if (rest)
            from = memcpy(&padded, from, rest * size);

        if (wide)
            EACH(u, vectors)
                values[u] = load(from + u * VECTOR_BYTES);
        else
            EACH(u, vectors)
                values[u] = load_elements(type, from + u * lanes * size);
        if (fold == FOLD_SCALED_SUM && !operand->partial) {
            vec scale = scale_of(type, pass, operand);
            EACH(u, vectors)
                values[u] = add_or_multiply(type, true, values[u], scale);
        }
        if (fold == FOLD_TRUTHS)
            EACH(u, vectors)
                values[u] = truth_of(type, values[u]);
        EACH(u, vectors)
            sums[u] = !i                  ? values[u]
                      : fold >= FOLD_BITS ? combine_bits(pass, sums[u], values[u])
                                          : combine(type, fold, sums[u], values[u]);
    }
    if (fold == FOLD_DIVIDED_SUM)
        EACH(u, vectors)
            sums[u] = divide(type, sums[u], pass->divisor);

    bool wide = is_narrow(type) && reduction->partial;
    size_t size = wide ? weft_partial_size(type) : weft_type_size(type);
    char *to = (char *)reduction->to + index * size;
    char *target = rest ? (char *)&padded : to;
    if (wide)
        EACH(u, vectors)
            store_elements(WEFT_FLOAT32, target + u * VECTOR_BYTES, sums[u]);
    else
        EACH(u, vectors)
            store_elements(type, target + u * lanes * size, sums[u]);
    if (rest)
        memcpy(to, target, rest * size);
}

INLINE void reduce_all(weft_datatype type, enum fold fold, const struct pass *pass)
{
    const size_t lanes = VECTOR_BYTES / weft_partial_size(type);
    size_t count = pass->reduction.count;
    size_t index = fold == FOLD_SUM ? sum_fp8_pair(type, &pass->reduction) : 0;

    for (; index + UNROLL * lanes <= count; index += UNROLL * lanes)
        reduce_at(type, fold, pass, index, UNROLL, 0);
    for (; index < count; index += lanes)
        reduce_at(type, fold, pass, index, 1, count - index < lanes ? count - index : 0);
}

INLINE void reduce_type(weft_datatype type, const struct weft_reduction *reduction)
{
    struct pass pass = { .reduction = *reduction };
    weft_red_op op = reduction->op;
    bool is_integer = type < WEFT_FLOAT16;
    bool averages_floats = op == WEFT_AVG && !is_integer;

    if (averages_floats)
        pass.reciprocal = average_reciprocal(type, reduction->nranks, false);
    if (is_integer && op == WEFT_AVG)
        pass.divisor = divisor_of(type, reduction->nranks);
    pass.keeps_both = op == WEFT_BXOR || op == WEFT_LXOR ? 0 : UINT32_MAX;
    pass.keeps_either = op == WEFT_BAND || op == WEFT_LAND ? 0 : UINT32_MAX;

    if (averages_floats || op == WEFT_PRE_MUL_SUM)
        reduce_all(type, FOLD_SCALED_SUM, &pass);
    else if (is_integer && op == WEFT_AVG && !reduction->partial)
        reduce_all(type, FOLD_DIVIDED_SUM, &pass);
    else if (is_integer && op >= WEFT_LAND)
        reduce_all(type, FOLD_TRUTHS, &pass);
    else if (is_integer && op >= WEFT_BAND)
        reduce_all(type, FOLD_BITS, &pass);
    else if (op == WEFT_PROD)
        reduce_all(type, FOLD_PROD, &pass);
    else if (op == WEFT_MAX)
        reduce_all(type, FOLD_MAX, &pass);
    else if (op == WEFT_MIN)
        reduce_all(type, FOLD_MIN, &pass);
    else
        reduce_all(type, FOLD_SUM, &pass);
}

#define ALL_TYPES(X)                                                                               \
    X(WEFT_INT8)                                                                                   \
    X(WEFT_UINT8)                                                                                  \
    X(WEFT_INT32)                                                                                  \
    X(WEFT_UINT32)                                                                                 \
    X(WEFT_INT64)                                                                                  \
    X(WEFT_UINT64)                                                                                 \
    X(WEFT_FLOAT16)                                                                                \
    X(WEFT_FLOAT32)                                                                                \
    X(WEFT_FLOAT64)                                                                                \
    X(WEFT_BFLOAT16)                                                                               \
    X(WEFT_FLOAT8_E4M3)                                                                            \
    X(WEFT_FLOAT8_E5M2)

#define DEFINE_REDUCER(type)                                                                       \
    static void reduce_##type(const struct weft_reduction *reduction)                              \
    {                                                                                              \
        reduce_type(type, reduction);                                                              \
    }
#define LIST_REDUCER(type) [type] = reduce_##type,

ALL_TYPES(DEFINE_REDUCER)

static void reduce(const struct weft_reduction *reduction)
{
    static void (*const reducers[])(const struct weft_reduction *) = { ALL_TYPES(LIST_REDUCER) };
    reducers[reduction->type](reduction);
}

#ifdef __x86_64__
INLINE void store_streaming(void *to, vec value)
{
#if VECTOR_BYTES == 64
    _mm512_stream_si512(to, (__m512i)value);
#elif VECTOR_BYTES == 32
    _mm256_stream_si256(to, (__m256i)value);
#else
    _mm_stream_si128(to, (__m128i)value);
#endif
}
#endif

/* Stores that bypass the cache do not read the destination first, which saves a third. */
static void copy_streaming(void *to, const void *from, size_t bytes)
{
    size_t done = 0;

#ifdef __x86_64__
    const size_t stride = (size_t)UNROLL * VECTOR_BYTES;
    size_t head = -(uintptr_t)to % 64;
    if (bytes >= head + stride) {
        memcpy(to, from, head);
        for (done = head; done + stride <= bytes; done += stride) {
            const char *next = (const char *)from + done;
            /* The CPU's own prefetcher stops at the end of a page, so start it on the next. */
            if ((uintptr_t)next % PAGE_BYTES < 2 * stride)
                __builtin_prefetch(next + PAGE_BYTES, 0, 2);
            EACH(u, UNROLL)
                store_streaming((char *)to + done + u * VECTOR_BYTES,
                                load(next + u * VECTOR_BYTES));
        }
        _mm_sfence();
    }
#endif
    memcpy((char *)to + done, (const char *)from + done, bytes - done);
}

#endif
