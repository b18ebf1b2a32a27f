/* Loads the vendor's library, and frames the calls to it. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "accel_gpu/gpu.h"

struct gpu_driver gpu_driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *library;
static char load_error[512];

void *gpu_library(void)
{
    return library;
}

const char *gpu_load_error(void)
{
    return load_error;
}

static bool find_calls(void *handle, const char *const *names, void *table)
{
    for (size_t i = 0; names[i]; i++) {
        void *call = dlsym(handle, names[i]);
        if (!call) {
            snprintf(load_error, sizeof(load_error), "%s has no %s; update it", gpu_vendor.title,
                     names[i]);
            return false;
        }
        memcpy((void **)table + i, &call, sizeof(call));
    }
    return true;
}

bool gpu_load(const struct gpu_config *config, bool only_loaded)
{
    const char *const *names =
        *config->library ? (const char *const[]){ config->library, NULL } : gpu_vendor.libraries;
    void *handle = NULL;

    pthread_mutex_lock(&lock);
    for (int pass = 0; pass <= !only_loaded && !library && !handle; pass++)
        for (const char *const *name = names; *name && !handle; name++)
            if (!(handle = dlopen(*name, RTLD_NOW | (pass ? 0 : RTLD_NOLOAD))) && pass &&
                name == names)
                snprintf(load_error, sizeof(load_error), "%s does not load: %s", gpu_vendor.title,
                         dlerror());
    if (handle && find_calls(handle, gpu_vendor.names, &gpu_driver) &&
        find_calls(handle, gpu_vendor.own_names, gpu_vendor.own_calls))
        library = handle;
    bool loaded = library != NULL;
    pthread_mutex_unlock(&lock);
    return loaded;
}

static bool find_calls_once(bool *found, const char *const *names, void *table)
{
    pthread_mutex_lock(&lock);
    bool result = *found = *found || find_calls(library, names, table);
    pthread_mutex_unlock(&lock);
    return result;
}

bool gpu_load_later_calls(void)
{
    static bool found;

    return find_calls_once(&found, gpu_vendor.later_names, (void *)&gpu_driver.create_object);
}

bool gpu_load_virtual_calls(void)
{
    static bool found;

    return find_calls_once(&found, gpu_vendor.virtual_names, (void *)&gpu_driver.granularity);
}

weft_status gpu_check(const struct gpu *gpu, int error, const char *doing)
{
    if (!error)
        return WEFT_OK;
    return gpu->services->fail(WEFT_DEVICE_ERROR, 0, "cannot %s on GPU %d: %s gives %s (%d)", doing,
                               gpu->device->ordinal, gpu_vendor.title, gpu_vendor.error_name(error),
                               error);
}

struct gpu_scope gpu_enter(const struct gpu *gpu)
{
    struct gpu_scope scope = { .mode = GPU_CAPTURE_MODE_RELAXED };

    scope.error = gpu_vendor.enter(gpu->device, &scope.before);
    if (!scope.error)
        gpu_driver.swap_capture_mode(&scope.mode);
    return scope;
}

void gpu_leave(struct gpu_scope scope)
{
    if (scope.error)
        return;
    gpu_driver.swap_capture_mode(&scope.mode);
    gpu_vendor.leave(scope.before);
}

weft_status gpu_bind_thread(void *context)
{
    const struct gpu *gpu = context;
    int mode = GPU_CAPTURE_MODE_RELAXED;
    int before;

    /* Otherwise a net plugin's allocation on this thread would end a capture on any other. */
    gpu_driver.swap_capture_mode(&mode);
    return gpu_check(gpu, gpu_vendor.enter(gpu->device, &before), "run a thread");
}
