/* Reductions, with the host's bits. A lane is one element, widened to its accumulator. */
#ifndef WEFT_GPU_REDUCE_H
#define WEFT_GPU_REDUCE_H

#include "common/gpu/kernels/move.h"

#define F32_INFINITY 0x7f800000U
#define F32_NAN 0x7fffffffU

/* Types that share their code. Signs and fp8 formats are told apart as it runs. */
enum family {
    INT_8,
    INT_32,
    INT_64,
    HALF,
    BFLOAT,
    FLOAT_8,
    FLOAT_32,
    FLOAT_64,
};

#define BITS_AS(type, from, bits)                                                                  \
    ((union {                                                                                      \
         from given;                                                                               \
         type taken;                                                                               \
     }){ .given = (bits) }                                                                         \
         .taken)
#define as_float(bits) BITS_AS(float, uint32_t, (uint32_t)(bits))
#define as_double(bits) BITS_AS(double, uint64_t, bits)
#define float_bits(value) BITS_AS(uint32_t, float, value)
#define double_bits(value) BITS_AS(uint64_t, double, value)

/** A float with fewer exponent bits than fp32. The last four are bit patterns. */
struct format {
    uint32_t sign, mantissa, bias;
    uint32_t largest, infinity, overflow, nan;
};

INLINE struct format format_of(uint32_t type, bool fnuz)
{
    if (type == WEFT_FLOAT16)
        return (struct format){ 0x8000, 10, 15, 0x7bff, 0x7c00, 0x7c00, 0x7fff };
    bool e4m3 = type == WEFT_FLOAT8_E4M3;
    uint32_t largest = fnuz ? 0x7f : e4m3 ? 0x7e : 0x7b;
    return (struct format){
        0x80,    e4m3 ? 3 : 2,      (e4m3 ? 7U : 15U) + fnuz, largest, fnuz || e4m3 ? 0 : 0x7c,
        largest, fnuz ? 0x80 : 0x7f
    };
}

INLINE uint32_t decode(struct format format, uint32_t bits)
{
    uint32_t magnitude = bits & (format.sign - 1);
    uint32_t value =
        magnitude >> format.mantissa
            ? (magnitude << (23 - format.mantissa)) + ((127 - format.bias) << 23)
            : float_bits((float)magnitude * as_float((128 - format.bias - format.mantissa) << 23));

    if (magnitude > format.largest || bits == format.nan)
        value = format.infinity && magnitude == format.infinity ? F32_INFINITY : F32_NAN;
    return value | (bits & format.sign ? 1U << 31 : 0);
}

/* Shift right, rounding to the nearest and ties to even. */
INLINE uint32_t round_off(uint32_t bits, uint32_t shift)
{
    return (bits + ((1U << (shift - 1)) - 1) + (bits >> shift & 1)) >> shift;
}

INLINE uint32_t encode(struct format format, uint32_t value)
{
    uint32_t magnitude = value & F32_NAN;
    /* Adding this leaves a subnormal, rounded. */
    uint32_t shifter = (151 - format.bias - format.mantissa) << 23;
    uint32_t bits = magnitude >= (128 - format.bias) << 23
                        ? round_off(magnitude - ((127 - format.bias) << 23), 23 - format.mantissa)
                        : float_bits(as_float(magnitude) + as_float(shifter)) - shifter;

    bits = bits > format.largest ? format.overflow : bits;
    bool is_negative = value >> 31 && (bits || format.nan != format.sign); /* FNUZ has no -0 */
    return magnitude > F32_INFINITY ? format.nan : bits | (is_negative ? format.sign : 0);
}

#if THREADS > 1
#define from_half(bits) float_bits((float)BITS_AS(_Float16, uint16_t, (uint16_t)(bits)))
#define to_half(lane) BITS_AS(uint16_t, _Float16, (_Float16)as_float(lane))
#else
#define from_half(bits) decode(format_of(WEFT_FLOAT16, false), (uint32_t)(bits))
#define to_half(lane) encode(format_of(WEFT_FLOAT16, false), (uint32_t)(lane))
#endif

INLINE uint32_t size_of(enum family family)
{
    if (family == INT_8 || family == FLOAT_8)
        return 1;
    return family == HALF || family == BFLOAT ? 2 : family == INT_64 || family == FLOAT_64 ? 8 : 4;
}

INLINE bool is_narrow(enum family family)
{
    return family >= HALF && family <= FLOAT_8;
}

/** What holds for a whole reduction. */
struct manner {
    enum family family;
    uint32_t op, nranks;
    uint64_t sign; /* the bit, of a signed integer */
    struct format format;
};

INLINE uint64_t element_of(vec raw, uint32_t size, uint32_t lane)
{
    if (size == 8)
        return raw[2 * lane] | (uint64_t)raw[2 * lane + 1] << 32;
    return size == 4 ? raw[lane]
                     : raw[lane * size / 4] >> lane * size % 4 * 8 & ((1U << size * 8) - 1);
}

INLINE uint64_t widen(struct manner manner, uint64_t element)
{
    if (manner.family == FLOAT_8)
        return decode(manner.format, (uint32_t)element);
    return manner.family == HALF     ? from_half(element)
           : manner.family == BFLOAT ? element << 16
                                     : element;
}

INLINE bool is_nan(enum family family, uint64_t lane)
{
    if (family == FLOAT_64)
        return (lane & INT64_MAX) > 0x7ffULL << 52;
    return family >= HALF && ((uint32_t)lane & F32_NAN) > F32_INFINITY;
}

INLINE uint64_t add_or_multiply(enum family family, bool multiply, uint64_t a, uint64_t b)
{
    if (family == FLOAT_64)
        return double_bits(multiply ? as_double(a) * as_double(b) : as_double(a) + as_double(b));
    if (family >= HALF)
        return float_bits(multiply ? as_float(a) * as_float(b) : as_float(a) + as_float(b));
    if (family == INT_64)
        return multiply ? a * b : a + b;
    uint32_t result = multiply ? (uint32_t)a * (uint32_t)b : (uint32_t)a + (uint32_t)b;
    return family == INT_8 ? result & 0xff : result;
}

INLINE bool is_less(struct manner manner, uint64_t a, uint64_t b)
{
    if (manner.family == FLOAT_64)
        return as_double(a) < as_double(b);
    return manner.family >= HALF ? as_float(a) < as_float(b)
                                 : (a ^ manner.sign) < (b ^ manner.sign);
}

static __attribute__((noinline)) uint64_t divide(uint64_t lane, uint64_t sign, uint32_t nranks)
{
    uint64_t mask = 2 * sign - 1;
    return lane & sign ? -((-lane & mask) / nranks) & mask : lane / nranks;
}

/* The element of a finished lane, with the one NaN that results have. */
INLINE uint64_t narrow(struct manner manner, uint64_t lane)
{
    if (manner.family == FLOAT_8)
        return encode(manner.format, (uint32_t)lane);
    if (is_nan(manner.family, lane))
        return (1ULL << (size_of(manner.family) * 8 - 1)) - 1;
    return manner.family == HALF     ? to_half(lane)
           : manner.family == BFLOAT ? round_off((uint32_t)lane, 16)
                                     : lane;
}

#define EACH_LANE(lane)                                                                            \
    UNROLLED                                                                                       \
    for (uint32_t lane = 0; (lane) < 16 / size_of(manner.family); (lane)++)

INLINE void fold(struct manner manner, bool is_first, uint64_t sums[16], const uint64_t values[16])
{
    if (is_first) {
        EACH_LANE(i)
            sums[i] = values[i];
    } else if (manner.op == WEFT_PROD) {
        EACH_LANE(i)
            sums[i] = add_or_multiply(manner.family, true, sums[i], values[i]);
    } else if (manner.op != WEFT_MAX && manner.op != WEFT_MIN) {
        EACH_LANE(i)
            sums[i] = add_or_multiply(manner.family, false, sums[i], values[i]);
    } else {
        EACH_LANE(i) {
            bool loses = manner.op == WEFT_MAX ? is_less(manner, sums[i], values[i])
                                               : is_less(manner, values[i], sums[i]);
            sums[i] = loses || is_nan(manner.family, sums[i]) ? values[i] : sums[i];
        }
    }
}

INLINE void take_input(struct manner manner, const struct gpu_reduction *reduction,
                       uint32_t operand, vec raw, uint64_t values[16])
{
    bool averages = manner.op == WEFT_AVG && manner.family >= HALF;

    EACH_LANE(i)
        values[i] = widen(manner, element_of(raw, size_of(manner.family), i));
    if ((!averages && manner.op != GPU_PRE_MUL_SUM) || reduction->partials >> operand & 1)
        return;
    uint64_t scale =
        averages ? reduction->reciprocal : widen(manner, reduction->operands[operand].scalar);
    EACH_LANE(i)
        values[i] = add_or_multiply(manner.family, true, values[i], scale);
}

/* A partial result of narrow floats is fp32, so a thread's lanes fill several vectors. */
INLINE void move_wide(struct manner manner, char *data, uint32_t bytes, uint64_t lanes[16],
                      bool stores)
{
    uint32_t growth = 4 / size_of(manner.family);

    UNROLLED
    for (uint32_t part = 0; part < growth; part++) {
        uint32_t left = bytes * growth > 16 * part ? bytes * growth - 16 * part : 0;
        vec raw = stores ? (vec){ 0 } : load(data + 16 * part, left);
        UNROLLED
        for (uint32_t i = 0; i < 4; i++) {
            if (stores)
                raw[i] = (uint32_t)lanes[4 * part + i];
            else
                lanes[4 * part + i] = raw[i];
        }
        if (stores)
            store(data + 16 * part, raw, left);
    }
}

INLINE vec pack(struct manner manner, uint64_t sums[16], bool is_final)
{
    uint32_t size = size_of(manner.family);
    vec raw = { 0 };

    if (manner.family < HALF && manner.op == WEFT_AVG && is_final)
        EACH_LANE(i)
            sums[i] = divide(sums[i], manner.sign, manner.nranks);
    EACH_LANE(i) {
        uint64_t element = narrow(manner, sums[i]);
        raw[i * size / 4] |= (uint32_t)element << i * size % 4 * 8;
        if (size == 8)
            raw[2 * i + 1] = (uint32_t)(element >> 32);
    }
    return raw;
}

/* All the loads of a batch are issued before the first is used. */
INLINE void load_batch(const struct gpu_reduction *reduction, uint32_t first, uint32_t at,
                       uint32_t left, bool aligned, uint32_t wide, vec batch[WAYS])
{
    if (aligned && left >= 16) {
        UNROLLED
        for (uint32_t k = 0; k < WAYS; k++)
            if (first + k < reduction->noperands && !(wide >> (first + k) & 1))
                batch[k] = *(const vec *)(reduction->operands[first + k].data + at);
        return;
    }
    UNROLLED
    for (uint32_t k = 0; k < WAYS; k++)
        if (first + k < reduction->noperands && !(wide >> (first + k) & 1))
            batch[k] = load_ragged(reduction->operands[first + k].data + at, left);
}

/* Most reductions are this one. Unrolled, and free of the other cases' branches, it is far sooner.
 */
INLINE void sum_whole_vectors(enum family family, const struct gpu_reduction *reduction)
{
    struct manner manner = { .family = family, .op = WEFT_SUM };
    uint32_t bytes = (uint32_t)reduction->count * size_of(family);
    uint32_t count = reduction->noperands;

    for (uint32_t at = 16 * thread_index(); at < bytes; at += 16 * THREADS) {
        uint64_t sums[16] = { 0 };
        uint64_t values[16];
        vec batch[WAYS] = { { 0 } };

        for (uint32_t first = 0; first < count; first += WAYS) {
            load_batch(reduction, first, at, 16, true, 0, batch);
            UNROLLED
            for (uint32_t k = 0; k < WAYS; k++) {
                take_input(manner, reduction, first + k, batch[k], values);
                if (first + k < count)
                    fold(manner, first + k == 0, sums, values);
            }
        }
        store(reduction->to + at, pack(manner, sums, true), 16);
    }
}

INLINE void reduce_family(enum family family, const struct gpu_reduction *reduction, bool aligned,
                          bool has_partials)
{
    uint32_t size = size_of(family);
    bool is_signed = reduction->type == WEFT_INT8 || reduction->type == WEFT_INT32 ||
                     reduction->type == WEFT_INT64;
    struct manner manner = { family, reduction->op, reduction->nranks,
                             (uint64_t)is_signed << (8 * size - 1),
                             format_of(reduction->type, reduction->fnuz) };
    uint32_t wide = has_partials && is_narrow(family) ? reduction->partials : 0;
    uint32_t bytes = (uint32_t)reduction->count * size;
    uint32_t count = reduction->noperands;

    if ((family == FLOAT_32 || family == HALF || family == BFLOAT) && manner.op == WEFT_SUM &&
        aligned && bytes % 16 == 0 && !wide && !(is_narrow(family) && reduction->partial)) {
        sum_whole_vectors(family, reduction);
        return;
    }
    for (uint32_t at = 16 * thread_index(); at < bytes; at += 16 * THREADS) {
        uint32_t left = (uint32_t)smaller(bytes - at, 16);
        uint64_t sums[16] = { 0 };
        uint64_t values[16];
        vec batch[WAYS] = { { 0 } };

        _Pragma("GCC unroll 1") for (uint32_t operand = 0; operand < count; operand++)
        {
            if (operand % WAYS == 0)
                load_batch(reduction, operand, at, left, aligned, wide, batch);
            if (wide >> operand & 1)
                move_wide(manner, (char *)reduction->operands[operand].data + (size_t)at * 4 / size,
                          left, values, false);
            else
                take_input(manner, reduction, operand, batch[0], values);
            fold(manner, operand == 0, sums, values);
            UNROLLED
            for (uint32_t k = 0; k + 1 < WAYS; k++)
                batch[k] = batch[k + 1];
        }
        if (has_partials && is_narrow(family) && reduction->partial)
            move_wide(manner, reduction->to + (size_t)at * 4 / size, left, sums, true);
        else
            store(reduction->to + at, pack(manner, sums, !reduction->partial), left);
    }
}

/** By the whole block, of at most 512 MiB. @p aligned says that every operand is, to 16 bytes. */
INLINE void reduce(const struct gpu_reduction *reduction, bool aligned, bool has_partials)
{
    switch (reduction->type) {
    case WEFT_INT8:
    case WEFT_UINT8:
        reduce_family(INT_8, reduction, aligned, has_partials);
        break;
    case WEFT_INT32:
    case WEFT_UINT32:
        reduce_family(INT_32, reduction, aligned, has_partials);
        break;
    case WEFT_INT64:
    case WEFT_UINT64:
        reduce_family(INT_64, reduction, aligned, has_partials);
        break;
    case WEFT_FLOAT16:
        reduce_family(HALF, reduction, aligned, has_partials);
        break;
    case WEFT_BFLOAT16:
        reduce_family(BFLOAT, reduction, aligned, has_partials);
        break;
    case WEFT_FLOAT32:
        reduce_family(FLOAT_32, reduction, aligned, has_partials);
        break;
    case WEFT_FLOAT64:
        reduce_family(FLOAT_64, reduction, aligned, has_partials);
        break;
    default:
        reduce_family(FLOAT_8, reduction, aligned, has_partials);
    }
}

#endif
