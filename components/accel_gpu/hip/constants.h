/* HIP's values, which the tests hold against its own header. */
#ifndef WEFT_ACCEL_HIP_CONSTANTS_H
#define WEFT_ACCEL_HIP_CONSTANTS_H

enum {
    HIP_UNITS = 63,
    HIP_PAGEABLE = 65,
    HIP_FINE_GRAINED = 1,
    HIP_UNCACHED = 3, /* from ROCm 5.7 */
    HIP_PINNED_COHERENT = 0x40000000,
};

#endif
