/* The scalar parts of an average. */
#include <math.h>
#include <string.h>

#include "accel_host/kernels.h"

uint64_t host_reciprocal(weft_datatype type, int nranks)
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
    float rounded = digits && exponent >= formats[type].min_exponent
                        ? (float)ldexp(rint(ldexp(fraction, digits)), exponent - digits)
                        : (float)exact;
    memcpy(&bits, &rounded, sizeof(rounded));
    return bits;
}

#define DIVIDE(element, wide)                                                                      \
    for (size_t i = 0; i < count; i++) {                                                           \
        element value;                                                                             \
        memcpy(&value, (char *)data + i * sizeof(value), sizeof(value));                           \
        value = (element)(value / (wide)nranks);                                                   \
        memcpy((char *)data + i * sizeof(value), &value, sizeof(value));                           \
    }

void host_divide(weft_datatype type, void *data, size_t count, int nranks)
{
    if (type == WEFT_INT8)
        DIVIDE(int8_t, int32_t)
    else if (type == WEFT_UINT8)
        DIVIDE(uint8_t, uint32_t)
    else if (type == WEFT_INT32)
        DIVIDE(int32_t, int32_t)
    else if (type == WEFT_UINT32)
        DIVIDE(uint32_t, uint32_t)
    else if (type == WEFT_INT64)
        DIVIDE(int64_t, int64_t)
    else
        DIVIDE(uint64_t, uint64_t)
}
