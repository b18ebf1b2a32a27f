/* accel_hip: AMD GPUs, through the HIP runtime. The shared code in common/gpu does the rest. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "accel_hip/constants.h"
#include "common/gpu/gpu.h"

#ifdef HAVE_gfx90a
GPU_EMBED(hip_gfx90a, "gfx90a.hsaco");
#endif
#ifdef HAVE_gfx942
GPU_EMBED(hip_gfx942, "gfx942.hsaco");
#endif
#ifdef HAVE_gfx950
GPU_EMBED(hip_gfx950, "gfx950.hsaco");
#endif

static const struct {
    const char *arch, *image;
} images[] = {
#ifdef HAVE_gfx90a
    { "gfx90a", hip_gfx90a },
#endif
#ifdef HAVE_gfx942
    { "gfx942", hip_gfx942 },
#endif
#ifdef HAVE_gfx950
    { "gfx950", hip_gfx950 },
#endif
    { NULL, NULL },
};

static struct {
    const char *(*error_name)(int error);
    int (*take_error)(void);
    int (*get_device)(int *device);
    int (*set_device)(int device);
    int (*properties)(void *properties, int device);
    int (*alloc_with_flags)(void **pointer, size_t bytes, unsigned flags);
    int (*enable_peer)(int device, unsigned flags);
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

static const void *image_for(const char *arch)
{
    size_t i = 0;

    while (images[i].arch && (strlen(images[i].arch) != strcspn(arch, ":") ||
                              strncmp(arch, images[i].arch, strlen(images[i].arch)) != 0))
        i++;
    return images[i].image;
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

/* Peer access covers what can be exported, which memory from pools and hipMemMap cannot. */
static bool peers_reach(const void *pointer)
{
    struct gpu_ipc_handle handle;
    void *base;
    size_t bytes;

    return gpu_driver.address_range(&base, &bytes, pointer) == 0 &&
           gpu_driver.ipc_export(&handle, base) == 0;
}

static int export_dmabuf(void *library, int *fd, void *start, size_t bytes)
{
    int (*call)(void *, void *, size_t, int, unsigned long long) =
        dlsym(library, "hipMemGetHandleForAddressRange");
    return call ? call(fd, start, bytes, HIP_DMABUF, 0) : -1;
}

const struct gpu_vendor gpu_vendor = {
    .title = "the HIP runtime",
    .libraries = (const char *const[]){ "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                        "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so", NULL },
    .names =
        (const char *const[]){ GPU_DRIVER_CALLS(GPU_HIP_NAME) "hipGetErrorName", "hipGetLastError",
                               "hipGetDevice", "hipSetDevice", "hipGetDeviceProperties",
                               "hipExtMallocWithFlags", "hipDeviceEnablePeerAccess", NULL },
    .own_calls = &hip,
    .units_attribute = HIP_UNITS,
    .pageable_attribute = HIP_PAGEABLE,
    .ticks_per_second = 100000000,
    .pinned_flags = HIP_PINNED_COHERENT,
    .error_name = error_name,
    .forget_error = forget_error,
    .current_device = current_device,
    .read_arch = read_arch,
    .enter = enter,
    .leave = leave,
    .image_for = image_for,
    .alloc_exchange = alloc_exchange,
    .enable_peer = enable_peer,
    .peers_reach = peers_reach,
    .export_dmabuf = export_dmabuf,
};

WEFT_EXPORT const struct weft_component weft_component_accel_hip = GPU_COMPONENT("hip", "AMD GPUs");
