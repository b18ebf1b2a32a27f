/* weft_mem_alloc() names no communicator, so it keeps a runtime of its own for the process. */
#include <pthread.h>

#include "base/log.h"
#include "loader/runtime.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_runtime *runtime;
static struct weft_module *accel;

static weft_status open_allocator(void)
{
    weft_status status = WEFT_OK;

    pthread_mutex_lock(&lock);
    if (!runtime) {
        status = weft_runtime_load(NULL, &runtime);
        if (status == WEFT_OK)
            status = weft_runtime_open_accel(runtime, &accel);
        if (status != WEFT_OK) {
            weft_runtime_free(runtime);
            runtime = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    return status;
}

weft_status weft_mem_alloc(void **pointer, size_t bytes)
{
    if (!pointer)
        return weft_report_null(__func__, "pointer");
    *pointer = NULL;
    if (bytes == 0)
        return WEFT_OK;
    weft_status status = open_allocator();
    if (status == WEFT_OK)
        status = accel->ops.accel.alloc(accel->context, bytes, pointer);
    return weft_report(status);
}

weft_status weft_mem_free(void *pointer)
{
    if (!pointer)
        return WEFT_OK;
    weft_status status = open_allocator();
    if (status == WEFT_OK)
        status = accel->ops.accel.free(accel->context, pointer);
    return weft_report(status);
}
