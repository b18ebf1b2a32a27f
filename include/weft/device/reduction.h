/* The arguments of weft_reduce_operands(). */
#ifndef WEFT_DEVICE_REDUCTION_H
#define WEFT_DEVICE_REDUCTION_H

#include <weft/device/move.h>
#include <weft/device/numbers.h>

#define WEFT_DEVICE_PRE_MUL_SUM WEFT_NUM_OPS /* as WEFT_PRE_MUL_SUM */

/** What holds for all the reductions of a call. Keep it in shared memory. */
struct weft_reducer {
    uint64_t reciprocal;     /* what an average of floats multiplies by, as a partial result */
    const uint64_t *scalars; /* PreMulSum: operand i is scaled by scalars[i * scalar_stride] */
    uint32_t scalar_stride;
    uint32_t nranks;
    uint8_t type, op;
    bool fp8_is_fnuz;
};

/** As struct weft_reduction, with any number of destinations. It has at most 1 GiB. */
struct weft_operands {
    char *const *pointers; /* the sources and then the destinations, in shared memory */
    uint32_t count;
    uint32_t partials; /* a bit per source */
    uint8_t nfrom, nto;
    bool to_partial;
};

/** Whether source @p index is multiplied first, and if so by what. */
WEFT_INLINE bool weft_scale_of(struct weft_arithmetic math, const struct weft_reducer *reducer,
                               struct weft_operands operands, uint32_t index, uint64_t *scale)
{
    bool averages = reducer->op == WEFT_AVG && math.family >= WEFT_FAMILY_HALF;

    if ((!averages && reducer->op != WEFT_DEVICE_PRE_MUL_SUM) || operands.partials >> index & 1)
        return false;
    *scale = averages ? reducer->reciprocal
                      : weft_widen(math, reducer->scalars[index * reducer->scalar_stride]);
    return true;
}

/** A call's scalar of @p size bytes: the one at @p address, or without that @p given. */
WEFT_INLINE uint64_t weft_read_scalar(uint64_t given, const char *address, uint32_t size)
{
    uint64_t scalar = address ? 0 : given;

    for (uint32_t i = 0; address && i < size; i++)
        scalar |= (uint64_t)(uint8_t)address[i] << 8 * i;
    return scalar;
}

#endif
