/* accel_hip: AMD GPUs, through the HIP runtime. The shared code in accel_gpu does the rest. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "accel_gpu/gpu.h"
#include "accel_gpu/hip/constants.h"

extern const struct weft_kernel_image hip_interpreter[];

static struct {
    const char *(*error_name)(int error);
    int (*take_error)(void);
    int (*get_device)(int *device);
    int (*set_device)(int device);
    int (*properties)(void *properties, int device);
    int (*alloc_with_flags)(void **pointer, size_t bytes, unsigned flags);
    int (*enable_peer)(int device, unsigned flags);
    int (*version)(int *version);
} hip;

static const char *error_name(int error)
{
    return hip.error_name(error);
}

static void forget_error(void)
{
    hip.take_error();
}

static int current_device(int *device)
{
    return hip.get_device(device);
}

/* The layout of hipDeviceProp_t changes between releases, but only its arch begins with gfx. */
static int read_arch(struct gpu_device *device)
{
    enum {
        NAME_BYTES = 256
    }; /* the product's name comes first in all of them */
    _Alignas(16) char properties[8192] = "";

    int error = hip.properties(properties, device->ordinal);
    const char *arch =
        memmem(properties + NAME_BYTES, sizeof(properties) - NAME_BYTES - 1, "gfx", 3);
    snprintf(device->arch, sizeof(device->arch), "%s", arch ? arch : "an unknown architecture");
    return error;
}

static int enter(struct gpu_device *device, int *before)
{
    int error = hip.get_device(before);

    *before = *before == device->ordinal ? -1 : *before;
    return error || *before < 0 ? error : hip.set_device(device->ordinal);
}

static void leave(int before)
{
    if (before >= 0)
        hip.set_device(before);
}

static bool image_serves(const char *built, const char *arch)
{
    return strlen(built) == strcspn(arch, ":") && strncmp(arch, built, strlen(built)) == 0;
}

/* Ordinary memory is coherent with other GPUs only between kernels. */
static int alloc_exchange(void **pointer, size_t bytes)
{
    if (hip.alloc_with_flags(pointer, bytes, HIP_UNCACHED) == 0)
        return 0;
    forget_error();
    return hip.alloc_with_flags(pointer, bytes, HIP_FINE_GRAINED);
}

static int enable_peer(struct gpu_device *peer)
{
    int error = hip.enable_peer(peer->ordinal, 0);

    forget_error();
    return error;
}

static void addresses_of(const void *pointer, void **on_device, void **on_host)
{
    if (gpu_driver.pointer_attribute(on_device, GPU_POINTER_ON_DEVICE, pointer) != 0)
        *on_device = NULL;
    if (on_host && gpu_driver.pointer_attribute(on_host, GPU_POINTER_HOST_ADDRESS, pointer) != 0)
        *on_host = NULL;
}

/* Peer access covers what can be exported, which memory from pools and hipMemMap cannot. */
static bool peers_reach(const void *pointer)
{
    struct gpu_ipc_handle handle;
    void *base;
    size_t bytes;

    return gpu_driver.address_range(&base, &bytes, pointer) == 0 &&
           gpu_driver.ipc_export(&handle, base) == 0;
}

/*
 * RCCL trusts virtual memory from this release, 7.12, on. In earlier ones
 * hipMemRetainAllocationHandle takes no reference, and crashes on plain memory.
 */
#define VIRTUAL_MEMORY_VERSION 71260540

static bool has_virtual_memory(const struct gpu_device *device)
{
    int version = 0;

    (void)device;
    return hip.version(&version) == 0 && version >= VIRTUAL_MEMORY_VERSION;
}

/*
 * The DMA-BUF may be of the whole allocation, and only HSA's call tells the offset in it. HSA's
 * runtime is found through HIP's, which needs it.
 */
static int export_dmabuf(void *library, int *fd, uint64_t *offset, void *start, size_t bytes)
{
    int (*call)(const void *, size_t, int *, uint64_t *) =
        dlsym(library, "hsa_amd_portable_export_dmabuf");
    return call ? call(start, bytes, fd, offset) : -1;
}

const struct gpu_vendor gpu_vendor = {
    .title = "the HIP runtime",
    .libraries = (const char *const[]){ "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                        "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so", NULL },
    .names = (const char *const[]){ GPU_DRIVER_CALLS(GPU_HIP_NAME) NULL },
    .later_names = (const char *const[]){ GPU_LATER_CALLS(GPU_HIP_NAME) NULL },
    .virtual_names = (const char *const[]){ GPU_VIRTUAL_CALLS(GPU_HIP_NAME) NULL },
    .own_names =
        (const char *const[]){ "hipGetErrorName", "hipGetLastError", "hipGetDevice", "hipSetDevice",
                               "hipGetDeviceProperties", "hipExtMallocWithFlags",
                               "hipDeviceEnablePeerAccess", "hipRuntimeGetVersion", NULL },
    .own_calls = &hip,
    .interpreter = hip_interpreter,
    .wants_straight_graphs = true,
    .query_ends_capture = true,
    /* It frees the addresses before it forgets their object, which an open that gets them finds. */
    .close_races_with_open = true,
    .units_attribute = HIP_UNITS,
    .pageable_attribute = HIP_PAGEABLE,
    .ticks_per_second = 100000000,
    .pinned_flags = HIP_PINNED_COHERENT,
    .error_name = error_name,
    .forget_error = forget_error,
    .current_device = current_device,
    .architectures = "gfx90a,gfx942,gfx950",
    .read_arch = read_arch,
    .enter = enter,
    .leave = leave,
    .image_serves = image_serves,
    .alloc_exchange = alloc_exchange,
    .enable_peer = enable_peer,
    .addresses_of = addresses_of,
    .peers_reach = peers_reach,
    .has_virtual_memory = has_virtual_memory,
    .offers_virtual_rdma = has_virtual_memory,
    .export_dmabuf = export_dmabuf,
    .queues_variable = "GPU_MAX_HW_QUEUES",
    .default_queues = 4,
};

WEFT_EXPORT const struct weft_component weft_component_accel_hip = GPU_COMPONENT("hip", "AMD GPUs");
