#include "coll_moe/cpu/arithmetic.h"

#include <sys/param.h>

#include "coll_moe/values.h"

#define TILE_VALUES 512 /* whose sums stay in the nearest cache */

/* Each type gets loops of its own, which the compiler turns into vector code. */
#define FOR_TYPE(type, function, ...)                                                              \
    ((type) == WEFT_BFLOAT16  ? function(WEFT_BFLOAT16, __VA_ARGS__)                               \
     : (type) == WEFT_FLOAT16 ? function(WEFT_FLOAT16, __VA_ARGS__)                                \
                              : function(WEFT_FLOAT32, __VA_ARGS__))

#ifdef __x86_64__
#define WIDE_VECTORS __attribute__((target("avx2")))
#define has_wide_vectors() __builtin_cpu_supports("avx2")
#else
#define WIDE_VECTORS
#define has_wide_vectors() false
#endif

MOE_INLINE void sum_as(uint32_t type, size_t hidden, char *to, const struct moe_terms *terms)
{
    for (size_t first = 0; first < hidden; first += TILE_VALUES) {
        size_t count = MIN(TILE_VALUES, hidden - first);
        float sums[TILE_VALUES];

        for (size_t i = 0; i < count; i++)
            sums[i] = 0;
        for (uint32_t term = 0; term < terms->count; term++) {
            const char *row = terms->rows[term];
            float weight = terms->weights[term];
            for (size_t i = 0; i < count; i++)
                sums[i] += weight * moe_load_value(type, row, first + i);
        }
        for (size_t i = 0; i < count; i++)
            moe_store_value(type, to, first + i, sums[i]);
    }
}

WIDE_VECTORS static void sum_widely(const struct moe_shape *shape, char *to,
                                    const struct moe_terms *terms)
{
    FOR_TYPE(shape->type, sum_as, shape->hidden, to, terms);
}

void moe_sum_terms(const struct moe_shape *shape, char *to, const struct moe_terms *terms)
{
    if (has_wide_vectors())
        sum_widely(shape, to, terms);
    else
        FOR_TYPE(shape->type, sum_as, shape->hidden, to, terms);
}

MOE_INLINE void quantize_as(uint32_t type, size_t hidden, uint8_t *to, float *scales,
                            const char *from)
{
    for (size_t first = 0; first < hidden; first += WEFT_MOE_SCALED_VALUES) {
        size_t end = MIN(first + WEFT_MOE_SCALED_VALUES, hidden);
        uint32_t largest = weft_float_bits(MOE_LEAST_MAGNITUDE);

        for (size_t i = first; i < end; i++)
            largest = moe_larger(largest, moe_load_value(type, from, i));
        float factor = moe_largest_fp8(false) / weft_as_float(largest);
        *scales++ = weft_as_float(largest) / moe_largest_fp8(false);
        for (size_t i = first; i < end; i++)
            to[i] = (uint8_t)weft_encode(weft_format_of(WEFT_FLOAT8_E4M3, false),
                                         weft_float_bits(moe_load_value(type, from, i) * factor));
    }
}

WIDE_VECTORS static void quantize_widely(const struct moe_shape *shape, uint8_t *to, float *scales,
                                         const char *from)
{
    FOR_TYPE(shape->type, quantize_as, shape->hidden, to, scales, from);
}

void moe_quantize(const struct moe_shape *shape, uint8_t *to, float *scales, const char *from)
{
    if (has_wide_vectors())
        quantize_widely(shape, to, scales, from);
    else
        FOR_TYPE(shape->type, quantize_as, shape->hidden, to, scales, from);
}
