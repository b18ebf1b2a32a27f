#include "gpu/client.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* X(member, CUDA's name, HIP's name, parameters) */
#define CALLS(X)                                                                                   \
    X(init, cuInit, hipInit, (unsigned))                                                           \
    X(count, cuDeviceGetCount, hipGetDeviceCount, (int *))                                         \
    X(alloc, cuMemAlloc_v2, hipMalloc, (void **, size_t))                                          \
    X(alloc_managed, cuMemAllocManaged, hipMallocManaged, (void **, size_t, unsigned))             \
    X(alloc_pinned, cuMemHostAlloc, hipHostMalloc, (void **, size_t, unsigned))                    \
    X(free, cuMemFree_v2, hipFree, (void *))                                                       \
    X(free_pinned, cuMemFreeHost, hipHostFree, (void *))                                           \
    X(create_stream, cuStreamCreate, hipStreamCreateWithFlags, (void **, unsigned))                \
    X(destroy_stream, cuStreamDestroy_v2, hipStreamDestroy, (void *))                              \
    X(synchronize, cuStreamSynchronize, hipStreamSynchronize, (void *))                            \
    X(create_event, cuEventCreate, hipEventCreateWithFlags, (void **, unsigned))                   \
    X(destroy_event, cuEventDestroy_v2, hipEventDestroy, (void *))                                 \
    X(record, cuEventRecord, hipEventRecord, (void *, void *))                                     \
    X(wait, cuStreamWaitEvent, hipStreamWaitEvent, (void *, void *, unsigned))                     \
    X(begin_capture, cuStreamBeginCapture_v2, hipStreamBeginCapture, (void *, int))                \
    X(end_capture, cuStreamEndCapture, hipStreamEndCapture, (void *, void **))                     \
    X(instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,                      \
      (void **, void *, unsigned long long))                                                       \
    X(destroy_graph, cuGraphDestroy, hipGraphDestroy, (void *))                                    \
    X(replay, cuGraphLaunch, hipGraphLaunch, (void *, void *))                                     \
    X(destroy_instance, cuGraphExecDestroy, hipGraphExecDestroy, (void *))                         \
    X(swap_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int *))   \
    X(load_module, cuModuleLoadData, hipModuleLoadData, (void **, const void *))                   \
    X(find_kernel, cuModuleGetFunction, hipModuleGetFunction, (void **, void *, const char *))     \
    X(launch, cuLaunchKernel, hipModuleLaunchKernel,                                               \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))                                                                          \
    X(copy, cuMemcpyAsync, hipMemcpyAsync, ())                                                     \
    X(bind, cuCtxSetCurrent, hipSetDevice, ())                                                     \
    X(retain, cuDevicePrimaryCtxRetain, hipDevicePrimaryCtxRetain, (void **, int))

#pragma GCC diagnostic ignored "-Wstrict-prototypes" /* copy and bind differ between the makes */
#define MEMBER(member, cuda, hip, parameters) int(*member) parameters; /* NOLINT */
#define NAMES(member, cuda, hip, parameters) { #cuda, #hip },

enum {
    NON_BLOCKING = 1,
    NO_TIMING = 2,
    ATTACH_GLOBAL = 1,
    PORTABLE_MAPPED = 3,
    CAPTURE_THREAD_LOCAL = 1,
    CAPTURE_RELAXED = 2,
    HIP_COPY_ANY_WAY = 4,
};

static struct {
    CALLS(MEMBER)
} calls;
static bool is_hip;

static bool check(int error, const char *doing)
{
    if (error)
        fprintf(stderr, "weft: cannot %s: %s gives error %d\n", doing, is_hip ? "HIP" : "CUDA",
                error);
    return !error;
}

bool client_open(const char *accel, int *device_count)
{
    static const char *const names[][2] = { CALLS(NAMES) };
    static const char *const libraries[][4] = {
        { "libcuda.so.1" },
        { "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
          "/opt/rocm/lib/libamdhip64.so" },
    };

    is_hip = strcmp(accel, "hip") == 0;
    const char *chosen = getenv(is_hip ? "WEFT_ACCEL_HIP_LIBRARY" : "WEFT_ACCEL_CUDA_LIBRARY");
    void *library = chosen ? dlopen(chosen, RTLD_NOW) : NULL;
    for (size_t i = 0; i < 4 && !chosen && !library && libraries[is_hip][i]; i++)
        library = dlopen(libraries[is_hip][i], RTLD_NOW);
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        void *call = library ? dlsym(library, names[i][is_hip]) : NULL;
        if (!call) {
            fprintf(stderr, "weft: %s\n", dlerror());
            return false;
        }
        memcpy((void **)&calls + i, &call, sizeof(call));
    }
    return check(calls.init(0), "find a GPU") && check(calls.count(device_count), "count the GPUs");
}

bool client_bind(int device)
{
    void *context;

    if (is_hip)
        return check(calls.bind(device), "use the GPU");
    return check(calls.retain(&context, device), "open the GPU") &&
           check(calls.bind(context), "use the GPU");
}

bool client_alloc(enum client_memory memory, size_t bytes, void **pointer)
{
    return check(memory == CLIENT_PINNED    ? calls.alloc_pinned(pointer, bytes, PORTABLE_MAPPED)
                 : memory == CLIENT_MANAGED ? calls.alloc_managed(pointer, bytes, ATTACH_GLOBAL)
                                            : calls.alloc(pointer, bytes),
                 "allocate a buffer");
}

bool client_free(enum client_memory memory, void *pointer)
{
    return !pointer || check((memory == CLIENT_PINNED ? calls.free_pinned : calls.free)(pointer),
                             "free a buffer");
}

bool client_copy(void *to, const void *from, size_t bytes, void *stream)
{
    return !bytes || check(is_hip ? calls.copy(to, from, bytes, HIP_COPY_ANY_WAY, stream)
                                  : calls.copy(to, from, bytes, stream),
                           "copy");
}

bool client_stream(void **stream)
{
    return check(calls.create_stream(stream, NON_BLOCKING), "make a stream");
}

bool client_destroy_stream(void *stream)
{
    return check(calls.destroy_stream(stream), "destroy a stream");
}

bool client_synchronize(void *stream)
{
    return check(calls.synchronize(stream), "finish a stream's work");
}

bool client_order(void *first, void *second)
{
    void *event;

    return check(calls.create_event(&event, NO_TIMING), "make an event") &&
           check(calls.record(event, first), "record an event") &&
           check(calls.wait(second, event, 0), "wait for an event") &&
           check(calls.destroy_event(event), "destroy an event");
}

bool client_load_kernel(const void *image, const char *name, void **kernel)
{
    void *module;

    return check(calls.load_module(&module, image), "load a kernel") &&
           check(calls.find_kernel(kernel, module, name), "find a kernel");
}

bool client_launch(void *kernel, unsigned blocks, unsigned threads, void *argument, void *stream)
{
    return check(calls.launch(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &argument, NULL),
                 "launch a kernel");
}

bool client_begin_capture(void *stream)
{
    return check(calls.begin_capture(stream, CAPTURE_THREAD_LOCAL), "begin a capture");
}

bool client_end_capture(void *stream, void **graph)
{
    int mode = CAPTURE_RELAXED; /* this thread may still be capturing for other ranks */
    void *captured;

    if (!check(calls.end_capture(stream, &captured), "end a capture"))
        return false;
    calls.swap_mode(&mode);
    bool made = check(calls.instantiate(graph, captured, 0), "instantiate a graph") &&
                check(calls.destroy_graph(captured), "destroy a graph");
    calls.swap_mode(&mode);
    return made;
}

bool client_replay(void *graph, void *stream)
{
    return check(calls.replay(graph, stream), "launch a graph");
}

bool client_destroy_graph(void *graph)
{
    return check(calls.destroy_instance(graph), "destroy a graph");
}
