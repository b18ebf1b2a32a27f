#ifndef WEFT_TESTS_ORDERING_OPEN_H
#define WEFT_TESTS_ORDERING_OPEN_H

#include <unistd.h>

#include "harness/gpu.h"

static inline void require_ordering_double(void)
{
    if (real_gpu())
        test_skip("it is a test of the kernels' source, on the double");
    if (access(test_format("%s/tests/doubles/libgpu_ordering.so", test_build_dir()), F_OK) != 0)
        test_skip("that double needs GCC 11 or clang, and a build with no sanitizer");
}

/** It has three GPUs. */
static inline void open_ordering_double(void)
{
    require_ordering_double();
    setenv("TEST_ORDERING", "1", 1);
    setenv("GPU_DOUBLE_DEVICES", "3", 1);
    gpu_choose("cuda");
    gpu_open_client();
}

#endif
