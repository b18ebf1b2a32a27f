/* Loads the vendor's library, opens a device, and fits a communicator's ranks on theirs. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/gpu/gpu.h"

#define MAX_DEVICES 128

struct gpu_driver gpu_driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *library;
static char load_error[512];
static struct gpu_device devices[MAX_DEVICES];

void *gpu_library(void)
{
    return library;
}

static bool find_calls(void *handle)
{
    size_t common = sizeof(gpu_driver) / sizeof(void *);

    for (size_t i = 0; gpu_vendor.names[i]; i++) {
        void *call = dlsym(handle, gpu_vendor.names[i]);
        if (!call) {
            snprintf(load_error, sizeof(load_error), "%s has no %s; update it", gpu_vendor.title,
                     gpu_vendor.names[i]);
            return false;
        }
        memcpy(i < common ? (void **)&gpu_driver + i : (void **)gpu_vendor.own_calls + (i - common),
               &call, sizeof(call));
    }
    return true;
}

/* The application's own copy comes first. With @p only_loaded, there is no second choice. */
static bool load(const struct gpu_config *config, bool only_loaded)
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
    if (handle && find_calls(handle))
        library = handle;
    bool loaded = library != NULL;
    pthread_mutex_unlock(&lock);
    return loaded;
}

int gpu_current_device(const void *config, bool or_first)
{
    int count = 0;
    int device;

    if (!load(config, !or_first) || (or_first && gpu_driver.init(0) != 0))
        return WEFT_DEVICE_HOST;
    if (gpu_vendor.current_device(&device) == 0)
        return device;
    return or_first && gpu_driver.device_count(&count) == 0 && count > 0 ? 0 : WEFT_DEVICE_HOST;
}

weft_status gpu_check(const struct gpu *gpu, int error, const char *doing)
{
    if (!error)
        return WEFT_OK;
    return gpu->services->fail(WEFT_DEVICE_ERROR, 0, "cannot %s on GPU %d: %s gives %s (%d)", doing,
                               gpu->device->ordinal, gpu_vendor.title, gpu_vendor.error_name(error),
                               error);
}

struct gpu_visit gpu_enter(const struct gpu *gpu)
{
    struct gpu_visit visit = { .mode = GPU_CAPTURE_MODE_RELAXED };

    visit.error = gpu_vendor.enter(gpu->device, &visit.before);
    if (!visit.error)
        gpu_driver.swap_capture_mode(&visit.mode);
    return visit;
}

void gpu_leave(struct gpu_visit visit)
{
    if (visit.error)
        return;
    gpu_driver.swap_capture_mode(&visit.mode);
    gpu_vendor.leave(visit.before);
}

static int describe(struct gpu_device *device, int ordinal)
{
    char name[96] = "";
    int pageable = 0;
    int error = 0;

    pthread_mutex_lock(&lock);
    if (!device->units) {
        device->ordinal = ordinal;
        error = gpu_vendor.read_arch(device);
        error = error ? error : gpu_driver.bus_id(device->bus_id, sizeof(device->bus_id), ordinal);
        error = error ? error : gpu_driver.device_name(name, sizeof(name), ordinal);
        error = error ? error
                      : gpu_driver.attribute(&device->units, gpu_vendor.units_attribute, ordinal);
        gpu_driver.attribute(&pageable, gpu_vendor.pageable_attribute, ordinal);
        device->reaches_pageable = pageable;
        char detail[sizeof(device->detail)];
        snprintf(detail, sizeof(detail), "GPU %d, %s, %s", ordinal, name, device->arch);
        memcpy(device->detail, detail, sizeof(detail));
    }
    pthread_mutex_unlock(&lock);
    return error;
}

/* Takes no context on the GPU, so that looking at a machine costs it no memory. */
weft_status gpu_open(const struct weft_services *services, const void *config, void **context)
{
    int count = 0;

    if (!load(config, false))
        return services->fail(WEFT_SYSTEM_ERROR, 0, "%s", load_error);
    int error = gpu_driver.init(0);
    error = error ? error : gpu_driver.device_count(&count);
    if (error || count < 1)
        return services->fail(WEFT_DEVICE_ERROR, 0, "no GPU: %s gives %s", gpu_vendor.title,
                              error ? gpu_vendor.error_name(error) : "a count of 0");
    int ordinal =
        services->device >= 0 ? services->device : MAX(gpu_current_device(config, true), 0);
    if (ordinal >= MIN(count, MAX_DEVICES))
        return services->fail(WEFT_INVALID_ARGUMENT, 0, "this process sees GPUs 0 to %d only",
                              count - 1);

    struct gpu made = { .services = services, .config = config, .device = &devices[ordinal] };
    weft_status status = gpu_check(&made, describe(made.device, ordinal), "read the properties");
    if (status != WEFT_OK)
        return status;
    if (!gpu_vendor.image_for(made.device->arch))
        return services->fail(
            WEFT_DEVICE_ERROR, 0,
            "this build has no kernels for %s; the build's log lists those it has",
            made.device->arch);
    *context = malloc(sizeof(made));
    if (!*context)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    memcpy(*context, &made, sizeof(made));
    return WEFT_OK;
}

void gpu_close(void *context)
{
    struct gpu *gpu = context;

    if (gpu->layout) {
        struct gpu_visit visit = gpu_enter(gpu);
        if (gpu->last_event)
            gpu_driver.destroy_event(gpu->last_event);
        if (gpu->tie_event)
            gpu_driver.destroy_event(gpu->tie_event);
        gpu_leave(visit);
    }
    gpu_release(gpu, WEFT_SPACE_PINNED, gpu->office);
    free(gpu);
}

const char *gpu_detail(void *context)
{
    return ((struct gpu *)context)->device->detail;
}

void gpu_properties(void *context, struct weft_accel_properties *properties)
{
    struct gpu *gpu = context;
    struct weft_accel_properties all = {
        .size = properties->size,
        .arch = gpu->device->arch,
        .bus_id = gpu->device->bus_id,
        .device = gpu->device->ordinal,
        .fp8_is_fnuz = gpu_is_fnuz(gpu->device),
        .max_blocks = gpu->max_blocks,
        .shares_device = gpu->shares_device,
        .abort_flag = gpu->office ? &gpu->office->abort_flag : NULL,
        .spin_limit = gpu_spin_limit(gpu),
    };
    memcpy(properties, &all, MIN(properties->size, sizeof(all)));
}

/* A GPU that this process cannot see may still be mapped; trying is the only way to know. */
bool gpu_can_reach(void *context, const char *bus_id)
{
    const struct gpu *gpu = context;
    int peer;
    int can = 0;

    return gpu_driver.device_at(&peer, bus_id) != 0 || peer == gpu->device->ordinal ||
           (gpu_driver.can_access(&can, gpu->device->ordinal, peer) == 0 && can);
}

struct seat {
    int32_t ordinal, units, max_blocks;
};

/* A kernel that waits must not keep a rank of its own process off the GPU that they share. */
static int fit_ranks(struct gpu *gpu, const struct seat *seats)
{
    const struct weft_layout *layout = gpu->layout;
    int error = 0;

    gpu->max_blocks = (int)gpu->config->max_blocks;
    gpu->shares_device = layout->nprocesses == 1;
    for (int rank = 0; rank < layout->nranks; rank++) {
        int sharers = 0;
        for (int other = 0; layout->nprocesses < layout->nranks && other < layout->nranks; other++)
            sharers += layout->process_of[other] == layout->process_of[rank] &&
                       seats[other].ordinal == seats[rank].ordinal;
        gpu->max_blocks = MAX(1, MIN(gpu->max_blocks, MIN(seats[rank].max_blocks,
                                                          seats[rank].units / MAX(sharers, 1))));
        gpu->shares_device &= seats[rank].ordinal == seats[0].ordinal;
        if (error || layout->p2p_incapable ||
            layout->process_of[rank] != layout->process_of[layout->rank] ||
            seats[rank].ordinal == gpu->device->ordinal ||
            (unsigned)seats[rank].ordinal >= MAX_DEVICES)
            continue;
        error = gpu_vendor.enable_peer(&devices[seats[rank].ordinal]);
        error = error == GPU_PEER_ACCESS_ALREADY_ENABLED ? 0 : error;
    }
    gpu->workers = (unsigned)MIN(gpu->config->worker_blocks, gpu->max_blocks);
    return error;
}

static weft_status equip(struct gpu *gpu)
{
    struct gpu_device *device = gpu->device;
    struct gpu_visit visit = gpu_enter(gpu);
    int error = visit.error;

    pthread_mutex_lock(&lock);
    if (!error && !device->module)
        error = gpu_driver.load_module(&device->module, gpu_vendor.image_for(device->arch));
    pthread_mutex_unlock(&lock);
    error = error ? error : gpu_driver.create_event(&gpu->last_event, GPU_EVENT_NO_TIMING);
    error = error ? error : gpu_driver.create_event(&gpu->tie_event, GPU_EVENT_NO_TIMING);
    gpu_leave(visit);

    weft_status status = gpu_check(gpu, error, "load the kernels");
    if (status == WEFT_OK)
        status = gpu_launch(gpu, GPU_WORKER_KERNEL, 0, NULL, NULL);
    if (status == WEFT_OK)
        status = gpu_reserve(gpu, WEFT_SPACE_PINNED, sizeof(*gpu->office), (void **)&gpu->office);
    return status;
}

weft_status gpu_meet_peers(void *context, struct weft_team *team)
{
    struct gpu *gpu = context;
    struct seat own = { .ordinal = gpu->device->ordinal,
                        .units = gpu->device->units,
                        .max_blocks = (int32_t)gpu->config->max_blocks };

    if (gpu->layout)
        return WEFT_OK; /* another component has asked already */
    gpu->layout = team->layout;
    struct seat *seats = calloc((size_t)team->layout->nranks, sizeof(*seats));
    if (!seats)
        return gpu->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot list the other ranks");
    weft_status status = equip(gpu);
    if (status == WEFT_OK)
        status = team->all_gather(team, &own, seats, sizeof(own));
    if (status == WEFT_OK) {
        struct gpu_visit visit = gpu_enter(gpu);
        status = gpu_check(gpu, visit.error ? visit.error : fit_ranks(gpu, seats),
                           "enable access to a peer");
        gpu_leave(visit);
    }
    free(seats);
    return status;
}
