/*
 * Sums, averages and PreMulSums of fp32, fp16 and bf16 in aligned memory, which most reductions
 * are. A block's speed is that of its loads in flight, so each thread here keeps 16.
 */
#ifndef WEFT_DEVICE_SUM_H
#define WEFT_DEVICE_SUM_H

#include <weft/device/reduction.h>

#define WEFT_SUM_WAYS 16

typedef uint32_t weft_half_vector __attribute__((vector_size(8), may_alias));

#define WEFT_FOR(index, count)                                                                     \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t index = 0; (index) < (count); (index)++)

WEFT_INLINE float weft_float_at(enum weft_family family, weft_vector raw, uint32_t index)
{
    if (family == WEFT_FAMILY_BFLOAT)
        return weft_as_float(index % 2 ? raw[index / 2] & 0xffff0000U : raw[index / 2] << 16);
    return weft_as_float(weft_widen((struct weft_arithmetic){ .family = family },
                                    weft_element_of(raw, weft_size_of(family), index)));
}

WEFT_INLINE uint32_t weft_round_two(enum weft_family family, float low, float high)
{
#ifdef __NVPTX__
    uint32_t both; /* these give the one NaN that results have */
    if (family == WEFT_FAMILY_BFLOAT)
        __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    else
        __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
#else
    struct weft_arithmetic math = { .family = family };
    return (uint32_t)(weft_narrow(math, weft_float_bits(low)) |
                      weft_narrow(math, weft_float_bits(high)) << 16);
#endif
}

WEFT_INLINE weft_vector weft_round_all(enum weft_family family, const float *sums)
{
    weft_vector raw;

    WEFT_FOR(i, 4)
        raw[i] = family != WEFT_FAMILY_FLOAT_32
                     ? weft_round_two(family, sums[2 * i], sums[2 * i + 1])
                 : __builtin_isnan(sums[i]) ? WEFT_F32_NAN
                                            : weft_float_bits(sums[i]);
    return raw;
}

WEFT_INLINE weft_vector weft_add_vectors(enum weft_family family, weft_vector a, weft_vector b)
{
    float sums[8];

    WEFT_FOR(i, 16 / weft_size_of(family))
        sums[i] = weft_float_at(family, a, i) + weft_float_at(family, b, i);
    return weft_round_all(family, sums);
}

/* Multiplying by 1 and adding -0 change no bit, so the loops need not tell the cases apart. */
WEFT_INLINE float weft_factor(enum weft_family family, const struct weft_reducer *reducer,
                              struct weft_operands operands, uint32_t index)
{
    uint64_t scale = 0;

    return index < operands.nfrom && weft_scale_of((struct weft_arithmetic){ .family = family },
                                                   reducer, operands, index, &scale)
               ? weft_as_float(scale)
               : 1.0F;
}

WEFT_INLINE weft_vector weft_minus_zeros(enum weft_family family)
{
    uint32_t bits = family == WEFT_FAMILY_FLOAT_32 ? 0x80000000U : 0x80008000U;
    return (weft_vector){ bits, bits, bits, bits };
}

/* For at most @p width sources, none of them wider than the type. */
WEFT_INLINE void weft_sum_deep(enum weft_family family, uint32_t width,
                               const struct weft_reducer *reducer, struct weft_operands operands,
                               struct weft_warp_group group)
{
    uint32_t depth = WEFT_SUM_WAYS / width;
    uint32_t vectors = operands.count * weft_size_of(family) / 16;
    float factors[8];

    WEFT_FOR(source, width)
        factors[source] = weft_factor(family, reducer, operands, source);
    for (uint32_t at = group.index * WEFT_WARP * depth + weft_lane_index(); at < vectors;
         at += group.warps * WEFT_WARP * depth) {
        weft_vector raw[WEFT_SUM_WAYS];

        WEFT_FOR(source, width) {
            uint32_t left = source < operands.nfrom ? vectors - at : 0;
            const weft_vector *from =
                (const weft_vector *)operands.pointers[left ? source : 0] + at;
            WEFT_FOR(k, depth)
                raw[source * depth + k] =
                    k * WEFT_WARP < left ? from[k * WEFT_WARP] : weft_minus_zeros(family);
        }
        WEFT_FOR(k, depth) {
            float sums[8];
            WEFT_FOR(source, width) {
                WEFT_FOR(i, 16 / weft_size_of(family)) {
                    float term =
                        weft_float_at(family, raw[source * depth + k], i) * factors[source];
                    sums[i] = source ? sums[i] + term : term;
                }
            }
            raw[k] = weft_round_all(family, sums);
        }
        WEFT_NOT_UNROLLED
        for (uint32_t each = 0; each < operands.nto; each++) {
            weft_vector *to = (weft_vector *)operands.pointers[operands.nfrom + each] + at;
            WEFT_FOR(k, depth)
                if (k * WEFT_WARP < vectors - at)
                    to[k * WEFT_WARP] = raw[k];
        }
    }
}

/* Four elements: 16 bytes of fp32, which is what @p is_wide means, or 8 of the narrow type. */
WEFT_INLINE weft_vector weft_load_four(const char *from, uint32_t index, bool is_wide)
{
    if (is_wide)
        return ((const weft_vector *)from)[index];
    weft_half_vector narrow = ((const weft_half_vector *)from)[index];
    return (weft_vector){ narrow[0], narrow[1] };
}

WEFT_INLINE void weft_store_four(enum weft_family family, char *to, uint32_t index, bool is_wide,
                                 const float sums[4])
{
    if (is_wide)
        ((weft_vector *)to)[index] = weft_round_all(WEFT_FAMILY_FLOAT_32, sums);
    else
        ((weft_half_vector *)to)[index] =
            (weft_half_vector){ weft_round_two(family, sums[0], sums[1]),
                                weft_round_two(family, sums[2], sums[3]) };
}

/*
 * For any number of sources, taken @p width at a time, and any mix of partial results. A thread has
 * few elements, so this is also the quickest way to do a short sum.
 */
WEFT_INLINE void weft_sum_any(enum weft_family family, uint32_t width,
                              const struct weft_reducer *reducer, struct weft_operands operands,
                              struct weft_warp_group group)
{
    uint32_t depth = 8 / width;
    uint32_t fours = operands.count * weft_size_of(family) / 16 * 4 / weft_size_of(family);
    uint32_t wide = family == WEFT_FAMILY_FLOAT_32 ? ~0U : operands.partials;

    for (uint32_t at = group.index * WEFT_WARP * depth + weft_lane_index(); at < fours;
         at += group.warps * WEFT_WARP * depth) {
        float sums[4][4];

        WEFT_FOR(i, 4 * depth)
            sums[i / 4][i % 4] = -0.0F;
        WEFT_NOT_UNROLLED
        for (uint32_t first = 0; first < operands.nfrom; first += width) {
            weft_vector raw[8] = { { 0 } };
            WEFT_FOR(j, 8)
                if (first + j / depth < operands.nfrom && j % depth * WEFT_WARP < fours - at)
                    raw[j] =
                        weft_load_four(operands.pointers[first + j / depth],
                                       at + j % depth * WEFT_WARP, wide >> (first + j / depth) & 1);
            WEFT_FOR(source, width) {
                if (first + source >= operands.nfrom)
                    break;
                float factor = weft_factor(family, reducer, operands, first + source);
                WEFT_FOR(i, 4 * depth) {
                    weft_vector four = raw[source * depth + i / 4];
                    sums[i / 4][i % 4] += factor * (wide >> (first + source) & 1
                                                        ? weft_as_float(four[i % 4])
                                                        : weft_float_at(family, four, i % 4));
                }
            }
        }
        WEFT_NOT_UNROLLED
        for (uint32_t each = 0; each < operands.nto; each++) {
            WEFT_FOR(k, depth)
                if (k * WEFT_WARP < fours - at)
                    weft_store_four(family, operands.pointers[operands.nfrom + each],
                                    at + k * WEFT_WARP,
                                    family == WEFT_FAMILY_FLOAT_32 || operands.to_partial, sums[k]);
        }
    }
}

/** Does the elements that fill whole vectors of 16 bytes. */
WEFT_INLINE void weft_sum(enum weft_family family, const struct weft_reducer *reducer,
                          struct weft_operands operands, struct weft_warp_group group)
{
    bool is_short = operands.count <= group.warps * WEFT_WARP * 4;
    bool is_mixed = family != WEFT_FAMILY_FLOAT_32 && (operands.partials || operands.to_partial);

    if (is_short || operands.nfrom > (is_mixed ? 2 : 8))
        weft_sum_any(family, 8, reducer, operands, group);
    else if (is_mixed)
        weft_sum_any(family, 2, reducer, operands, group);
    else if (operands.nfrom <= 2)
        weft_sum_deep(family, 2, reducer, operands, group);
    else if (operands.nfrom <= 4)
        weft_sum_deep(family, 4, reducer, operands, group);
    else
        weft_sum_deep(family, 8, reducer, operands, group);
}

#endif
