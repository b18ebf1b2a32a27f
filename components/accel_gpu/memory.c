/* Allocates, examines and shares a GPU's memory. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "accel_gpu/near_gpu.h"
#include "accel_gpu/seconds.h"
#include "accel_gpu/virtual.h"

/* Smaller allocations are packed into one, all of which a handle would expose. */
#define SHARING_GRAIN ((size_t)2 << 20)

/* A close that takes longer is waiting for a kernel, which may be waiting for the next open. */
#define CLOSE_SECONDS 1.0

/* Memory that several ranks of this process use: the last of them frees or closes it. */
struct holding {
    struct holding *next;
    void *base;
    size_t bytes; /* if reserved */
    int users;
    bool is_import;
    struct gpu_ipc_handle handle;
    uint64_t id; /* of the allocation, whose handle a later one may have again */
    int ordinal;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct holding *holdings;
static int closes; /* of handles, that are under way */
static double last_close_began;

static int alloc_pinned(void **pointer, size_t bytes)
{
    return gpu_driver.alloc_pinned(pointer, bytes,
                                   GPU_PINNED_PORTABLE_MAPPED | gpu_vendor.pinned_flags);
}

static weft_status allocate(const struct gpu *gpu, int (*call)(void **, size_t), size_t bytes,
                            void **pointer)
{
    struct gpu_scope scope = gpu_enter(gpu);
    size_t grain = call == alloc_pinned || bytes > SIZE_MAX / 2 ? 1 : SHARING_GRAIN;
    int error = scope.error ? scope.error : call(pointer, roundup(bytes, grain));

    gpu_leave(scope);
    if (!error)
        return WEFT_OK;
    *pointer = NULL;
    gpu->services->fail(
        WEFT_DEVICE_ERROR, 0,
        "cannot allocate %zu bytes for GPU %d: %s gives %s; free some of its memory", bytes,
        gpu->device->ordinal, gpu_vendor.title, gpu_vendor.error_name(error));
    return WEFT_DEVICE_ERROR;
}

bool gpu_has_virtual(void *context)
{
    const struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);

    bool has = !scope.error && gpu->config->virtual_memory && gpu_grain(gpu);
    gpu_leave(scope);
    return has;
}

weft_status gpu_alloc(void *context, size_t bytes, void **pointer)
{
    const struct gpu *gpu = context;

    if (gpu->config->virtual_memory) {
        struct gpu_scope scope = gpu_enter(gpu);
        int error = scope.error ? scope.error : gpu_alloc_virtual(gpu, bytes, pointer);
        gpu_vendor.forget_error();
        gpu_leave(scope);
        if (!error)
            return WEFT_OK;
    }
    return allocate(gpu, gpu_driver.alloc, bytes, pointer);
}

static weft_status give_back(const struct gpu *gpu, int (*call)(void *), void *pointer)
{
    struct gpu_scope scope = gpu_enter(gpu);
    int error = scope.error ? scope.error : call(pointer);

    gpu_leave(scope);
    return gpu_check(gpu, error, "free memory");
}

weft_status gpu_free(void *context, void *pointer)
{
    bool peers_reach;

    return give_back(context,
                     gpu_is_own_virtual(pointer, &peers_reach) ? gpu_free_virtual : gpu_driver.free,
                     pointer);
}

typedef int copy_call(void *to, const void *from, size_t bytes, void *stream);

/* On a stream of its own, which waits for none of the application's. */
static weft_status copy_now(const struct gpu *gpu, copy_call *copy, void *to, const void *from,
                            size_t bytes)
{
    struct gpu_scope scope = gpu_enter(gpu);
    void *stream = NULL;

    int error =
        scope.error ? scope.error : gpu_driver.create_stream(&stream, GPU_STREAM_NON_BLOCKING);
    error = error ? error : copy(to, from, bytes, stream);
    error = error ? error : gpu_driver.synchronize(stream);
    if (stream)
        gpu_driver.destroy_stream(stream);
    gpu_leave(scope);
    return gpu_check(gpu, error, "fill or read memory");
}

weft_status gpu_upload(void *context, void *to, const void *from, size_t bytes)
{
    return copy_now(context, gpu_driver.upload, to, from, bytes);
}

weft_status gpu_download(void *context, void *to, const void *from, size_t bytes)
{
    return copy_now(context, gpu_driver.download, to, from, bytes);
}

static int clear(void *to, const void *from, size_t bytes, void *stream)
{
    (void)from;
    return gpu_driver.fill(to, 0, bytes, stream);
}

static void hold(struct holding *holding)
{
    holding->users = 1;
    holding->next = holdings;
    holdings = holding;
}

weft_status gpu_reserve(void *context, enum weft_space space, size_t bytes, void **pointer)
{
    struct gpu *gpu = context;

    struct gpu_visit visit =
        space == WEFT_SPACE_PINNED ? gpu_go_near(gpu) : (struct gpu_visit){ 0 };
    weft_status status = allocate(
        gpu, space == WEFT_SPACE_PINNED ? alloc_pinned : gpu_vendor.alloc_exchange, bytes, pointer);
    gpu_go_home(&visit);
    if (status != WEFT_OK)
        return status;
    if (space == WEFT_SPACE_PINNED) {
        memset(*pointer, 0, bytes);
        return WEFT_OK;
    }
    struct holding *holding = calloc(1, sizeof(*holding));
    status = holding ? copy_now(gpu, clear, *pointer, NULL, bytes)
                     : gpu->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot reserve memory");
    if (status != WEFT_OK || !holding) {
        struct gpu_scope scope = gpu_enter(gpu);
        gpu_driver.free(*pointer);
        gpu_leave(scope);
        *pointer = NULL;
        free(holding);
        return status;
    }
    holding->base = *pointer;
    gpu->reserved_bytes += holding->bytes = roundup(bytes, SHARING_GRAIN);
    pthread_mutex_lock(&lock);
    hold(holding);
    pthread_mutex_unlock(&lock);
    return WEFT_OK;
}

static struct holding **holding_at(const void *base)
{
    struct holding **at = &holdings;
    while (*at && (*at)->base != base)
        at = &(*at)->next;
    return at;
}

/* An open has the lock throughout, so none is under way when a close begins. */
static void close_import(const struct gpu *gpu, void *base)
{
    pthread_mutex_lock(&lock);
    __atomic_fetch_add(&closes, 1, __ATOMIC_RELAXED);
    last_close_began = gpu_seconds();
    pthread_mutex_unlock(&lock);
    give_back(gpu, gpu_driver.ipc_close, base);
    __atomic_fetch_sub(&closes, 1, __ATOMIC_RELEASE);
}

/* With the lock, so that no other begins. */
static void await_closes(void)
{
    while (gpu_vendor.close_races_with_open && __atomic_load_n(&closes, __ATOMIC_ACQUIRE) &&
           gpu_seconds() < last_close_began + CLOSE_SECONDS)
        usleep(100);
}

void gpu_unmap(void *context, void *base, size_t bytes)
{
    (void)bytes;
    pthread_mutex_lock(&lock);
    struct holding **at = holding_at(base);
    struct holding *last = *at && --(*at)->users == 0 ? *at : NULL;
    if (last)
        *at = last->next;
    pthread_mutex_unlock(&lock);
    if (last && last->is_import)
        close_import(context, base);
    else if (last)
        give_back(context, gpu_driver.free, base);
    free(last);
}

void gpu_release(void *context, enum weft_space space, void *pointer)
{
    if (pointer && space == WEFT_SPACE_PINNED)
        give_back(context, gpu_driver.free_pinned, pointer);
    if (!pointer || space == WEFT_SPACE_PINNED)
        return;
    pthread_mutex_lock(&lock);
    const struct holding *holding = *holding_at(pointer);
    ((struct gpu *)context)->reserved_bytes -= holding ? holding->bytes : 0;
    pthread_mutex_unlock(&lock);
    gpu_unmap(context, pointer, 0);
}

static bool ask_whether_peers_reach(const void *pointer)
{
    bool peers_reach;

    return gpu_is_own_virtual(pointer, &peers_reach) ? peers_reach
                                                     : gpu_vendor.peers_reach(pointer);
}

/* The answer may be dear, so it is kept by the allocation's number, which is never used again. */
static bool peers_reach(const struct gpu *gpu, const void *pointer)
{
    static _Atomic uint64_t answers[256];
    uint64_t id = 0; /* HIP fills only the low half */

    if (!gpu->has_peer_in_process ||
        gpu_driver.pointer_attribute(&id, GPU_POINTER_BUFFER_ID, pointer) != 0)
        return false;
    uint64_t answer = answers[id % 256];
    if (answer >> 1 != id + 1)
        answers[id % 256] = answer = (id + 1) << 1 | ask_whether_peers_reach(pointer);
    return answer & 1;
}

weft_status gpu_examine(void *context, const void *pointer, size_t bytes, unsigned *reach)
{
    const struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);
    void *first = NULL, *last = NULL;
    void *on_host = NULL;

    if (!scope.error)
        gpu_vendor.addresses_of(pointer, &first, &on_host);
    bool mapped = first && first == pointer;
    if (mapped)
        gpu_vendor.addresses_of((const char *)pointer + bytes - 1, &last, NULL);
    bool whole = last != NULL;
    *reach = whole && !on_host ? WEFT_BUFFER_ON_DEVICE : 0;
    if (whole && (gpu->shares_device || (*reach && peers_reach(gpu, pointer))))
        *reach |= WEFT_BUFFER_PEERS_REACH;
    if (!whole || *reach & WEFT_BUFFER_ON_DEVICE)
        gpu_vendor.forget_error();
    gpu_leave(scope);

    if (scope.error)
        return gpu_check(gpu, scope.error, "examine a buffer");
    if (whole || (!mapped && gpu->device->reaches_pageable))
        return WEFT_OK;
    return gpu->services->fail(
        WEFT_INVALID_ARGUMENT, 0,
        mapped ? "the allocation at %p ends before its %zu bytes do, for GPU %d; check the count"
               : "%p, of %zu bytes, is not memory that GPU %d can reach; use device, managed or "
                 "pinned memory, or a communicator on the host",
        pointer, bytes, gpu->device->ordinal);
}

bool gpu_allocation_of(void *context, const void *pointer, void **base, size_t *bytes)
{
    struct gpu_scope scope = gpu_enter(context);

    bool found = !scope.error && gpu_driver.address_range(base, bytes, pointer) == 0;
    if (!found)
        gpu_vendor.forget_error();
    gpu_leave(scope);
    return found;
}

bool gpu_export_dmabuf(void *context, const void *pointer, size_t bytes, int *fd, uint64_t *offset)
{
    struct gpu_scope scope = gpu_enter(context);
    size_t page = (size_t)getpagesize();
    size_t in_page = (uintptr_t)pointer % page;

    *offset = 0;
    bool exported = !scope.error &&
                    gpu_vendor.export_dmabuf(gpu_library(), fd, offset, (char *)pointer - in_page,
                                             roundup(in_page + bytes, page)) == 0;
    *offset += in_page;
    gpu_vendor.forget_error();
    gpu_leave(scope);
    return exported;
}

bool gpu_share(void *context, const void *pointer, size_t bytes, struct weft_shared *shared)
{
    const struct gpu *gpu = context;
    struct gpu_scope scope = gpu_enter(gpu);
    struct gpu_ipc_handle handle = { "" };
    void *base = NULL;
    size_t length = 0;
    uint64_t id = 0;

    bool found = !scope.error && gpu_driver.address_range(&base, &length, pointer) == 0 &&
                 (const char *)pointer + bytes <= (char *)base + length;
    /* Ranks of one process need no handle. */
    bool shareable =
        found && (gpu->layout->nprocesses == 1 ? gpu->shares_device || ask_whether_peers_reach(base)
                                               : gpu_driver.ipc_export(&handle, base) == 0);
    shareable = shareable && gpu_driver.pointer_attribute(&id, GPU_POINTER_BUFFER_ID, base) == 0;
    gpu_vendor.forget_error();
    gpu_leave(scope);
    *shared = (struct weft_shared){ .id = id + 1, .address = (uintptr_t)base, .bytes = length };
    memcpy(shared->handle, &handle, sizeof(handle));
    return shareable;
}

static int import(const struct gpu *gpu, const struct weft_shared *shared, void **base)
{
    struct holding *holding = holdings;

    while (holding && !(holding->is_import && holding->ordinal == gpu->device->ordinal &&
                        holding->id == shared->id &&
                        memcmp(&holding->handle, shared->handle, sizeof(holding->handle)) == 0))
        holding = holding->next;
    if (holding) {
        holding->users++;
        *base = holding->base;
        return 0;
    }
    holding = calloc(1, sizeof(*holding));
    if (!holding)
        return GPU_OUT_OF_MEMORY;
    memcpy(&holding->handle, shared->handle, sizeof(holding->handle));
    await_closes();
    struct gpu_scope scope = gpu_enter(gpu);
    int error = scope.error ? scope.error
                            : gpu_driver.ipc_open(base, holding->handle, GPU_IPC_ENABLE_PEERS);
    if (error)
        gpu_vendor.forget_error();
    gpu_leave(scope);
    if (error) {
        free(holding);
        return error;
    }
    holding->base = *base;
    holding->is_import = true;
    holding->id = shared->id;
    holding->ordinal = gpu->device->ordinal;
    hold(holding);
    return 0;
}

weft_status gpu_map(void *context, int rank, const struct weft_shared *shared, void **base)
{
    const struct gpu *gpu = context;
    const struct weft_layout *layout = gpu->layout;
    int error = 0;

    *base = NULL;
    if (gpu->is_peer_too_many[rank])
        return gpu->services->fail(WEFT_DEVICE_ERROR, 0,
                                   "cannot map the GPU memory of rank %d: GPU %d has as many peers "
                                   "as its driver allows; give a process fewer GPUs",
                                   rank, gpu->device->ordinal);
    pthread_mutex_lock(&lock);
    if (layout->process_of[rank] == layout->process_of[layout->rank]) {
        *base = (void *)(uintptr_t)shared->address; /* NOLINT(performance-no-int-to-ptr) */
        if (*holding_at(*base))
            (*holding_at(*base))->users++;
    } else {
        error = import(gpu, shared, base);
    }
    pthread_mutex_unlock(&lock);
    if (!error)
        return WEFT_OK;
    *base = NULL;
    return gpu->services->fail(
        WEFT_DEVICE_ERROR, 0,
        "cannot map the GPU memory of rank %d: %s gives %s; let the two processes see each "
        "other's GPUs, or set NCCL_P2P_DISABLE=1",
        rank, gpu_vendor.title, gpu_vendor.error_name(error));
}
