/* accel_cuda: NVIDIA GPUs, through the driver. The shared code in accel_gpu does the rest. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "accel_gpu/cuda/early_launch.h"
#include "accel_gpu/cuda/expandable.h"
#include "accel_gpu/gpu.h"

enum {
    ATTRIBUTE_UNITS = 16,
    ATTRIBUTE_MAJOR = 75,
    ATTRIBUTE_MINOR = 76,
    ATTRIBUTE_PAGEABLE = 88,
    ATTRIBUTE_HOST_PAGE_TABLES = 100,
    ATTRIBUTE_VIRTUAL_MEMORY = 102,
    ATTRIBUTE_DESCRIPTORS = 103,
    ATTRIBUTE_VIRTUAL_RDMA = 110,
    POINTER_IS_IPC_CAPABLE = 10,
    HANDLE_DMABUF = 1,
    NO_CONTEXT = 201,
};

extern const struct weft_kernel_image cuda_interpreter[];

static struct {
    int (*error_name)(int error, const char **name);
    int (*current_device)(int *device);
    int (*retain)(void **context, int device);
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*enable_peer)(void *context, unsigned flags);
    int (*current_context)(void **context);
    int (*pointer_attributes)(unsigned count, int *which, void **values, const void *pointer);
} cuda;

static const char *error_name(int error)
{
    const char *name = NULL;
    return cuda.error_name(error, &name) == 0 && name ? name : "an unknown error";
}

static int current_device(int *device)
{
    void *context = NULL;

    return cuda.current_context(&context) == 0 && context ? cuda.current_device(device)
                                                          : NO_CONTEXT;
}

static int read_arch(struct gpu_device *device)
{
    int major = 0;
    int minor = 0;
    int is_on_c2c = 0;

    int error = gpu_driver.attribute(&major, ATTRIBUTE_MAJOR, device->ordinal);
    error = error ? error : gpu_driver.attribute(&minor, ATTRIBUTE_MINOR, device->ordinal);
    error = error ? error
                  : gpu_driver.attribute(&is_on_c2c, ATTRIBUTE_HOST_PAGE_TABLES, device->ordinal);
    /* Beside a Grace CPU, the flag comes by another way than the data and can overtake it. */
    device->orders_net_writes = major >= 9 && !is_on_c2c;
    device->flushes_relaxed_writes = true; /* as NCCL assumes of all of NVIDIA's GPUs */
    snprintf(device->arch, sizeof(device->arch), "sm_%d%d", major, minor);
    return error;
}

/* Two threads may both retain it, which is harmless, as it is never released. */
static int context_of(struct gpu_device *device, void **context)
{
    *context = __atomic_load_n(&device->context, __ATOMIC_ACQUIRE);
    int error = *context ? 0 : cuda.retain(context, device->ordinal);
    if (!error)
        __atomic_store_n(&device->context, *context, __ATOMIC_RELEASE);
    return error;
}

static int enter(struct gpu_device *device, int *before)
{
    void *context;

    *before = 0;
    int error = context_of(device, &context);
    return error ? error : cuda.push(context);
}

static void leave(int before)
{
    void *context;

    (void)before;
    cuda.pop(&context);
}

static void forget_error(void)
{
}

static bool image_serves(const char *built, const char *arch)
{
    long own = strtol(arch + strlen("sm_"), NULL, 10);

    if (strncmp(built, "sass_", strlen("sass_")) == 0)
        return own / 10 == strtol(built + strlen("sass_"), NULL, 10) / 10;
    return strncmp(built, "sm_", strlen("sm_")) == 0 &&
           own >= strtol(built + strlen("sm_"), NULL, 10);
}

static int alloc_exchange(void **pointer, size_t bytes)
{
    return gpu_driver.alloc(pointer, bytes);
}

static int enable_peer(struct gpu_device *peer)
{
    void *context;

    int error = context_of(peer, &context);
    return error ? error : cuda.enable_peer(context, 0);
}

/* The query for one attribute fails if it is missing, which compute-sanitizer reports. */
static void addresses_of(const void *pointer, void **on_device, void **on_host)
{
    int which[] = { GPU_POINTER_ON_DEVICE, GPU_POINTER_HOST_ADDRESS };

    cuda.pointer_attributes(on_host ? 2 : 1, which, (void *[]){ on_device, on_host }, pointer);
}

/* Peer access does not cover memory from pools or from cuMemMap. */
static bool peers_reach(const void *pointer)
{
    int capable = 0;
    return gpu_driver.pointer_attribute(&capable, POINTER_IS_IPC_CAPABLE, pointer) == 0 && capable;
}

static bool has_attribute(const struct gpu_device *device, int which)
{
    int has = 0;

    return gpu_driver.attribute(&has, which, device->ordinal) == 0 && has;
}

static bool has_virtual_memory(const struct gpu_device *device)
{
    return has_attribute(device, ATTRIBUTE_VIRTUAL_MEMORY) &&
           has_attribute(device, ATTRIBUTE_DESCRIPTORS);
}

static bool offers_virtual_rdma(const struct gpu_device *device)
{
    return has_attribute(device, ATTRIBUTE_VIRTUAL_RDMA);
}

static int export_dmabuf(void *library, int *fd, uint64_t *offset, void *start, size_t bytes)
{
    int (*call)(void *, void *, size_t, int, unsigned long long) =
        dlsym(library, "cuMemGetHandleForAddressRange");

    *offset = 0;
    return call ? call(fd, start, bytes, HANDLE_DMABUF, 0) : -1;
}

/* The call came with CUDA 12. A NULL context is the thread's. */
static uint64_t context_id(void *library)
{
    int (*call)(void *, unsigned long long *) = dlsym(library, "cuCtxGetId");
    unsigned long long id = 0;

    return call && call(NULL, &id) == 0 ? id : 0;
}

const struct gpu_vendor gpu_vendor = {
    .title = "the CUDA driver",
    .libraries = (const char *const[]){ "libcuda.so.1", NULL },
    .names = (const char *const[]){ GPU_DRIVER_CALLS(GPU_CUDA_NAME) NULL },
    .later_names = (const char *const[]){ GPU_LATER_CALLS(GPU_CUDA_NAME) NULL },
    .virtual_names = (const char *const[]){ GPU_VIRTUAL_CALLS(GPU_CUDA_NAME) NULL },
    .own_names =
        (const char *const[]){ "cuGetErrorName", "cuCtxGetDevice", "cuDevicePrimaryCtxRetain",
                               "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuCtxEnablePeerAccess",
                               "cuCtxGetCurrent", "cuPointerGetAttributes", NULL },
    .own_calls = &cuda,
    .interpreter = cuda_interpreter,
    .is_coherent = true,
    .takes_short_argument = true,
    .units_attribute = ATTRIBUTE_UNITS,
    .pageable_attribute = ATTRIBUTE_PAGEABLE,
    .ticks_per_second = 1000000000,
    .error_name = error_name,
    .forget_error = forget_error,
    .current_device = current_device,
    .architectures = "sm_80,sm_90",
    .is_symmetric_by_default = true, /* NCCL has its virtual memory on, and RCCL has it off */
    .read_arch = read_arch,
    .enter = enter,
    .leave = leave,
    .image_serves = image_serves,
    .alloc_exchange = alloc_exchange,
    .enable_peer = enable_peer,
    .addresses_of = addresses_of,
    .peers_reach = peers_reach,
    .has_virtual_memory = has_virtual_memory,
    .offers_virtual_rdma = offers_virtual_rdma,
    .stays_mapped = cuda_is_expandable,
    .export_dmabuf = export_dmabuf,
    .context_id = context_id,
    .starts_early = cuda_starts_early,
    .launch_early = cuda_launch_early,
};

WEFT_EXPORT const struct weft_component weft_component_accel_cuda =
    GPU_COMPONENT("cuda", "NVIDIA GPUs from sm_80");
