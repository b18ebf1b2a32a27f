/* weft_mem_alloc() names no communicator, so the process keeps an accelerator open per device. */
#include <pthread.h>

#include "base/hash_table.h"
#include "base/list.h"
#include "base/log.h"
#include "loader/runtime.h"

struct allocator {
    struct allocator *next;
    int device;
    struct weft_runtime *runtime;
    struct weft_module *accel;
};

/** Kept only for a GPU: all others are the host's. */
struct allocation {
    struct weft_hash_node by_address;
    struct allocator *allocator;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_runtime *catalogue; /* never opened; it only says which device is meant */
static struct allocator *allocators;
static struct weft_hash_table on_gpus;

static weft_status find_allocator(int device, struct allocator **found)
{
    for (*found = allocators; *found; *found = (*found)->next)
        if ((*found)->device == device)
            return WEFT_OK;
    struct allocator *made = calloc(1, sizeof(*made));
    if (!made) {
        weft_fail_memory();
        return WEFT_SYSTEM_ERROR;
    }
    weft_status status = weft_runtime_load(NULL, &made->runtime);
    if (status == WEFT_OK)
        status = weft_runtime_open_accel(made->runtime, device, &made->accel);
    if (status != WEFT_OK) {
        weft_runtime_free(made->runtime);
        free(made);
        return status;
    }
    made->device = device;
    made->next = allocators;
    *found = allocators = made;
    return WEFT_OK;
}

weft_status weft_resolve_device(int device, int *resolved)
{
    if (!resolved)
        return weft_report_null(__func__, "resolved");
    pthread_mutex_lock(&lock);
    weft_status status = catalogue ? WEFT_OK : weft_runtime_load(NULL, &catalogue);
    pthread_mutex_unlock(&lock);
    if (status == WEFT_OK)
        *resolved = weft_runtime_resolve_device(catalogue, device);
    return weft_report(status);
}

static struct weft_key key_of(const void *pointer)
{
    return (struct weft_key){ .low = (uintptr_t)pointer };
}

static bool note_on_gpu(struct allocator *allocator, const void *pointer)
{
    struct allocation *allocation = malloc(sizeof(*allocation));

    if (allocation && weft_hash_add(&on_gpus, &allocation->by_address, key_of(pointer))) {
        allocation->allocator = allocator;
        return true;
    }
    free(allocation);
    return false;
}

weft_status weft_mem_alloc_on(void **pointer, size_t bytes, int device)
{
    struct allocator *allocator = NULL;

    if (!pointer)
        return weft_report_null("weft_mem_alloc", "pointer");
    *pointer = NULL;
    weft_status status = bytes ? weft_resolve_device(device, &device) : WEFT_OK;
    if (status != WEFT_OK || !bytes)
        return status;
    pthread_mutex_lock(&lock);
    status = find_allocator(device, &allocator);
    if (status == WEFT_OK)
        status =
            allocator->accel->ops.accel.memory->alloc(allocator->accel->context, bytes, pointer);
    bool is_unnoted = status == WEFT_OK && device >= 0 && !note_on_gpu(allocator, *pointer);
    pthread_mutex_unlock(&lock);
    if (is_unnoted) {
        allocator->accel->ops.accel.memory->free(allocator->accel->context, *pointer);
        *pointer = NULL;
        status = weft_fail_memory();
    }
    return weft_report(status);
}

weft_status weft_mem_alloc(void **pointer, size_t bytes)
{
    return weft_mem_alloc_on(pointer, bytes, WEFT_DEVICE_CURRENT);
}

static struct allocator *take_from_gpu(const void *pointer)
{
    struct weft_hash_node *node = weft_hash_find(&on_gpus, key_of(pointer));

    if (!node)
        return NULL;
    struct allocation *allocation = WEFT_CONTAINER(node, struct allocation, by_address);
    struct allocator *allocator = allocation->allocator;
    weft_hash_remove(&on_gpus, node);
    free(allocation);
    return allocator;
}

weft_status weft_mem_free(void *pointer)
{
    if (!pointer)
        return WEFT_OK;
    pthread_mutex_lock(&lock);
    struct allocator *allocator = take_from_gpu(pointer);
    weft_status status = allocator ? WEFT_OK : find_allocator(WEFT_DEVICE_HOST, &allocator);
    /* Freeing on a GPU waits for its kernels, and so for other ranks. */
    pthread_mutex_unlock(&lock);
    if (status == WEFT_OK)
        status = allocator->accel->ops.accel.memory->free(allocator->accel->context, pointer);
    return weft_report(status);
}
