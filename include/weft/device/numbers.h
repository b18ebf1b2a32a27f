/* The formats of floats that are narrower than fp32, with the host's bits. */
#ifndef WEFT_DEVICE_NUMBERS_H
#define WEFT_DEVICE_NUMBERS_H

#include <weft/device/platform.h>

#define WEFT_F32_INFINITY 0x7f800000U
#define WEFT_F32_NAN 0x7fffffffU

#define WEFT_BITS_AS(type, from, bits)                                                             \
    ((union {                                                                                      \
         from given;                                                                               \
         type taken;                                                                               \
     }){ .given = (bits) }                                                                         \
         .taken)
#define weft_as_float(bits) WEFT_BITS_AS(float, uint32_t, (uint32_t)(bits))
#define weft_as_double(bits) WEFT_BITS_AS(double, uint64_t, bits)
#define weft_float_bits(value) WEFT_BITS_AS(uint32_t, float, value)
#define weft_double_bits(value) WEFT_BITS_AS(uint64_t, double, value)

/** A float with fewer exponent bits than fp32. The last four are bit patterns. */
struct weft_format {
    uint32_t sign, mantissa, bias;
    uint32_t largest, infinity, overflow, nan;
};

WEFT_INLINE struct weft_format weft_format_of(uint32_t type, bool fnuz)
{
    if (type == WEFT_FLOAT16)
        return (struct weft_format){ 0x8000, 10, 15, 0x7bff, 0x7c00, 0x7c00, 0x7fff };
    bool e4m3 = type == WEFT_FLOAT8_E4M3;
    uint32_t largest = fnuz ? 0x7f : e4m3 ? 0x7e : 0x7b;
    return (struct weft_format){
        0x80,    e4m3 ? 3 : 2,      (e4m3 ? 7U : 15U) + fnuz, largest, fnuz || e4m3 ? 0 : 0x7c,
        largest, fnuz ? 0x80 : 0x7f
    };
}

WEFT_INLINE uint32_t weft_decode(struct weft_format format, uint32_t bits)
{
    uint32_t magnitude = bits & (format.sign - 1);
    uint32_t value =
        magnitude >> format.mantissa
            ? (magnitude << (23 - format.mantissa)) + ((127 - format.bias) << 23)
            : weft_float_bits((float)magnitude *
                              weft_as_float((128 - format.bias - format.mantissa) << 23));

    if (magnitude > format.largest || bits == format.nan)
        value = format.infinity && magnitude == format.infinity ? WEFT_F32_INFINITY : WEFT_F32_NAN;
    return value | (bits & format.sign ? 1U << 31 : 0);
}

/* Shift right, rounding to the nearest and ties to even. */
WEFT_INLINE uint32_t weft_round_off(uint32_t bits, uint32_t shift)
{
    return (bits + ((1U << (shift - 1)) - 1) + (bits >> shift & 1)) >> shift;
}

WEFT_INLINE uint32_t weft_encode(struct weft_format format, uint32_t value)
{
    uint32_t magnitude = value & WEFT_F32_NAN;
    /* Adding this leaves a subnormal, rounded. */
    uint32_t shifter = (151 - format.bias - format.mantissa) << 23;
    uint32_t bits =
        magnitude >= (128 - format.bias) << 23
            ? weft_round_off(magnitude - ((127 - format.bias) << 23), 23 - format.mantissa)
            : weft_float_bits(weft_as_float(magnitude) + weft_as_float(shifter)) - shifter;

    bits = bits > format.largest ? format.overflow : bits;
    bool is_negative = value >> 31 && (bits || format.nan != format.sign); /* FNUZ has no -0 */
    return magnitude > WEFT_F32_INFINITY ? format.nan : bits | (is_negative ? format.sign : 0);
}

#ifdef WEFT_IS_GPU
#define weft_from_half(bits)                                                                       \
    weft_float_bits((float)WEFT_BITS_AS(_Float16, uint16_t, (uint16_t)(bits)))
#define weft_to_half(value) WEFT_BITS_AS(uint16_t, _Float16, (_Float16)weft_as_float(value))
#else
#define weft_from_half(bits) weft_decode(weft_format_of(WEFT_FLOAT16, false), (uint16_t)(bits))
#define weft_to_half(value) weft_encode(weft_format_of(WEFT_FLOAT16, false), value)
#endif

WEFT_INLINE bool weft_is_nan(uint32_t value)
{
    return __builtin_isnan(weft_as_float(value));
}

/** Two fp32 values as fp16 or bf16, with the one NaN that results have. */
WEFT_INLINE uint32_t weft_round_two(bool is_bfloat, uint32_t low, uint32_t high)
{
    uint32_t both = 0;

#ifdef __NVPTX__
    if (is_bfloat)
        __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "r"(high), "r"(low));
    else
        __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "r"(high), "r"(low));
#else
    WEFT_FOR(i, 2) {
        uint32_t value = i ? high : low;
        uint32_t bits = is_bfloat ? weft_round_off(value, 16) : weft_to_half(value);
        both |= (weft_is_nan(value) ? 0x7fff : bits) << 16 * i;
    }
#endif
    return both;
}

/* The next two turn four fp8 values into fp32, and back. */
#if defined(__NVPTX__) && __CUDA_ARCH__ >= 890
WEFT_INLINE weft_vector weft_from_fp8(uint32_t four, uint32_t type, bool fnuz)
{
    weft_vector values;

    (void)fnuz;
    WEFT_FOR(i, 2) {
        uint16_t two = (uint16_t)(four >> 16 * i);
        uint32_t halves;
        if (type == WEFT_FLOAT8_E4M3)
            __asm__("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(two));
        else
            __asm__("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(two));
        values[2 * i] = weft_from_half(halves);
        values[2 * i + 1] = weft_from_half(halves >> 16);
    }
    return values;
}

WEFT_INLINE uint32_t weft_to_fp8(weft_vector values, uint32_t type, bool fnuz)
{
    uint16_t twos[2];

    (void)fnuz;
    WEFT_FOR(i, 2) {
        if (type == WEFT_FLOAT8_E4M3)
            __asm__("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
                    : "=h"(twos[i])
                    : "r"(values[2 * i + 1]), "r"(values[2 * i]));
        else
            __asm__("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;"
                    : "=h"(twos[i])
                    : "r"(values[2 * i + 1]), "r"(values[2 * i]));
    }
    return twos[0] | (uint32_t)twos[1] << 16;
}
#else
WEFT_NOINLINE weft_vector weft_from_fp8(uint32_t four, uint32_t type, bool fnuz)
{
    weft_vector values;

    WEFT_FOR(i, 4)
        values[i] = weft_decode(weft_format_of(type, fnuz), four >> 8 * i & 0xff);
    return values;
}

WEFT_NOINLINE uint32_t weft_to_fp8(weft_vector values, uint32_t type, bool fnuz)
{
    uint32_t four = 0;

    WEFT_FOR(i, 4)
        four |= weft_encode(weft_format_of(type, fnuz), values[i]) << 8 * i;
    return four;
}
#endif

#endif
