/* The scalar parts of an average. */
#include "accel_host/kernels.h"
#include "common/reciprocal.h"

uint64_t host_reciprocal(weft_datatype type, int nranks)
{
    return average_reciprocal(type, nranks, false);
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
