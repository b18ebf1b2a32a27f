#include "harness/gpu.h"

#include <dlfcn.h>
#include <unistd.h>

static const char *double_path(void)
{
    const char *name = getenv("TEST_ORDERING") ? "libgpu_ordering.so" : "libgpu.so";

    return test_format("%s/tests/doubles/%s", test_build_dir(), name);
}

const char *real_gpu(void)
{
    const char *make = getenv("TEST_GPU");
    return make && *make ? make : NULL;
}

const char *gpu_choose(const char *make)
{
    make = real_gpu() ? real_gpu() : make;
    bool is_hip = strcmp(make, "hip") == 0;

    if (access(test_format("%s/lib/weft/accel_%s.so", test_build_dir(), make), F_OK) != 0)
        test_skip("accel_%s is not built", make);
    if (!real_gpu())
        setenv(is_hip ? "WEFT_ACCEL_HIP_LIBRARY" : "WEFT_ACCEL_CUDA_LIBRARY", double_path(), 0);
    /* No driver shows the links between the double's devices. */
    if (!real_gpu())
        setenv("NCCL_P2P_LEVEL", "SYS", 0);
    setenv("WEFT_ACCEL", make, 1);
    setenv(is_hip ? "WEFT_ACCEL_HIP_KERNEL_TIMEOUT" : "WEFT_ACCEL_CUDA_KERNEL_TIMEOUT", "20", 1);
    /* Streams that share a hardware queue take turns, and ranks of one GPU must not. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("GPU_MAX_HW_QUEUES", "32", 0);
    number_fp8_is_fnuz = is_hip && !real_gpu();
    return make;
}

int gpu_open_client(void)
{
    int count = 0;

    REQUIRE(client_open(getenv("WEFT_ACCEL"), &count) && count > 0);
    return count;
}

struct gpu_double *gpu_double_state(void)
{
    return real_gpu() ? NULL : dlsym(dlopen(double_path(), RTLD_NOW), "gpu_double");
}
