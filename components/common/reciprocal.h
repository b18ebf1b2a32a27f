#ifndef WEFT_COMMON_RECIPROCAL_H
#define WEFT_COMMON_RECIPROCAL_H

#include <math.h>
#include <string.h>
#include <weft/accel.h>

/** What an average of floats multiplies its inputs by, as the bits of a partial result. */
static inline uint64_t average_reciprocal(weft_datatype type, int nranks, bool fnuz)
{
    static const struct {
        int digits, min_exponent; /* as in float.h */
    } formats[WEFT_NUM_TYPES] = {
        [WEFT_FLOAT16] = { 11, -13 },
        [WEFT_BFLOAT16] = { 8, -125 },
        [WEFT_FLOAT8_E4M3] = { 4, -5 },
        [WEFT_FLOAT8_E5M2] = { 3, -13 },
    };
    double exact = 1.0 / nranks;
    uint64_t bits = 0;
    int exponent;

    if (type == WEFT_FLOAT64) {
        memcpy(&bits, &exact, sizeof(exact));
        return bits;
    }
    /* NCCL rounds it to the type. Below the normal range that would lose most or all of it. */
    double fraction = frexp(exact, &exponent);
    int digits = formats[type].digits;
    float rounded =
        digits && exponent >= formats[type].min_exponent - (fnuz && type >= WEFT_FLOAT8_E4M3)
            ? (float)ldexp(rint(ldexp(fraction, digits)), exponent - digits)
            : (float)exact;
    memcpy(&bits, &rounded, sizeof(rounded));
    return bits;
}

#endif
