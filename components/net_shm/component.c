/* net_shm: links within a host. The sender makes a ring and posts it to the listener. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/framing/framing.h"
#include "common/shm/fd_channel.h"
#include "common/shm/segment.h"
#include "net_shm/ring.h"

#define HANDLE_MAGIC 0x316d687366657755U
#define NOMINAL_SPEED 100000
#define MIN_RING_BYTES 4096
#define MAX_RING_BYTES (1 << 30)

struct shm_config {
    uint64_t ring_bytes;
};

struct shm {
    const struct weft_services *services;
    const struct shm_config *config;
};

struct shm_handle {
    uint64_t magic;
    struct fd_channel_address address;
};

struct shm_listener {
    const struct weft_services *services;
    struct fd_channel *channel;
};

static weft_status shm_open_component(const struct weft_services *services, const void *config,
                                      void **context)
{
    int trial;

    weft_status status = segment_create(services, "weft-trial", &trial);
    if (status != WEFT_OK)
        return status;
    close(trial);
    struct shm *shm = malloc(sizeof(*shm));
    if (!shm)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    *shm = (struct shm){ services, config };
    *context = shm;
    return WEFT_OK;
}

static weft_status shm_devices(void *context, int *count)
{
    (void)context;
    *count = 1;
    return WEFT_OK;
}

static weft_status check_device(const struct shm *shm, int device)
{
    if (device == 0)
        return WEFT_OK;
    return shm->services->fail(WEFT_INVALID_USAGE, 0, "shm has no device %d, only 0", device);
}

static weft_status shm_properties(void *context, int device, struct weft_net_properties *properties)
{
    framed_properties("shm", NOMINAL_SPEED, properties);
    return check_device(context, device);
}

static weft_status shm_listen(void *context, int device, void *handle, void **listener)
{
    const struct shm *shm = context;
    struct shm_handle made = { .magic = HANDLE_MAGIC };

    if (check_device(shm, device) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    struct shm_listener *self = malloc(sizeof(*self));
    if (!self)
        return shm->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot listen");
    self->services = shm->services;
    weft_status status = fd_channel_open(shm->services, &made.address, &self->channel);
    if (status != WEFT_OK) {
        free(self);
        return status;
    }
    memset(handle, 0, WEFT_NET_HANDLE_BYTES);
    memcpy(handle, &made, sizeof(made));
    *listener = self;
    return WEFT_OK;
}

static weft_status shm_connect(void *context, int device, void *handle, void **link)
{
    const struct shm *shm = context;
    size_t capacity = shm->config->ring_bytes;
    struct shm_handle given;
    int fd = -1;

    *link = NULL;
    memcpy(&given, handle, sizeof(given));
    if (given.magic != HANDLE_MAGIC)
        return shm->services->fail(WEFT_INTERNAL_ERROR, 0, "the handle is not from shm's listen");
    weft_status status = check_device(shm, device);
    if (status == WEFT_OK)
        status = ring_create(shm->services, capacity, &fd);
    if (status != WEFT_OK)
        return status;

    status = ring_open(shm->services, fd, capacity, true, link);
    if (status == WEFT_OK)
        status = fd_channel_send(shm->services, &given.address, (int32_t)capacity, fd);
    close(fd);
    if (status != WEFT_OK) {
        ring_close(*link);
        *link = NULL;
    }
    return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
}

static weft_status shm_accept(void *listener, void **link)
{
    const struct shm_listener *self = listener;
    int32_t capacity;
    int fd;

    *link = NULL;
    weft_status status = fd_channel_take(self->channel, &capacity, &fd);
    if (status != WEFT_OK)
        return status == WEFT_IN_PROGRESS ? WEFT_OK : status;
    if (capacity < MIN_RING_BYTES || capacity > MAX_RING_BYTES)
        status = self->services->fail(WEFT_REMOTE_ERROR, 0, "the peer's ring has a damaged size");
    else
        status = ring_open(self->services, fd, (size_t)capacity, false, link);
    close(fd);
    return status;
}

static void shm_close_listen(void *listener)
{
    struct shm_listener *self = listener;
    if (self)
        fd_channel_close(self->channel);
    free(self);
}

static const struct weft_net_ops shm_ops = {
    .size = sizeof(shm_ops),
    .within_host = true,
    .devices = shm_devices,
    .properties = shm_properties,
    .listen = shm_listen,
    .connect = shm_connect,
    .accept = shm_accept,
    .send = framed_send,
    .recv = framed_recv,
    .test = framed_test,
    .close_send = ring_close,
    .close_recv = ring_close,
    .close_listen = shm_close_listen,
};

static const struct weft_param shm_params[] = {
    { .name = "ring_bytes",
      .type = WEFT_PARAM_SIZE,
      .offset = offsetof(struct shm_config, ring_bytes),
      .default_text = "256K",
      .min = MIN_RING_BYTES,
      .max = MAX_RING_BYTES,
      .help = "Shared memory per link." },
    { 0 },
};

WEFT_EXPORT const struct weft_component weft_component_net_shm = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_NET_ABI,
    .kind = "net",
    .name = "shm",
    .priority = 100,
    .summary = "shared memory within a host",
    .params = shm_params,
    .param_size = sizeof(shm_params[0]),
    .config_size = sizeof(struct shm_config),
    .open = shm_open_component,
    .close = free,
    .ops = &shm_ops,
};
