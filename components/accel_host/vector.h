/*
 * Vectors of VECTOR_BYTES, and the conversions between elements and accumulators. Types and
 * operators are constants wherever these are used, so every switch folds away.
 */
#ifndef WEFT_ACCEL_HOST_VECTOR_H
#define WEFT_ACCEL_HOST_VECTOR_H

#include <string.h>
#include <weft/accel.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define VECTOR __attribute__((vector_size(VECTOR_BYTES)))

typedef uint32_t vec VECTOR; /* also stands for bits of any type */
typedef int8_t vec_i8 VECTOR;
typedef uint8_t vec_u8 VECTOR;
typedef uint16_t vec_u16 VECTOR;
typedef int32_t vec_i32 VECTOR;
typedef int64_t vec_i64 VECTOR;
typedef uint64_t vec_u64 VECTOR;
typedef float vec_f32 VECTOR;
typedef double vec_f64 VECTOR;
typedef uint16_t half_vec __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t quarter_vec __attribute__((vector_size(VECTOR_BYTES / 4)));

#define F32_INFINITY 0x7f800000U
#define F32_MAGNITUDE 0x7fffffffU /* also the one NaN that results have */

INLINE vec splat(uint32_t value)
{
    return (vec){ 0 } + value;
}

INLINE vec blend(vec mask, vec yes, vec no)
{
    return (mask & yes) | (~mask & no);
}

/* Signed, which is the only comparison that older instruction sets have. */
INLINE vec above(vec a, uint32_t b)
{
    return (vec)((vec_i32)a > (int32_t)b);
}

INLINE vec load(const void *from)
{
    vec value;
    memcpy(&value, from, sizeof(value));
    return value;
}

/* One 8- or 16-bit element into each 32-bit lane. */
INLINE vec load_spread(const void *from, size_t size)
{
#if VECTOR_BYTES == 64
    return (vec)(size == 1 ? _mm512_cvtepu8_epi32(_mm_loadu_si128(from))
                           : _mm512_cvtepu16_epi32(_mm256_loadu_si256(from)));
#elif VECTOR_BYTES == 32
    return (vec)(size == 1 ? _mm256_cvtepu8_epi32(_mm_loadu_si64(from))
                           : _mm256_cvtepu16_epi32(_mm_loadu_si128(from)));
#else
    quarter_vec bytes;
    half_vec halves;
    if (size == 2) {
        memcpy(&halves, from, sizeof(halves));
        return __builtin_convertvector(halves, vec);
    }
    memcpy(&bytes, from, sizeof(bytes));
    return __builtin_convertvector(bytes, vec);
#endif
}

INLINE void store_packed(void *to, vec lanes, size_t size)
{
#if VECTOR_BYTES == 32
    __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)lanes),
                                      _mm256_extracti128_si256((__m256i)lanes, 1));
    __m128i bytes = _mm_packus_epi16(halves, halves);
#elif VECTOR_BYTES == 64
    __m256i halves = _mm512_cvtepi32_epi16((__m512i)lanes);
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)lanes);
#else
    half_vec halves = __builtin_convertvector(lanes, half_vec);
    quarter_vec bytes = __builtin_convertvector(lanes, quarter_vec);
#endif
    if (size == 2)
        memcpy(to, &halves, VECTOR_BYTES / 2);
    else
        memcpy(to, &bytes, VECTOR_BYTES / 4);
}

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

INLINE vec decode(weft_datatype type, vec bits)
{
    if (type == WEFT_BFLOAT16)
        return bits << 16;

    struct format format = format_of(type);
    uint32_t sign = 1U << (format.bits - 1);
    vec magnitude = bits & (sign - 1);
    vec aligned = magnitude << (23 - format.mantissa);
    vec_f32 step = (vec_f32)splat((128 - format.bias - format.mantissa) << 23);
    vec subnormal = (vec)(__builtin_convertvector((vec_i32)magnitude, vec_f32) * step);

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
    vec shifter = splat((151 - format.bias - format.mantissa) << 23);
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

#if VECTOR_BYTES > 16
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

/* By way of fp16, which these CPUs convert. E5M2 is its upper half, and E4M3 a multiple of one. */
INLINE vec load_fp8(weft_datatype type, const void *from)
{
    half_vec bits = (half_vec)HALF_AS_WIDE(cvtepi8_epi16)(
        VECTOR_BYTES == 64 ? _mm_loadu_si128(from) : _mm_loadu_si64(from));

    if (type == WEFT_FLOAT8_E5M2)
        return (vec)WIDEST(cvtph_ps)((native_half_vec)(bits << 8));
    /* The sign now fills the top two bits. Only NaN carries into the lower, and so changes it. */
    bits <<= 7;
    bits ^= (bits + 0x80) & 0x4000;
    return (vec)((vec_f32)WIDEST(cvtph_ps)((native_half_vec)bits) * 256.0F);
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
    vec finite = (vec)WIDEST(min_epu32)((native_vec)magnitude, (native_vec)splat(largest));
    vec power = (vec)WIDEST(max_epu32)((native_vec)(finite & F32_INFINITY),
                                       (native_vec)splat(least_normal)) +
                (lift + rebias);
    vec bits = (vec)((vec_f32)finite + (vec_f32)power) + (power >> dropped);
    bits = blend(splat(0x7f), bits, value >> 24);
#if VECTOR_BYTES == 64
    return (vec)_mm512_mask_mov_epi32(
        (__m512i)bits, _mm512_cmpgt_epi32_mask((__m512i)magnitude, (__m512i)splat(F32_INFINITY)),
        (__m512i)splat(0x7f));
#else
    return blend(above(magnitude, F32_INFINITY), splat(0x7f), bits);
#endif
}
#endif

/** One accumulator's worth of elements. */
INLINE vec load_elements(weft_datatype type, const void *from)
{
#if VECTOR_BYTES > 16
    native_half_vec halves;
    if (type == WEFT_FLOAT16)
        return (vec)WIDEST(cvtph_ps)(*(native_half_vec *)memcpy(&halves, from, sizeof(halves)));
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
#if VECTOR_BYTES == 64
    if (type == WEFT_FLOAT16) {
        _mm256_storeu_si256(to,
                            _mm512_maskz_cvtps_ph(0xffff, (__m512)with_one_nan(type, value), 0));
        return;
    }
#elif VECTOR_BYTES == 32
    if (type == WEFT_FLOAT16) {
        _mm_storeu_si128(to, _mm256_cvtps_ph((__m256)with_one_nan(type, value), 0));
        return;
    }
#endif
#if VECTOR_BYTES > 16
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
