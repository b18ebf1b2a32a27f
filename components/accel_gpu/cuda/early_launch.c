#include "accel_gpu/cuda/early_launch.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION 6
#define ATTRIBUTE_MEM_SYNC_DOMAIN 10
#define MEM_SYNC_DOMAIN_REMOTE 1
#define LEAST_DRIVER 12030 /* the first that can capture such a launch */

/* CUlaunchAttribute and CUlaunchConfig. */
struct launch_attribute {
    int id;
    _Alignas(8) int value[16];
};

struct launch_config {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    struct launch_attribute *attributes;
    unsigned count;
};

static int (*_Atomic launch_with_config)(const struct launch_config *config, void *kernel,
                                         void **arguments, void **extra);

/* WEFT_EARLY_KERNEL leaves this name in the PTX. Any other kernel would not wait. */
bool cuda_starts_early(void *library, const void *image, const char *name)
{
    int (*driver_version)(int *) = dlsym(library, "cuDriverGetVersion");
    char marker[256];
    int version = 0;

    launch_with_config = dlsym(library, "cuLaunchKernelEx");
    snprintf(marker, sizeof(marker), " %s_starts_early ", name);
    return launch_with_config && driver_version && driver_version(&version) == 0 &&
           version >= LEAST_DRIVER && strstr(image, marker);
}

int cuda_launch_early(const struct gpu_launch *launch)
{
    /* In the remote domain, other kernels' fences do not wait for this one's traffic. */
    struct launch_attribute attributes[] = {
        { ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, { 1 } },
        { ATTRIBUTE_MEM_SYNC_DOMAIN, { MEM_SYNC_DOMAIN_REMOTE } },
    };
    struct launch_config config = { .grid = { launch->blocks, 1, 1 },
                                    .block = { WEFT_BLOCK_THREADS, 1, 1 },
                                    .stream = launch->stream,
                                    .attributes = attributes,
                                    .count = 2 };

    return launch_with_config(&config, launch->kernel, launch->arguments, launch->extra);
}
