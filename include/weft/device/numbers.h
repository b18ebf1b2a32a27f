/* Every type's arithmetic, with the host's bits. A lane is one element, widened for summing. */
#ifndef WEFT_DEVICE_NUMBERS_H
#define WEFT_DEVICE_NUMBERS_H

#include <weft/device/platform.h>

#define WEFT_F32_INFINITY 0x7f800000U
#define WEFT_F32_NAN 0x7fffffffU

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

#if WEFT_WARP > 1
#define weft_from_half(bits)                                                                       \
    weft_float_bits((float)WEFT_BITS_AS(_Float16, uint16_t, (uint16_t)(bits)))
#define weft_to_half(lane) WEFT_BITS_AS(uint16_t, _Float16, (_Float16)weft_as_float(lane))
#else
#define weft_from_half(bits) weft_decode(weft_format_of(WEFT_FLOAT16, false), (uint32_t)(bits))
#define weft_to_half(lane) weft_encode(weft_format_of(WEFT_FLOAT16, false), (uint32_t)(lane))
#endif

WEFT_INLINE uint32_t weft_size_of(enum weft_family family)
{
    if (family == WEFT_FAMILY_INT_8 || family == WEFT_FAMILY_FLOAT_8)
        return 1;
    return family == WEFT_FAMILY_HALF || family == WEFT_FAMILY_BFLOAT       ? 2
           : family == WEFT_FAMILY_INT_64 || family == WEFT_FAMILY_FLOAT_64 ? 8
                                                                            : 4;
}

WEFT_INLINE bool weft_is_narrow(enum weft_family family)
{
    return family >= WEFT_FAMILY_HALF && family <= WEFT_FAMILY_FLOAT_8;
}

/** What holds for a whole reduction. */
struct weft_arithmetic {
    enum weft_family family;
    uint32_t op, nranks;
    uint64_t sign; /* the bit, of a signed integer */
    struct weft_format format;
};

WEFT_INLINE uint64_t weft_element_of(weft_vector raw, uint32_t size, uint32_t lane)
{
    if (size == 8)
        return raw[2 * lane] | (uint64_t)raw[2 * lane + 1] << 32;
    return size == 4 ? raw[lane]
                     : raw[lane * size / 4] >> lane * size % 4 * 8 & ((1U << size * 8) - 1);
}

WEFT_INLINE uint64_t weft_widen(struct weft_arithmetic math, uint64_t element)
{
    if (math.family == WEFT_FAMILY_FLOAT_8)
        return weft_decode(math.format, (uint32_t)element);
    return math.family == WEFT_FAMILY_HALF     ? weft_from_half(element)
           : math.family == WEFT_FAMILY_BFLOAT ? element << 16
                                               : element;
}

WEFT_INLINE bool weft_is_nan(enum weft_family family, uint64_t lane)
{
    if (family == WEFT_FAMILY_FLOAT_64)
        return (lane & INT64_MAX) > 0x7ffULL << 52;
    return family >= WEFT_FAMILY_HALF && ((uint32_t)lane & WEFT_F32_NAN) > WEFT_F32_INFINITY;
}

WEFT_INLINE uint64_t weft_add_or_multiply(enum weft_family family, bool multiply, uint64_t a,
                                          uint64_t b)
{
    if (family == WEFT_FAMILY_FLOAT_64)
        return weft_double_bits(multiply ? weft_as_double(a) * weft_as_double(b)
                                         : weft_as_double(a) + weft_as_double(b));
    if (family >= WEFT_FAMILY_HALF)
        return weft_float_bits(multiply ? weft_as_float(a) * weft_as_float(b)
                                        : weft_as_float(a) + weft_as_float(b));
    if (family == WEFT_FAMILY_INT_64)
        return multiply ? a * b : a + b;
    uint32_t result = multiply ? (uint32_t)a * (uint32_t)b : (uint32_t)a + (uint32_t)b;
    return family == WEFT_FAMILY_INT_8 ? result & 0xff : result;
}

WEFT_INLINE bool weft_is_less(struct weft_arithmetic math, uint64_t a, uint64_t b)
{
    if (math.family == WEFT_FAMILY_FLOAT_64)
        return weft_as_double(a) < weft_as_double(b);
    return math.family >= WEFT_FAMILY_HALF ? weft_as_float(a) < weft_as_float(b)
                                           : (a ^ math.sign) < (b ^ math.sign);
}

WEFT_NOINLINE uint64_t weft_divide(uint64_t lane, uint64_t sign, uint32_t nranks)
{
    uint64_t mask = 2 * sign - 1;
    return lane & sign ? -((-lane & mask) / nranks) & mask : lane / nranks;
}

/* The element of a finished lane, with the one NaN that results have. */
WEFT_INLINE uint64_t weft_narrow(struct weft_arithmetic math, uint64_t lane)
{
    if (math.family == WEFT_FAMILY_FLOAT_8)
        return weft_encode(math.format, (uint32_t)lane);
    if (weft_is_nan(math.family, lane))
        return (1ULL << (weft_size_of(math.family) * 8 - 1)) - 1;
    return math.family == WEFT_FAMILY_HALF     ? weft_to_half(lane)
           : math.family == WEFT_FAMILY_BFLOAT ? weft_round_off((uint32_t)lane, 16)
                                               : lane;
}

/** What a thread works on at a time: 8 elements at most, since each takes two registers. */
WEFT_INLINE uint32_t weft_unit_bytes(enum weft_family family)
{
    return weft_size_of(family) == 1 ? 8 : 16;
}

#define WEFT_EACH_ELEMENT(lane)                                                                    \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t lane = 0; (lane) < weft_unit_bytes(math.family) / weft_size_of(math.family);     \
         (lane)++)

/* Each logical operator comes three after the bitwise one that it is on zeros and ones. */
WEFT_INLINE void weft_fold_bits(struct weft_arithmetic math, bool is_first, uint64_t sums[8],
                                const uint64_t values[8])
{
    bool is_logical = math.op >= WEFT_LAND;
    uint32_t op = is_first ? WEFT_BOR : is_logical ? math.op - (WEFT_LAND - WEFT_BAND) : math.op;

    WEFT_EACH_ELEMENT(i) {
        uint64_t value = is_logical ? values[i] != 0 : values[i];
        uint64_t sum = is_first ? 0 : sums[i];
        sums[i] = op == WEFT_BAND ? sum & value : op == WEFT_BOR ? sum | value : sum ^ value;
    }
}

WEFT_INLINE void weft_fold(struct weft_arithmetic math, bool is_first, uint64_t sums[8],
                           const uint64_t values[8])
{
    if (math.family < WEFT_FAMILY_HALF && math.op >= WEFT_BAND) {
        weft_fold_bits(math, is_first, sums, values);
    } else if (is_first) {
        WEFT_EACH_ELEMENT(i)
            sums[i] = values[i];
    } else if (math.op == WEFT_PROD) {
        WEFT_EACH_ELEMENT(i)
            sums[i] = weft_add_or_multiply(math.family, true, sums[i], values[i]);
    } else if (math.op != WEFT_MAX && math.op != WEFT_MIN) {
        WEFT_EACH_ELEMENT(i)
            sums[i] = weft_add_or_multiply(math.family, false, sums[i], values[i]);
    } else {
        WEFT_EACH_ELEMENT(i) {
            bool loses = math.op == WEFT_MAX ? weft_is_less(math, sums[i], values[i])
                                             : weft_is_less(math, values[i], sums[i]);
            sums[i] = loses || weft_is_nan(math.family, sums[i]) ? values[i] : sums[i];
        }
    }
}

WEFT_INLINE weft_vector weft_pack(struct weft_arithmetic math, uint64_t sums[8], bool is_final)
{
    uint32_t size = weft_size_of(math.family);
    weft_vector raw = { 0 };

    if (math.family < WEFT_FAMILY_HALF && math.op == WEFT_AVG && is_final)
        WEFT_EACH_ELEMENT(i)
            sums[i] = weft_divide(sums[i], math.sign, math.nranks);
    WEFT_EACH_ELEMENT(i) {
        uint64_t element = weft_narrow(math, sums[i]);
        raw[i * size / 4] |= (uint32_t)element << i * size % 4 * 8;
        if (size == 8)
            raw[2 * i + 1] = (uint32_t)(element >> 32);
    }
    return raw;
}

#endif
