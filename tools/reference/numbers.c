#include "reference/numbers.h"

#include <float.h>
#include <math.h>
#include <string.h>

struct narrow {
    int bits, mantissa, bias;
    double largest;
    bool has_infinity, saturates, fnuz;
};

_Atomic bool number_fp8_is_fnuz;

/* No bits for a type that is not narrow. */
static const struct narrow *narrow_of(weft_datatype type)
{
    static const struct narrow usual[WEFT_NUM_TYPES] = {
        [WEFT_FLOAT16] = { 16, 10, 15, 65504, true, false, false },
        [WEFT_BFLOAT16] = { 16, 7, 127, 0x1.fep127, true, false, false },
        [WEFT_FLOAT8_E4M3] = { 8, 3, 7, 448, false, true, false },
        [WEFT_FLOAT8_E5M2] = { 8, 2, 15, 57344, true, true, false },
    };
    static const struct narrow fnuz[] = { { 8, 3, 8, 240, false, true, true },
                                          { 8, 2, 16, 57344, false, true, true } };

    return number_fp8_is_fnuz && type >= WEFT_FLOAT8_E4M3 ? &fnuz[type - WEFT_FLOAT8_E4M3]
                                                          : &usual[type];
}

int number_precision(weft_datatype type)
{
    if (narrow_of(type)->bits)
        return narrow_of(type)->mantissa + 1;
    return type == WEFT_FLOAT32 ? FLT_MANT_DIG : DBL_MANT_DIG;
}

static uint64_t encode_narrow(const struct narrow *format, double value)
{
    uint64_t sign = (1ULL << format->bits) / 2;
    double magnitude = fabs(value);

    if (isnan(value))
        return format->fnuz ? sign : sign - 1;
    magnitude = fmin(magnitude, format->saturates ? format->largest : 2 * format->largest);
    int exponent = magnitude < ldexp(1, 1 - format->bias) ? 1 - format->bias : ilogb(magnitude);
    uint64_t steps = (uint64_t)rint(ldexp(magnitude, format->mantissa - exponent));
    uint64_t bits = ((uint64_t)(exponent + format->bias - 1) << format->mantissa) + steps;
    uint64_t infinity = sign - (1ULL << format->mantissa);

    return (format->has_infinity && bits > infinity ? infinity : bits) |
           (signbit(value) && (bits || !format->fnuz) ? sign : 0);
}

static double decode_narrow(const struct narrow *format, uint64_t bits)
{
    uint64_t sign = (1ULL << format->bits) / 2;
    uint64_t unit = 1ULL << format->mantissa;
    uint64_t fraction = bits % unit;
    int exponent = (int)((bits & (sign - 1)) / unit);

    double magnitude = ldexp((double)(exponent ? unit + fraction : fraction),
                             (exponent ? exponent : 1) - format->bias - format->mantissa);
    if (format->fnuz && bits == sign)
        return NAN;
    if (magnitude > format->largest)
        magnitude = fraction ? NAN : INFINITY;
    return bits & sign ? -magnitude : magnitude;
}

static uint64_t truncated(weft_datatype type, uint64_t bits)
{
    return weft_type_size(type) == 8 ? bits : bits % (1ULL << 8 * weft_type_size(type));
}

uint64_t number_encode(weft_datatype type, double value)
{
    float single = (float)value;
    uint64_t bits = 0;

    if (!number_is_float(type))
        return truncated(type, (uint64_t)(int64_t)value);
    if (narrow_of(type)->bits)
        return encode_narrow(narrow_of(type), value);
    if (isnan(value))
        return truncated(type, UINT64_MAX) >> 1;
    memcpy(&bits, type == WEFT_FLOAT32 ? (void *)&single : (void *)&value, weft_type_size(type));
    return bits;
}

double number_decode(weft_datatype type, uint64_t bits)
{
    float single;
    double value;

    if (narrow_of(type)->bits)
        return decode_narrow(narrow_of(type), bits);
    memcpy(&single, &bits, sizeof(single));
    memcpy(&value, &bits, sizeof(value));
    return type == WEFT_FLOAT32 ? single : value;
}

static bool is_signed(weft_datatype type)
{
    return type == WEFT_INT8 || type == WEFT_INT32 || type == WEFT_INT64;
}

static int64_t sign_extended(weft_datatype type, uint64_t bits)
{
    return type == WEFT_INT8 ? (int8_t)bits : type == WEFT_INT32 ? (int32_t)bits : (int64_t)bits;
}

static uint64_t combine_integers(const struct number_fold *fold, uint64_t a, uint64_t b)
{
    bool less =
        is_signed(fold->type) ? sign_extended(fold->type, a) < sign_extended(fold->type, b) : a < b;
    if (fold->op == WEFT_MAX || fold->op == WEFT_MIN)
        return less == (fold->op == WEFT_MAX) ? b : a;
    if (fold->op == WEFT_BAND || fold->op == WEFT_LAND)
        return a & b;
    if (fold->op == WEFT_BOR || fold->op == WEFT_LOR)
        return a | b;
    if (fold->op == WEFT_BXOR || fold->op == WEFT_LXOR)
        return a ^ b;
    return fold->op == WEFT_PROD ? a * b : a + b;
}

/* Everything narrower than fp64 is worked in fp32. */
static double worked(const struct number_fold *fold, double value)
{
    return fold->type == WEFT_FLOAT64 ? value : (float)value;
}

static double combine_reals(const struct number_fold *fold, double a, double b)
{
    if (fold->op == WEFT_MAX || fold->op == WEFT_MIN)
        return isnan(a) || (fold->op == WEFT_MAX ? b > a : b < a) ? b : a;
    return worked(fold, fold->op == WEFT_PROD ? a * b : a + b);
}

double number_reciprocal(weft_datatype type, int nranks)
{
    double exact = 1.0 / nranks;
    bool is_subnormal = narrow_of(type)->bits && exact < ldexp(1, 1 - narrow_of(type)->bias);
    return is_subnormal ? (float)exact : number_decode(type, number_encode(type, exact));
}

void number_fold_add(struct number_fold *fold, uint64_t input, uint64_t scalar)
{
    if (number_is_float(fold->type)) {
        double real = number_decode(fold->type, input);
        if (fold->op == WEFT_AVG)
            real = worked(fold, real * number_reciprocal(fold->type, fold->nranks));
        else if (fold->op == NUMBER_MUL_SUM)
            real = worked(fold, real * number_decode(fold->type, scalar));
        fold->real = fold->started ? combine_reals(fold, fold->real, real) : real;
    } else {
        input = truncated(fold->type, fold->op == NUMBER_MUL_SUM ? input * scalar : input);
        input = fold->op >= WEFT_LAND ? input != 0 : input;
        fold->integer = fold->started ? combine_integers(fold, fold->integer, input) : input;
    }
    fold->started = true;
}

uint64_t number_fold_result(const struct number_fold *fold)
{
    if (number_is_float(fold->type))
        return number_encode(fold->type, fold->real);

    uint64_t result = truncated(fold->type, fold->integer);
    if (fold->op == WEFT_AVG && is_signed(fold->type))
        result = (uint64_t)(sign_extended(fold->type, result) / fold->nranks);
    else if (fold->op == WEFT_AVG)
        result /= (uint64_t)fold->nranks;
    return truncated(fold->type, result);
}
