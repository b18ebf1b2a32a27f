#ifndef WEFT_TESTS_ORDERING_OPEN_H
#define WEFT_TESTS_ORDERING_OPEN_H

#include "harness/gpu.h"

/** It has three GPUs. */
static inline void open_ordering_double(void)
{
    if (real_gpu())
        test_skip("it is a test of the kernels' source, on the double");
    setenv("TEST_ORDERING", "1", 1);
    setenv("GPU_DOUBLE_DEVICES", "3", 1);
    gpu_choose("cuda");
    gpu_open_client();
}

#endif
