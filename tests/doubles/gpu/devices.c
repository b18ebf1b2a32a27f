#pragma GCC diagnostic ignored "-Wunused-parameter" /* the signatures are not ours to choose */
#include <ctype.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accel_gpu/driver.h"
#include "doubles/gpu/allocations.h"
#include "doubles/gpu/double.h"

#define UNITS 16
#define NO_CONTEXT 201

DOUBLE_EXPORT struct gpu_double gpu_double;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *allocations; /* a search tree, by address */
static uint64_t last_id;
static _Atomic uintptr_t resets;
static _Thread_local int contexts[8], depth; /* device + 1 */
static _Thread_local int last_error;

bool double_fails(void)
{
    return gpu_double.fail_after > 0 && --gpu_double.fail_after == 0;
}

bool double_is_hip(void)
{
    return getenv("WEFT_ACCEL_HIP_LIBRARY");
}

int double_device(void)
{
    return contexts[depth] ? contexts[depth] - 1 : 0;
}

CALL(cuInit, hipInit, (unsigned flags))
{
    return 0;
}

ONLY(cuDriverGetVersion, (int *version))
{
    const char *given = getenv("GPU_DOUBLE_DRIVER");
    *version = given ? (int)strtol(given, NULL, 10) : 13000;
    return 0;
}

ONLY(hipRuntimeGetVersion, (int *version))
{
    const char *given = getenv("GPU_DOUBLE_DRIVER");
    *version = given ? (int)strtol(given, NULL, 10) : 71300000;
    return 0;
}

CALL(cuDeviceGetCount, hipGetDeviceCount, (int *count))
{
    const char *given = getenv("GPU_DOUBLE_DEVICES");
    *count = given ? (int)strtol(given, NULL, 10) : 1;
    return 0;
}

CALL(cuDeviceGetName, hipDeviceGetName, (char *name, int size, int device))
{
    return snprintf(name, size, "a double") < 0;
}

CALL(cuDeviceTotalMem_v2, hipDeviceTotalMem, (size_t * bytes, int device))
{
    *bytes = (size_t)1001 << 20;
    return 0;
}

CALL(cuDeviceGetAttribute, hipDeviceGetAttribute, (int *value, int which, int device))
{
    const char *major = getenv("GPU_DOUBLE_MAJOR");
    const char *units = getenv("GPU_DOUBLE_UNITS");

    *value = which == 16 || which == 63 ? UNITS : which != 75 ? 0 : major ? *major - '0' : 9;
    if (units && (which == 16 || which == 63))
        *value = (int)strtol(units, NULL, 10);
    if (which == 102 || which == 103) /* virtual memory, and its descriptors */
        *value = !double_is_hip();
    return 0;
}

ONLY(hipGetDeviceProperties, (char *properties, int device))
{
    return sprintf(properties + 400, "gfx942:sramecc+:xnack-") < 0;
}

CALL(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char *text, int size, int device))
{
    return snprintf(text, size, "0000:E%d:00.0", device) < 0;
}

CALL(cuDeviceGetByPCIBusId, hipDeviceGetByPCIBusId, (int *device, const char *text))
{
    *device = text[6] - '0';
    if (tolower(text[5]) != 'e') /* one that this process does not see */
        return last_error = DOUBLE_INVALID;
    return 0;
}

CALL(cuDeviceCanAccessPeer, hipDeviceCanAccessPeer, (int *can, int device, int peer))
{
    const char *apart = getenv("GPU_DOUBLE_APART");
    *can = !apart || (*apart - '0' != device && *apart - '0' != peer);
    return 0;
}

CALL(cuCtxEnablePeerAccess, hipDeviceEnablePeerAccess, (void))
{
    const char *full = getenv("GPU_DOUBLE_OUT_OF_PEERS");

    if (full && *full - '0' == double_device())
        return 711; /* CUDA_ERROR_TOO_MANY_PEERS */
    return double_fails() ? DOUBLE_INVALID : 0;
}

ONLY(cuGetErrorName, (int error, const char **name))
{
    *name = error == DOUBLE_OUT_OF_MEMORY ? "OUT_OF_MEMORY" : "INVALID_VALUE";
    return 0;
}

DOUBLE_EXPORT const char *hipGetErrorName(int error);
const char *hipGetErrorName(int error)
{
    return "anError";
}

/* From HIP 7 on, calls that succeed leave it as it is. */
ONLY(hipGetLastError, (void))
{
    int error = last_error;

    last_error = 0;
    return error;
}

CALL(cuDevicePrimaryCtxRetain, hipDevicePrimaryCtxRetain, (intptr_t * context, int device))
{
    *context = device + 1;
    return 0;
}

ONLY(cuCtxPushCurrent_v2, (intptr_t context))
{
    contexts[++depth] = (int)context;
    return 0;
}

ONLY(cuCtxPopCurrent_v2, (intptr_t * context))
{
    *context = contexts[depth--];
    return 0;
}

ONLY(cuCtxSetCurrent, (intptr_t context))
{
    contexts[depth] = (int)context;
    return 0;
}

ONLY(cuCtxGetCurrent, (intptr_t * context))
{
    *context = contexts[depth];
    return 0;
}

ONLY(cuCtxGetDevice, (int *device))
{
    gpu_double.refused_queries += !contexts[depth];
    *device = contexts[depth] - 1;
    return contexts[depth] ? 0 : NO_CONTEXT;
}

ONLY(hipSetDevice, (int device))
{
    return cuCtxSetCurrent(device + 1);
}

ONLY(hipGetDevice, (int *device))
{
    *device = double_device();
    return 0;
}

/* It ends all modules. The context keeps its address, and gets a new id. */
ONLY(cuDevicePrimaryCtxReset_v2, (int device))
{
    double_synchronize();
    resets++;
    return 0;
}

ONLY(cuCtxGetId, (intptr_t context, unsigned long long *id))
{
    *id = 1 + resets * MOST_DOUBLE_GPUS + double_device();
    return contexts[depth] ? 0 : NO_CONTEXT;
}

CALL(cuModuleLoadData, hipModuleLoadData, (uintptr_t * module, const void *image))
{
    bool is_machine_code = memcmp(image, "\177ELF", 4) == 0;

    if (is_machine_code && getenv("GPU_DOUBLE_REFUSES_CUBINS"))
        return 200; /* CUDA_ERROR_INVALID_IMAGE, as from a driver that is older than ptxas */
    gpu_double.compiled_modules += !is_machine_code;
    *module = resets + 1;
    return double_fails() ? DOUBLE_INVALID : 0;
}

CALL(cuModuleGetFunction, hipModuleGetFunction, (void **kernel, uintptr_t module, const char *name))
{
    const char *more = getenv("GPU_DOUBLE_KERNELS");
    Dl_info self;

    if (double_fails() || module != resets + 1 || !dladdr(&gpu_double, &self))
        return DOUBLE_INVALID;
    *kernel = dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
    if (!*kernel && more)
        *kernel = dlsym(dlopen(more, RTLD_NOW), name);
    return *kernel ? 0 : DOUBLE_INVALID;
}

/* Ranges that overlap count as equal. */
static int compare_addresses(const void *first, const void *second)
{
    const struct allocation *a = first, *b = second;

    return ((uintptr_t)a->base >= (uintptr_t)b->base + b->bytes) -
           ((uintptr_t)b->base >= (uintptr_t)a->base + a->bytes);
}

void double_add_allocation(struct allocation allocation)
{
    struct allocation *made = malloc(sizeof(*made));

    if (!made)
        abort();
    pthread_mutex_lock(&lock);
    *made = allocation;
    made->id = ++last_id;
    if (!tsearch(made, &allocations, compare_addresses))
        abort();
    pthread_mutex_unlock(&lock);
    gpu_double.allocations++;
}

/* Takes @p fd. New memory is not zero, as on a real device. */
static int map(void **pointer, size_t bytes, int fd, bool on_host)
{
    void *base = double_fails() ? MAP_FAILED
                                : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                       MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    if (base == MAP_FAILED) {
        close(fd);
        return DOUBLE_OUT_OF_MEMORY;
    }
    double_add_allocation(
        (struct allocation){ .base = base, .bytes = bytes, .fd = fd, .on_host = on_host });
    *pointer = base;
    return 0;
}

CALL(cuMemAlloc_v2, hipMalloc, (void **pointer, size_t bytes))
{
    int fd = bytes < (size_t)1 << 36 ? memfd_create("gpu", MFD_CLOEXEC) : -1;
    int error = fd < 0 || ftruncate(fd, (off_t)bytes) != 0 ? DOUBLE_OUT_OF_MEMORY
                                                           : map(pointer, bytes, fd, false);

    if (!error)
        memset(*pointer, 0xd7, bytes < 65536 ? bytes : 65536);
    return error;
}

ONLY(hipExtMallocWithFlags, (void **pointer, size_t bytes, unsigned flags))
{
    return cuMemAlloc_v2(pointer, bytes);
}

CALL(cuMemHostAlloc, hipHostMalloc, (void **pointer, size_t bytes, unsigned flags))
{
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && CPU_COUNT(&cpus) > 1)
        gpu_double.pinned_anywhere++;
    return map(pointer, bytes, -1, true);
}

CALL(cuMemAllocManaged, hipMallocManaged, (void **pointer, size_t bytes, unsigned flags))
{
    return map(pointer, bytes, -1, true);
}

/* The GPU has it at the same address, and nothing needs to know. */
CALL(cuMemHostRegister_v2, hipHostRegister, (void *pointer, size_t bytes, unsigned flags))
{
    if (double_fails())
        return DOUBLE_OUT_OF_MEMORY;
    gpu_double.allocations++;
    return 0;
}

CALL(cuMemHostUnregister, hipHostUnregister, (void *pointer))
{
    double_synchronize();
    gpu_double.allocations--;
    return 0;
}

CALL(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer, (void **on_device, void *pointer))
{
    *on_device = pointer;
    return 0;
}

bool double_find(const void *pointer, bool take, struct allocation *found)
{
    pthread_mutex_lock(&lock);
    struct allocation **at = tfind(&(struct allocation){ .base = (char *)pointer, .bytes = 1 },
                                   &allocations, compare_addresses);
    struct allocation *allocation = at ? *at : NULL;
    if (allocation)
        *found = *allocation;
    if (allocation && take) {
        tdelete(allocation, &allocations, compare_addresses);
        free(allocation);
    }
    pthread_mutex_unlock(&lock);
    return found->base != NULL;
}

CALL(cuMemFree_v2, hipFree, (void *pointer))
{
    struct allocation found = { 0 };

    double_synchronize();
    if (!double_find(pointer, false, &found) || found.physical ||
        !double_find(pointer, true, &found))
        return DOUBLE_INVALID;
    gpu_double.allocations--;
    close(found.fd);
    return munmap(found.base, found.bytes);
}

CALL(cuMemFreeHost, hipHostFree, (void *pointer))
{
    return cuMemFree_v2(pointer);
}

static bool read_attribute(void *value, int which, const void *pointer)
{
    struct allocation found = { 0 };

    if (!double_find(pointer, false, &found) ||
        (which == GPU_POINTER_HOST_ADDRESS && !found.on_host))
        return false;
    if (which == GPU_POINTER_ON_DEVICE || which == GPU_POINTER_HOST_ADDRESS)
        *(const void **)value = pointer;
    else if (which == GPU_POINTER_BUFFER_ID)
        memcpy(value, &found.id, double_is_hip() ? 4 : 8);
    else if (which == 12) /* the range's size */
        *(size_t *)value = found.physical ? found.reserved_bytes : found.bytes;
    else
        *(int *)value = !found.on_host && !found.physical;
    return true;
}

CALL(cuPointerGetAttribute, hipPointerGetAttribute, (void *value, int which, const void *pointer))
{
    if (read_attribute(value, which, pointer))
        return 0;
    gpu_double.refused_queries++;
    return DOUBLE_INVALID;
}

/* An address that there is none of is NULL here, and no error. */
ONLY(cuPointerGetAttributes, (unsigned count, const int *which, void **values, const void *pointer))
{
    for (unsigned i = 0; i < count; i++)
        if (!read_attribute(values[i], which[i], pointer) &&
            (which[i] == GPU_POINTER_ON_DEVICE || which[i] == GPU_POINTER_HOST_ADDRESS))
            *(void **)values[i] = NULL;
    return 0;
}

CALL(cuMemGetAddressRange_v2, hipMemGetAddressRange,
     (void **base, size_t *bytes, const void *pointer))
{
    struct allocation found = { 0 };

    if (!double_find(pointer, false, &found))
        return DOUBLE_INVALID;
    *base = found.base;
    *bytes = found.bytes;
    return 0;
}

CALL(cuMemGetHandleForAddressRange, hipMemGetHandleForAddressRange, (int *fd, void *start))
{
    struct allocation found = { 0 };

    *fd = double_find(start, false, &found) ? fcntl(found.fd, F_DUPFD_CLOEXEC, 0) : -1;
    return *fd < 0;
}

/* The DMA-BUF is of the whole allocation. */
ONLY(hsa_amd_portable_export_dmabuf, (const char *start, size_t bytes, int *fd, uint64_t *offset))
{
    struct allocation found = { 0 };

    *fd = double_find(start, false, &found) ? fcntl(found.fd, F_DUPFD_CLOEXEC, 0) : -1;
    *offset = (uint64_t)(start - found.base);
    return *fd < 0;
}

CALL(cuIpcGetMemHandle, hipIpcGetMemHandle, (struct gpu_ipc_handle * handle, void *base))
{
    struct allocation found = { 0 };

    gpu_double.ipc_exports++;
    if (!double_find(base, false, &found) || found.on_host || found.physical)
        return DOUBLE_INVALID;
    return snprintf(handle->bytes, sizeof(handle->bytes), "/proc/%d/fd/%d", getpid(), found.fd) < 0;
}

CALL(cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle,
     (void **base, struct gpu_ipc_handle handle, unsigned flags))
{
    bool is_own = strtol(handle.bytes + strlen("/proc/"), NULL, 10) == getpid();
    int fd =
        is_own || getenv("GPU_DOUBLE_REFUSES_IPC") ? -1 : open(handle.bytes, O_RDWR | O_CLOEXEC);

    /* HIP 6.3's IpcDetach leaves a freed object under the addresses, for IpcAttach to find. */
    if (double_is_hip() && gpu_double.closes)
        abort();
    return fd < 0 ? DOUBLE_INVALID : map(base, (size_t)lseek(fd, 0, SEEK_END), fd, false);
}

CALL(cuIpcCloseMemHandle, hipIpcCloseMemHandle, (void *base))
{
    int error = cuMemFree_v2(base);

    gpu_double.closes++;
    if (getenv("GPU_DOUBLE_SLOW_CLOSE"))
        usleep(300000);
    gpu_double.closes--;
    return error;
}
