/* Tells PyTorch's expandable segments from other virtual memory. */
#ifndef WEFT_ACCEL_CUDA_EXPANDABLE_H
#define WEFT_ACCEL_CUDA_EXPANDABLE_H

#include "accel_gpu/driver.h"

bool cuda_is_expandable(void *library, const struct gpu_device *device, const void *piece,
                        size_t piece_bytes);

#endif
