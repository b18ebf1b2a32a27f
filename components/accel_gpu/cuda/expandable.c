/*
 * PyTorch's allocator unmaps an expandable segment's memory only where it would otherwise call
 * cudaFree: if no tensor has it, and no living graph's pool. So a graph can rely on it exactly as
 * on plain memory. The allocators that remap under a graph, for an engine's sleep, are others.
 *
 * The driver does not say who mapped a piece. But PyTorch reserves addresses of a size of its own:
 * nine eighths of the GPU's memory, rounded up to whole pieces. Any other size is taken for
 * another's, which costs only the staging.
 */
#include "accel_gpu/cuda/expandable.h"

#include <dlfcn.h>
#include <sys/param.h>

enum {
    POINTER_RESERVED_BYTES = 12
};

typedef int total_memory_call(size_t *bytes, int device);

static bool has_pytorch_allocator(void)
{
    void *allocator = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);

    if (allocator)
        dlclose(allocator);
    return allocator != NULL;
}

bool cuda_is_expandable(void *library, const struct gpu_device *device, const void *piece,
                        size_t piece_bytes)
{
    total_memory_call *total_memory = dlsym(library, "cuDeviceTotalMem_v2");
    size_t total = 0;
    size_t reserved = 0;

    return total_memory && total_memory(&total, device->ordinal) == 0 &&
           gpu_driver.pointer_attribute(&reserved, POINTER_RESERVED_BYTES, piece) == 0 &&
           reserved == roundup(total + total / 8, piece_bytes) && has_pytorch_allocator();
}
