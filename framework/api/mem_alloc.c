/* weft_mem_alloc() names no communicator, so the process keeps an accelerator open per device. */
#include <pthread.h>

#include "base/log.h"
#include "loader/runtime.h"

struct allocator {
    struct allocator *next;
    int device;
    struct weft_runtime *runtime;
    struct weft_module *accel;
    WEFT_ARRAY(void *) pointers; /* kept only for a GPU: all others are the host's */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_runtime *catalogue; /* never opened; it only says which device is meant */
static struct allocator *allocators;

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
    if (status == WEFT_OK && device >= 0 && !WEFT_RESERVE(allocator->pointers, 1))
        status = weft_fail_memory();
    if (status == WEFT_OK)
        status =
            allocator->accel->ops.accel.memory->alloc(allocator->accel->context, bytes, pointer);
    if (status == WEFT_OK && device >= 0)
        allocator->pointers.items[allocator->pointers.count++] = *pointer;
    pthread_mutex_unlock(&lock);
    return weft_report(status);
}

weft_status weft_mem_alloc(void **pointer, size_t bytes)
{
    return weft_mem_alloc_on(pointer, bytes, WEFT_DEVICE_CURRENT);
}

static struct allocator *take_from_gpu(const void *pointer)
{
    for (struct allocator *each = allocators; each; each = each->next) {
        for (size_t i = 0; i < each->pointers.count; i++) {
            if (each->pointers.items[i] == pointer) {
                each->pointers.items[i] = each->pointers.items[--each->pointers.count];
                return each;
            }
        }
    }
    return NULL;
}

weft_status weft_mem_free(void *pointer)
{
    if (!pointer)
        return WEFT_OK;
    pthread_mutex_lock(&lock);
    struct allocator *allocator = take_from_gpu(pointer);
    weft_status status = allocator ? WEFT_OK : find_allocator(WEFT_DEVICE_HOST, &allocator);
    pthread_mutex_unlock(
        &lock); /* freeing on a GPU waits for its kernels, and so for other ranks */
    if (status == WEFT_OK)
        status = allocator->accel->ops.accel.memory->free(allocator->accel->context, pointer);
    return weft_report(status);
}
