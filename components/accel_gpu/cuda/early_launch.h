/*
 * Programmatic dependent launch: the GPU sets a kernel up while the stream's last one is ending,
 * and the kernel itself waits for that one's stores.
 */
#ifndef WEFT_ACCEL_CUDA_EARLY_LAUNCH_H
#define WEFT_ACCEL_CUDA_EARLY_LAUNCH_H

#include "accel_gpu/driver.h"

bool cuda_starts_early(void *library, const void *image, const char *name);
int cuda_launch_early(const struct gpu_launch *launch);

#endif
