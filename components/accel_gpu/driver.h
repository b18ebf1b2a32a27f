/*
 * The calls that Weft makes of a GPU. HIP's have the same shape as those of CUDA's driver, so one
 * table serves both, and a vendor supplies their names and the few that differ. Each returns 0 or
 * the vendor's error code.
 */
#ifndef WEFT_GPU_DRIVER_H
#define WEFT_GPU_DRIVER_H

#include <weft/accel.h>

struct gpu_ipc_handle {
    char bytes[64];
};

/* X(member, CUDA's name, HIP's name, parameters) */
#define GPU_DRIVER_CALLS(X)                                                                        \
    X(init, cuInit, hipInit, (unsigned flags))                                                     \
    X(device_count, cuDeviceGetCount, hipGetDeviceCount, (int *count))                             \
    X(device_name, cuDeviceGetName, hipDeviceGetName, (char *name, int size, int device))          \
    X(attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, (int *value, int which, int device)) \
    X(bus_id, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char *text, int size, int device))       \
    X(device_at, cuDeviceGetByPCIBusId, hipDeviceGetByPCIBusId, (int *device, const char *text))   \
    X(can_access, cuDeviceCanAccessPeer, hipDeviceCanAccessPeer, (int *can, int device, int peer)) \
    X(alloc, cuMemAlloc_v2, hipMalloc, (void **pointer, size_t bytes))                             \
    X(free, cuMemFree_v2, hipFree, (void *pointer))                                                \
    X(alloc_pinned, cuMemHostAlloc, hipHostMalloc, (void **pointer, size_t bytes, unsigned flags)) \
    X(free_pinned, cuMemFreeHost, hipHostFree, (void *pointer))                                    \
    X(fill, cuMemsetD8Async, hipMemsetD8Async,                                                     \
      (void *to, unsigned char value, size_t bytes, void *stream))                                 \
    X(upload, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync,                                            \
      (void *to, const void *from, size_t bytes, void *stream))                                    \
    X(download, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync,                                          \
      (void *to, const void *from, size_t bytes, void *stream))                                    \
    X(pin, cuMemHostRegister_v2, hipHostRegister, (void *pointer, size_t bytes, unsigned flags))   \
    X(unpin, cuMemHostUnregister, hipHostUnregister, (void *pointer))                              \
    X(pinned_address, cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer,                       \
      (void **on_device, void *pointer, unsigned flags))                                           \
    X(pointer_attribute, cuPointerGetAttribute, hipPointerGetAttribute,                            \
      (void *value, int which, const void *pointer))                                               \
    X(address_range, cuMemGetAddressRange_v2, hipMemGetAddressRange,                               \
      (void **base, size_t *bytes, const void *pointer))                                           \
    X(ipc_export, cuIpcGetMemHandle, hipIpcGetMemHandle,                                           \
      (struct gpu_ipc_handle * handle, void *base))                                                \
    X(ipc_open, cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle,                                        \
      (void **base, struct gpu_ipc_handle handle, unsigned flags))                                 \
    X(ipc_close, cuIpcCloseMemHandle, hipIpcCloseMemHandle, (void *base))                          \
    X(load_module, cuModuleLoadData, hipModuleLoadData, (void **module, const void *image))        \
    X(find_kernel, cuModuleGetFunction, hipModuleGetFunction,                                      \
      (void **kernel, void *module, const char *name))                                             \
    X(launch, cuLaunchKernel, hipModuleLaunchKernel,                                               \
      (void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,       \
       unsigned tz, unsigned shared, void *stream, void **arguments, void **extra))                \
    X(create_stream, cuStreamCreate, hipStreamCreateWithFlags, (void **stream, unsigned flags))    \
    X(create_stream_with_priority, cuStreamCreateWithPriority, hipStreamCreateWithPriority,        \
      (void **stream, unsigned flags, int priority))                                               \
    X(destroy_stream, cuStreamDestroy_v2, hipStreamDestroy, (void *stream))                        \
    X(synchronize, cuStreamSynchronize, hipStreamSynchronize, (void *stream))                      \
    X(create_event, cuEventCreate, hipEventCreateWithFlags, (void **event, unsigned flags))        \
    X(destroy_event, cuEventDestroy_v2, hipEventDestroy, (void *event))                            \
    X(record, cuEventRecord, hipEventRecord, (void *event, void *stream))                          \
    X(query, cuEventQuery, hipEventQuery, (void *event))                                           \
    X(wait, cuStreamWaitEvent, hipStreamWaitEvent, (void *stream, void *event, unsigned flags))    \
    X(swap_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode,    \
      (int *mode))                                                                                 \
    X(capture_info, cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2,                         \
      (void *stream, int *status, unsigned long long *id, void **graph, void *const **tips,        \
       size_t *count))                                                                             \
    X(add_tips, cuStreamUpdateCaptureDependencies, hipStreamUpdateCaptureDependencies,             \
      (void *stream, void **nodes, size_t count, unsigned flags))                                  \
    X(add_wait_node, cuGraphAddEventWaitNode, hipGraphAddEventWaitNode,                            \
      (void **node, void *graph, void *const *after, size_t count, void *event))                   \
    X(add_record_node, cuGraphAddEventRecordNode, hipGraphAddEventRecordNode,                      \
      (void **node, void *graph, void *const *after, size_t count, void *event))                   \
    X(add_empty_node, cuGraphAddEmptyNode, hipGraphAddEmptyNode,                                   \
      (void **node, void *graph, void *const *after, size_t count))                                \
    X(add_edges, cuGraphAddDependencies, hipGraphAddDependencies,                                  \
      (void *graph, void *const *from, void *const *to, size_t count))                             \
    X(remove_edges, cuGraphRemoveDependencies, hipGraphRemoveDependencies,                         \
      (void *graph, void *const *from, void *const *to, size_t count))

/* Values that the two have in common. */
enum {
    GPU_OUT_OF_MEMORY = 2,
    GPU_INVALID_IMAGE = 200,
    GPU_NO_BINARY = 209,
    GPU_INVALID_SOURCE = 300,
    GPU_NOT_READY = 600,
    GPU_PEER_ACCESS_ALREADY_ENABLED = 704,
    GPU_TOO_MANY_PEERS = 711,  /* CUDA's alone */
    GPU_POINTER_ON_DEVICE = 3, /* its address there */
    GPU_POINTER_HOST_ADDRESS = 4,
    GPU_POINTER_BUFFER_ID = 7,
    GPU_PINNED_PORTABLE_MAPPED = 3,
    GPU_IPC_ENABLE_PEERS = 1,
    GPU_STREAM_NON_BLOCKING = 1,
    GPU_HIGH_PRIORITY = -1,
    GPU_EVENT_NO_TIMING = 2,
    GPU_CAPTURE_MODE_RELAXED = 2,
    GPU_REPLACE_TIPS = 1,
    GPU_OBJECT_NO_DESTRUCTOR_SYNC = 1,
    GPU_OBJECT_MOVE = 1,
};

#define GPU_ARGUMENT_BUFFER ((void *)1)
#define GPU_ARGUMENT_BYTES ((void *)2)

/* HIP has these from 5.3. They are looked up only once a GPU has been found. */
#define GPU_LATER_CALLS(X)                                                                         \
    X(create_object, cuUserObjectCreate, hipUserObjectCreate,                                      \
      (void **object, void *argument, void (*destroy)(void *), unsigned count, unsigned flags))    \
    X(give_object, cuGraphRetainUserObject, hipGraphRetainUserObject,                              \
      (void *graph, void *object, unsigned count, unsigned flags))

/* Virtual memory. The structures are CUDA's, which HIP has had alike since ROCm 6. */
enum {
    GPU_ALLOCATION_PINNED = 1,
    GPU_HANDLE_DESCRIPTOR = 1,
    GPU_LOCATION_DEVICE = 1,
    GPU_ACCESS_READ_WRITE = 3,
    GPU_GRANULARITY_LEAST = 0,
};

struct gpu_location {
    int type, id;
};

struct gpu_virtual_properties {
    int type, handle_types;
    struct gpu_location location;
    void *for_windows;
    uint8_t compression, is_for_rdma;
    uint16_t usage;
    uint8_t reserved[4];
};

struct gpu_access {
    struct gpu_location location;
    int flags;
};

/* A driver that lacks one of these has only plain memory. */
#define GPU_VIRTUAL_CALLS(X)                                                                       \
    X(granularity, cuMemGetAllocationGranularity, hipMemGetAllocationGranularity,                  \
      (size_t * grain, const struct gpu_virtual_properties *properties, int which))                \
    X(reserve_addresses, cuMemAddressReserve, hipMemAddressReserve,                                \
      (void **base, size_t bytes, size_t alignment, void *hint, uint64_t flags))                   \
    X(free_addresses, cuMemAddressFree, hipMemAddressFree, (void *base, size_t bytes))             \
    X(create, cuMemCreate, hipMemCreate,                                                           \
      (uint64_t * handle, size_t bytes, const struct gpu_virtual_properties *properties,           \
       uint64_t flags))                                                                            \
    X(retain, cuMemRetainAllocationHandle, hipMemRetainAllocationHandle,                           \
      (uint64_t * handle, const void *pointer))                                                    \
    X(release, cuMemRelease, hipMemRelease, (uint64_t handle))                                     \
    X(map, cuMemMap, hipMemMap,                                                                    \
      (void *base, size_t bytes, size_t offset, uint64_t handle, uint64_t flags))                  \
    X(unmap, cuMemUnmap, hipMemUnmap, (void *base, size_t bytes))                                  \
    X(set_access, cuMemSetAccess, hipMemSetAccess,                                                 \
      (void *base, size_t bytes, const struct gpu_access *access, size_t count))                   \
    X(export_handle, cuMemExportToShareableHandle, hipMemExportToShareableHandle,                  \
      (int *fd, uint64_t handle, int type, uint64_t flags))                                        \
    X(import_handle, cuMemImportFromShareableHandle, hipMemImportFromShareableHandle,              \
      (uint64_t * handle, intptr_t fd, int type))                                                  \
    X(synchronize_device, cuCtxSynchronize, hipDeviceSynchronize, (void))

#define GPU_DRIVER_MEMBER(member, cuda, hip, parameters) int(*member) parameters; /* NOLINT */
#define GPU_CUDA_NAME(member, cuda, hip, parameters) #cuda,
#define GPU_HIP_NAME(member, cuda, hip, parameters) #hip,

struct gpu_driver {
    GPU_DRIVER_CALLS(GPU_DRIVER_MEMBER)
    GPU_LATER_CALLS(GPU_DRIVER_MEMBER)
    GPU_VIRTUAL_CALLS(GPU_DRIVER_MEMBER)
};

/** A device as this process holds it: its primary context and its kernels. */
struct gpu_device {
    int ordinal;
    void *context;
    struct gpu_module *modules;
    char arch[64], bus_id[32], detail[224];
    int units;
    bool reaches_pageable, orders_net_writes, flushes_relaxed_writes;
};

/** A kernel's launch. Its argument is given by one of the last two, as the driver takes them. */
struct gpu_launch {
    void *kernel;
    unsigned blocks;
    void *stream;
    void **arguments, **extra;
};

struct gpu_vendor {
    const char *title;
    const char *const *libraries;                                     /* to try, ending with NULL */
    const char *const *names, *const *later_names, *const *own_names; /* each ending with NULL */
    const char *const *virtual_names;                                 /* likewise */
    void *own_calls;                                                  /* gets own_names */
    const struct weft_kernel_image *interpreter;
    bool is_coherent;
    bool takes_short_argument;  /* a launch may leave out the end of it */
    bool wants_straight_graphs; /* it runs one with a branch on a slow path */
    bool query_ends_capture;    /* of the stream that the event was last recorded on */
    bool close_races_with_open; /* of IPC handles, on two threads */
    int units_attribute, pageable_attribute;
    uint64_t ticks_per_second;
    unsigned pinned_flags;

    const char *(*error_name)(int error);
    void (*forget_error)(void); /* that was expected, before the application finds it as its own */
    int (*current_device)(int *device);
    const char *architectures;
    bool is_symmetric_by_default;
    int (*read_arch)(struct gpu_device *device);

    /** Make @p device the thread's, until leave() gets what this left in *before. */
    int (*enter)(struct gpu_device *device, int *before);
    void (*leave)(int before);

    /** Whether an image for @p built serves a device of @p arch. */
    bool (*image_serves)(const char *built, const char *arch);
    int (*alloc_exchange)(void **pointer, size_t bytes);
    int (*enable_peer)(struct gpu_device *peer);

    /** Where the device and the host reach @p pointer, if they do. @p on_host may be NULL. */
    void (*addresses_of)(const void *pointer, void **on_device, void **on_host);
    bool (*peers_reach)(const void *pointer);

    /** Whether it can share virtual memory by descriptor, and offer such memory to NICs. */
    bool (*has_virtual_memory)(const struct gpu_device *device);
    bool (*offers_virtual_rdma)(const struct gpu_device *device);

    /** Whether a piece's allocator is known to unmap it only once it is freed. May be NULL. */
    bool (*stays_mapped)(void *library, const struct gpu_device *device, const void *piece,
                         size_t piece_bytes);

    /** *offset is where @p start, the start of a page, lies in the DMA-BUF. */
    int (*export_dmabuf)(void *library, int *fd, uint64_t *offset, void *start, size_t bytes);

    /** Changes when a reset of the thread's device takes its modules away. May be NULL. */
    uint64_t (*context_id)(void *library);

    /** Whether launch_early() may be used for the kernel @p name. Both may be NULL. */
    bool (*starts_early)(void *library, const void *image, const char *name);
    int (*launch_early)(const struct gpu_launch *launch);

    /** If only so many streams of a process run on a GPU at once, the variable that sets that. */
    const char *queues_variable;
    int default_queues;
};

/* Each component defines the first, and the shared code fills the second. */
extern const struct gpu_vendor gpu_vendor;
extern struct gpu_driver gpu_driver;

#endif
