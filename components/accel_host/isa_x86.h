/* The instructions of AVX2 or of AVX-512, as VECTOR_BYTES is 32 or 64. See isa_portable.h. */
#ifndef WEFT_ACCEL_HOST_ISA_X86_H
#define WEFT_ACCEL_HOST_ISA_X86_H

#include <immintrin.h>

#define HAS_NARROW_MATH
#include "accel_host/vector_types.h"

#if VECTOR_BYTES == 64
#define WIDEST(name) _mm512_##name
#define HALF_AS_WIDE(name) _mm256_##name
typedef __m512i native_vec;
typedef __m256i native_half_vec;
#else
#define WIDEST(name) _mm256_##name
#define HALF_AS_WIDE(name) _mm_##name
typedef __m256i native_vec;
typedef __m128i native_half_vec;
#endif

INLINE __m128i load_byte_for_each_lane(const void *from)
{
    return VECTOR_BYTES == 64 ? _mm_loadu_si128(from) : _mm_loadl_epi64(from);
}

INLINE vec load_spread(const void *from, size_t size)
{
    native_half_vec halves;

    if (size == 1)
        return (vec)WIDEST(cvtepu8_epi32)(load_byte_for_each_lane(from));
    memcpy(&halves, from, sizeof(halves));
    return (vec)WIDEST(cvtepu16_epi32)(halves);
}

INLINE void store_packed(void *to, vec lanes, size_t size)
{
#if VECTOR_BYTES == 64
    __m256i halves = _mm512_cvtepi32_epi16((__m512i)lanes);
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)lanes);
#else
    __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)lanes),
                                      _mm256_extracti128_si256((__m256i)lanes, 1));
    __m128i bytes = _mm_packus_epi16(halves, halves);
#endif
    if (size == 2)
        memcpy(to, &halves, VECTOR_BYTES / 2);
    else
        memcpy(to, &bytes, VECTOR_BYTES / 4);
}

INLINE vec_u64 multiply_halves(vec_u64 a, uint64_t b)
{
    return (vec_u64)WIDEST(mul_epu32)((native_vec)a, (native_vec)((vec_u64){ 0 } + b));
}

INLINE half_vec load_sign_extended_bytes(const void *from)
{
    return (half_vec)HALF_AS_WIDE(cvtepi8_epi16)(load_byte_for_each_lane(from));
}

INLINE vec widen_fp16(half_vec halves)
{
    return (vec)WIDEST(cvtph_ps)((native_half_vec)halves);
}

INLINE half_vec round_to_fp16(vec floats)
{
#if VECTOR_BYTES == 64
    return (half_vec)_mm512_maskz_cvtps_ph(0xffff, (__m512)floats, 0);
#else
    return (half_vec)_mm256_cvtps_ph((__m256)floats, 0);
#endif
}

/* As blend(above(a, b), yes, no). */
INLINE vec where_above(vec a, uint32_t b, vec yes, vec no)
{
#if VECTOR_BYTES == 64
    __mmask16 mask = _mm512_cmpgt_epi32_mask((__m512i)a, (__m512i)splat(b));
    return (vec)_mm512_mask_mov_epi32((__m512i)no, mask, (__m512i)yes);
#else
    return blend(above(a, b), yes, no);
#endif
}

#define LANEWISE(name, result, instruction)                                                        \
    INLINE result name(result a, result b)                                                         \
    {                                                                                              \
        return (result)WIDEST(instruction)((native_vec)a, (native_vec)b);                          \
    }

LANEWISE(min_u32, vec, min_epu32)
LANEWISE(max_u32, vec, max_epu32)
LANEWISE(min_u8, vec_i8, min_epu8)
LANEWISE(min_i8, vec_i8, min_epi8)
LANEWISE(max_i8, vec_i8, max_epi8)
LANEWISE(saturating_add_u8, vec_i8, adds_epu8)
LANEWISE(saturating_add_i8, vec_i8, adds_epi8)
LANEWISE(saturating_sub_u8, vec_i8, subs_epu8)
LANEWISE(saturating_sub_i8, vec_i8, subs_epi8)
LANEWISE(mean_rounded_up_u8, vec_i8, avg_epu8)

/* By the low four bits of each index. A negative one gives 0. */
INLINE vec_i8 look_up(const int8_t table[16], vec_i8 indexes)
{
#if VECTOR_BYTES == 64
    native_vec entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
#else
    native_vec entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
#endif
    return (vec_i8)WIDEST(shuffle_epi8)(entries, (native_vec)indexes);
}

INLINE bool any_above(vec_i8 bytes, int8_t limit)
{
#if VECTOR_BYTES == 64
    return _mm512_cmpgt_epi8_mask((native_vec)bytes, _mm512_set1_epi8(limit));
#else
    return _mm256_movemask_epi8((native_vec)(bytes > limit));
#endif
}

#endif
