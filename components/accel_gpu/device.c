/* Opens a device, and fits a communicator's ranks on theirs. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "accel_gpu/gpu.h"

#define MAX_DEVICES 128

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu_device devices[MAX_DEVICES];

int gpu_current_device(const void *config, bool or_first)
{
    int count = 0;
    int device;

    if (!gpu_load(config, !or_first) || (or_first && gpu_driver.init(0) != 0))
        return WEFT_DEVICE_HOST;
    if (gpu_vendor.current_device(&device) == 0)
        return device;
    return or_first && gpu_driver.device_count(&count) == 0 && count > 0 ? 0 : WEFT_DEVICE_HOST;
}

static int describe(struct gpu_device *device, int ordinal)
{
    char name[96] = "";
    int pageable = 0;
    int error = 0;

    /* After a reset by the application, the context must be retained anew. */
    __atomic_store_n(&device->context, NULL, __ATOMIC_RELEASE);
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
        const struct weft_kernel_image *image = gpu_image_for(gpu_vendor.interpreter, device->arch);
        bool is_ptx = image && strncmp(image->arch, "sm_", 3) == 0;
        snprintf(detail, sizeof(detail), "GPU %d, %s, %s%s", ordinal, name, device->arch,
                 is_ptx ? ", kernels compiled by the driver" : "");
        memcpy(device->detail, detail, sizeof(detail));
    }
    pthread_mutex_unlock(&lock);
    return error;
}

/* Takes no context on the GPU, so that looking at a machine costs it no memory. */
weft_status gpu_open(const struct weft_services *services, const void *config, void **context)
{
    int count = 0;

    if (!gpu_load(config, false))
        return services->fail(WEFT_SYSTEM_ERROR, 0, "%s", gpu_load_error());
    int error = gpu_driver.init(0);
    error = error ? error : gpu_driver.device_count(&count);
    if (error || count < 1)
        return services->fail(WEFT_DEVICE_ERROR, 0, "no GPU: %s gives %s", gpu_vendor.title,
                              error ? gpu_vendor.error_name(error) : "a count of 0");
    if (!gpu_load_later_calls())
        return services->fail(WEFT_SYSTEM_ERROR, 0, "%s", gpu_load_error());
    int ordinal =
        services->device >= 0 ? services->device : MAX(gpu_current_device(config, true), 0);
    if (ordinal >= MIN(count, MAX_DEVICES))
        return services->fail(WEFT_INVALID_ARGUMENT, 0, "this process sees GPUs 0 to %d only",
                              count - 1);

    struct gpu made = { .services = services, .config = config, .device = &devices[ordinal] };
    weft_status status = gpu_check(&made, describe(made.device, ordinal), "read the properties");
    if (status != WEFT_OK)
        return status;
    if (!gpu_image_for(gpu_vendor.interpreter, made.device->arch))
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
        struct gpu_scope scope = gpu_enter(gpu);
        if (gpu->last_event)
            gpu_driver.destroy_event(gpu->last_event);
        if (gpu->tie_event)
            gpu_driver.destroy_event(gpu->tie_event);
        if (gpu->side_stream)
            gpu_driver.destroy_stream(gpu->side_stream);
        if (gpu->landing_stream)
            gpu_driver.destroy_stream(gpu->landing_stream);
        gpu_leave(scope);
    }
    gpu_unshare_pinned(gpu);
    gpu_release(gpu, WEFT_SPACE_PINNED, gpu->abort_flag);
    free(gpu->is_peer_too_many);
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
        .abort_flag = gpu->abort_flag,
        .spin_limit = gpu_spin_limit(gpu),
        .program_blocks = gpu->program_blocks,
        .side_stream = gpu->side_stream,
        .is_coherent = gpu_vendor.is_coherent,
        .reserved_bytes = gpu->reserved_bytes,
        .orders_net_writes = gpu->device->orders_net_writes,
        .flushes_relaxed_writes = gpu->device->flushes_relaxed_writes,
        .query_ends_capture = gpu_vendor.query_ends_capture,
    };
    memcpy(properties, &all, MIN(properties->size, sizeof(all)));
}

/* A GPU that this process cannot see may still be mapped; trying is the only way to know. */
bool gpu_can_reach(void *context, const char *bus_id)
{
    const struct gpu *gpu = context;
    int peer;
    int can = 0;

    bool reaches = gpu_driver.device_at(&peer, bus_id) != 0 || peer == gpu->device->ordinal ||
                   (gpu_driver.can_access(&can, gpu->device->ordinal, peer) == 0 && can);
    gpu_vendor.forget_error(); /* the process may not see that GPU */
    return reaches;
}

#define USUAL_BLOCKS 32
#define LARGE_GPU_UNITS 256 /* a GPU that has so many weaker units needs twice the blocks */
#define USUAL_UNITS 132     /* an H100's, for a GPU that is not here to ask */

struct rank_device {
    int32_t ordinal, units, max_blocks, min_blocks, program_blocks;
};

static int sharers_of(const struct weft_layout *layout, const struct rank_device *all, int rank)
{
    int sharers = 0;

    for (int other = 0; layout->nprocesses < layout->nranks && other < layout->nranks; other++)
        sharers += layout->process_of[other] == layout->process_of[rank] &&
                   all[other].ordinal == all[rank].ordinal;
    return MAX(sharers, 1);
}

/*
 * A kernel that waits must not keep a rank of its own process off the GPU that they share. Unless
 * the user asks for more blocks, each rank also leaves room for a second kernel, which runs a
 * group's sends and receives beside its collectives.
 */
static int blocks_of(const struct rank_device *rank, int sharers)
{
    int usual = MIN(USUAL_BLOCKS << (rank->units >= LARGE_GPU_UNITS), rank->units / (2 * sharers));
    int wanted = rank->max_blocks ? rank->max_blocks : MAX(usual, rank->min_blocks);

    return MIN(wanted, rank->units / MAX(sharers, 2));
}

int gpu_foresee_blocks(const void *config, void *context, int sharers)
{
    const struct gpu *gpu = context;
    struct rank_device rank = {
        .units = gpu ? gpu->device->units : USUAL_UNITS,
        .max_blocks = (int32_t)((const struct gpu_config *)config)->max_blocks,
        .min_blocks = (int32_t)((const struct gpu_config *)config)->min_blocks,
    };

    return MAX(1, blocks_of(&rank, sharers));
}

/* All ranks get the same counts. */
static void fit_ranks(struct gpu *gpu, const struct rank_device *all)
{
    const struct weft_layout *layout = gpu->layout;

    gpu->max_blocks = gpu->program_blocks = INT_MAX;
    gpu->shares_device = layout->nprocesses == 1;
    for (int rank = 0; rank < layout->nranks; rank++) {
        int blocks = blocks_of(&all[rank], sharers_of(layout, all, rank));
        gpu->max_blocks = MAX(1, MIN(gpu->max_blocks, blocks));
        gpu->program_blocks =
            MIN(gpu->program_blocks, MIN(all[rank].program_blocks, gpu->max_blocks));
        gpu->shares_device &= all[rank].ordinal == all[0].ordinal;
        gpu->has_peer_in_process |=
            rank != layout->rank && layout->process_of[rank] == layout->process_of[layout->rank];
    }
}

/* Over PCIe a GPU can have eight peers. Data for the others goes through host memory. */
static int enable_peers(const struct gpu *gpu, const struct rank_device *all)
{
    const struct weft_layout *layout = gpu->layout;

    for (int rank = 0; rank < layout->nranks; rank++) {
        int peer = all[rank].ordinal;
        int can = 0;
        if (layout->process_of[rank] != layout->process_of[layout->rank] ||
            peer == gpu->device->ordinal || (unsigned)peer >= MAX_DEVICES ||
            gpu_driver.can_access(&can, gpu->device->ordinal, peer) != 0 || !can)
            continue;
        int error = gpu_vendor.enable_peer(&devices[peer]);
        if (error == GPU_TOO_MANY_PEERS)
            gpu->is_peer_too_many[rank] = true;
        else if (error && error != GPU_PEER_ACCESS_ALREADY_ENABLED)
            return error;
    }
    return 0;
}

/* Streams that share a hardware queue take turns, and a rank would wait for one behind it. */
static weft_status check_queues(const struct gpu *gpu, const struct rank_device *all)
{
    if (!gpu_vendor.queues_variable)
        return WEFT_OK;
    const char *given = getenv(gpu_vendor.queues_variable);
    long queues = given && *given ? strtol(given, NULL, 10) : gpu_vendor.default_queues;

    for (int rank = 0; rank < gpu->layout->nranks; rank++) {
        int sharers = sharers_of(gpu->layout, all, rank);
        if (sharers > MAX(queues, 1) &&
            gpu->layout->process_of[rank] == gpu->layout->process_of[gpu->layout->rank])
            return gpu->services->fail(
                WEFT_INVALID_USAGE, 0,
                "%d ranks of this process share GPU %d, where %s runs only %ld "
                "streams at once; start the program with %s=32",
                sharers, all[rank].ordinal, gpu_vendor.title, queues, gpu_vendor.queues_variable);
    }
    return WEFT_OK;
}

static weft_status prepare_driver(struct gpu *gpu, const struct rank_device *all)
{
    int sharers = sharers_of(gpu->layout, all, gpu->layout->rank);

    if (!(gpu->is_peer_too_many = calloc((size_t)gpu->layout->nranks, sizeof(bool))))
        return gpu_check(gpu, GPU_OUT_OF_MEMORY, "note its peers");
    struct gpu_scope scope = gpu_enter(gpu);
    int error = scope.error;

    error = error ? error : gpu_driver.create_event(&gpu->last_event, GPU_EVENT_NO_TIMING);
    error = error ? error : gpu_driver.create_event(&gpu->tie_event, GPU_EVENT_NO_TIMING);
    if (!error && 2 * sharers * gpu->max_blocks <= gpu->device->units)
        error = gpu_driver.create_stream(&gpu->side_stream, GPU_STREAM_NON_BLOCKING);
    else if (!error && (all->max_blocks || all->min_blocks) && gpu->layout->rank == 0)
        gpu->services->log(WEFT_LOG_WARN,
                           "%d ranks of %d blocks fill their GPU, so a group's sends and receives "
                           "wait for its collectives; lower max_blocks (NCCL_MAX_CTAS) to %d",
                           sharers, gpu->max_blocks, MAX(1, gpu->device->units / (2 * sharers)));
    weft_status status = gpu_check(gpu, error, "make events and a stream");
    if (status == WEFT_OK)
        status = gpu_check(gpu, enable_peers(gpu, all), "enable access to a peer");
    gpu_leave(scope);
    return status;
}

/* As in NCCL, a variable wins over the communicator's configuration. */
static int32_t given(int64_t by_setting, int by_application)
{
    return by_setting ? (int32_t)by_setting : MIN(by_application, GPU_MOST_BLOCKS);
}

weft_status gpu_meet_peers(void *context, struct weft_team *team)
{
    struct gpu *gpu = context;
    struct rank_device own = { .ordinal = gpu->device->ordinal,
                               .units = gpu->device->units,
                               .max_blocks =
                                   given(gpu->config->max_blocks, gpu->services->max_blocks),
                               .min_blocks =
                                   given(gpu->config->min_blocks, gpu->services->min_blocks),
                               .program_blocks = (int32_t)gpu->config->worker_blocks };

    if (gpu->layout)
        return WEFT_OK; /* another component has asked already */
    gpu->layout = team->layout;
    struct rank_device *all = calloc((size_t)team->layout->nranks, sizeof(*all));
    if (!all)
        return gpu->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot list the other ranks");
    weft_status status = gpu_load_own_kernels(gpu);
    if (status == WEFT_OK)
        status = gpu_reserve(gpu, WEFT_SPACE_PINNED, sizeof(uint32_t), (void **)&gpu->abort_flag);
    if (status == WEFT_OK)
        status = team->all_gather(team, &own, all, sizeof(own));
    if (status == WEFT_OK)
        status = check_queues(gpu, all);
    if (status == WEFT_OK) {
        fit_ranks(gpu, all);
        status = prepare_driver(gpu, all);
    }
    free(all);
    return status;
}
