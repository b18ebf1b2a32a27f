/* Most calls reduce nothing, or add floats. A kernel for those alone has registers to spare. */
#ifndef WEFT_COMMON_FLOAT_SUM_H
#define WEFT_COMMON_FLOAT_SUM_H

#include <weft/accel.h>

/** Whether it is one of WEFT_COMMON_SUMS, in weft/device/fold.h. They include scaled sums. */
static inline bool is_float_sum(uint32_t type, uint32_t op)
{
    return (type == WEFT_FLOAT32 || type == WEFT_BFLOAT16 || type == WEFT_FLOAT16) &&
           (op == WEFT_SUM || op == WEFT_AVG || op == WEFT_PRE_MUL_SUM);
}

#endif
