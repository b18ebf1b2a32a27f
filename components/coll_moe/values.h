/* Single values of a row, as fp32. It is compiled for the CPU and for GPUs. */
#ifndef WEFT_MOE_VALUES_H
#define WEFT_MOE_VALUES_H

#include <weft/device/numbers.h>

#include "coll_moe/wire.h"

MOE_INLINE float moe_widen(uint32_t type, uint32_t bits)
{
    if (type == WEFT_FLOAT32)
        return weft_as_float(bits);
    return weft_as_float(type == WEFT_BFLOAT16 ? bits << 16 : weft_from_half(bits));
}

MOE_INLINE float moe_load_value(uint32_t type, const char *row, size_t index)
{
    if (type == WEFT_FLOAT32)
        return ((const float *)row)[index];
    return moe_widen(type, ((const uint16_t *)row)[index]);
}

MOE_INLINE void moe_store_value(uint32_t type, char *row, size_t index, float value)
{
    if (type == WEFT_FLOAT32)
        ((float *)row)[index] = value;
    else
        ((uint16_t *)row)[index] =
            (uint16_t)weft_round_two(type == WEFT_BFLOAT16, weft_float_bits(value), 0);
}

/** The bits of the larger magnitude. A NaN is the largest, and so spoils its scale. */
MOE_INLINE uint32_t moe_larger(uint32_t largest, float value)
{
    uint32_t magnitude = weft_float_bits(value) & WEFT_F32_NAN;

    return magnitude > largest ? magnitude : largest;
}

#endif
