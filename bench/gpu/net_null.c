/*
 * A net that finishes every request at once and moves nothing. It shows how fast Weft could feed a
 * NIC, and gives wrong results, so it is never installed.
 */
#include <stdlib.h>
#include <string.h>
#include <weft/net.h>

#define SPEED_MBIT 1600000

/* A request is the size that its test must give. */
struct link {
    size_t requests[WEFT_NET_MAX_REQUESTS];
    size_t posted;
};

static weft_status null_open(const struct weft_services *services, const void *config,
                             void **context)
{
    (void)config;
    *context = (void *)services;
    return WEFT_OK;
}

static weft_status null_devices(void *context, int *count)
{
    (void)context;
    *count = 1;
    return WEFT_OK;
}

static weft_status null_properties(void *context, int device,
                                   struct weft_net_properties *properties)
{
    (void)context;
    properties->name = "null0";
    properties->memory = WEFT_MEMORY_HOST | WEFT_MEMORY_DEVICE;
    properties->speed = SPEED_MBIT;
    properties->max_recvs = 1;
    properties->max_bytes = SIZE_MAX;
    return device == 0 ? WEFT_OK : WEFT_INVALID_USAGE;
}

static weft_status null_listen(void *context, int device, void *handle, void **listener)
{
    (void)device;
    memset(handle, 0, WEFT_NET_HANDLE_BYTES);
    *listener = context;
    return WEFT_OK;
}

static weft_status null_accept(void *listener, void **link)
{
    (void)listener;
    *link = calloc(1, sizeof(struct link));
    return *link ? WEFT_OK : WEFT_SYSTEM_ERROR;
}

static weft_status null_connect(void *context, int device, void *handle, void **link)
{
    (void)device, (void)handle;
    return null_accept(context, link);
}

/* Without these two, no buffer would be sent from where it lies. */
static weft_status null_register(void *link, void *data, size_t bytes, unsigned memory,
                                 void **region)
{
    (void)data, (void)bytes, (void)memory;
    *region = link;
    return WEFT_OK;
}

static weft_status null_deregister(void *link, void *region)
{
    (void)link, (void)region;
    return WEFT_OK;
}

static weft_status null_send(void *opaque, const void *data, size_t bytes, int tag, void *region,
                             void **request)
{
    struct link *link = opaque;
    size_t *size = &link->requests[link->posted++ % WEFT_NET_MAX_REQUESTS];

    (void)data, (void)tag, (void)region;
    *size = bytes;
    *request = size;
    return WEFT_OK;
}

static weft_status null_recv(void *link, int count, void *const data[], const size_t bytes[],
                             const int tags[], void *const regions[], void **request)
{
    return count == 1 ? null_send(link, data[0], bytes[0], tags[0], regions[0], request)
                      : WEFT_INTERNAL_ERROR;
}

static weft_status null_test(void *request, bool *done, size_t bytes[])
{
    *done = true;
    if (bytes)
        bytes[0] = *(size_t *)request;
    return WEFT_OK;
}

static void null_close_listen(void *listener)
{
    (void)listener;
}

static const struct weft_net_ops null_ops = {
    .size = sizeof(null_ops),
    .devices = null_devices,
    .properties = null_properties,
    .listen = null_listen,
    .connect = null_connect,
    .accept = null_accept,
    .register_memory = null_register,
    .deregister_memory = null_deregister,
    .send = null_send,
    .recv = null_recv,
    .test = null_test,
    .close_send = free,
    .close_recv = free,
    .close_listen = null_close_listen,
};

WEFT_EXPORT const struct weft_component weft_component_net_null = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_NET_ABI,
    .kind = "net",
    .name = "null",
    .priority = 1,
    .summary = "Moves nothing; for benchmarks",
    .open = null_open,
    .ops = &null_ops,
};
