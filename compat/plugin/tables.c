/* The exported table of each version. The build says which component and host they are for. */
#include <stdlib.h>
#include <sys/param.h>

#include "plugin/adapter.h"

#ifndef PLUGIN_COMPONENT
#define PLUGIN_COMPONENT "ib"
#define PLUGIN_NAME "Weft-IB"
#define PLUGIN_FOR_RCCL 0
#endif

#define MAX_RECVS 8
#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

static const struct adapter_identity identity = { PLUGIN_COMPONENT, PLUGIN_NAME, PLUGIN_FOR_RCCL };

static int class_in(const struct nccl_net_config *config)
{
    return config ? config->traffic_class : NCCL_NET_UNSET;
}

/* Versions 11 and 12. A context is a copy of the communicator's configuration. */

static weft_status make_context(int version, void **context, const struct nccl_net_config *config,
                                nccl_logger *logger)
{
    *context = NULL; /* NCCL 2.28 calls finalize even after a failure */
    weft_status status = adapter_init(&identity, version, logger);
    if (status != WEFT_OK)
        return status;
    struct nccl_net_config *kept = malloc(sizeof(*kept));
    if (!kept)
        return adapter_refuse(WEFT_SYSTEM_ERROR, "out of memory");
    kept->traffic_class = class_in(config);
    *context = kept;
    adapter_hold(1);
    return WEFT_OK;
}

static weft_status init_v12(void **context, uint64_t id, struct nccl_net_config *config,
                            nccl_logger *logger, nccl_profiler *profiler)
{
    (void)id, (void)profiler;
    return make_context(12, context, config, logger);
}

static weft_status init_v11(void **context, uint64_t id, struct nccl_net_config *config,
                            nccl_logger *logger, nccl_profiler *profiler)
{
    (void)id, (void)profiler;
    return make_context(11, context, config, logger);
}

static weft_status finalize(void *context)
{
    if (context)
        adapter_hold(-1);
    free(context);
    return WEFT_OK;
}

static weft_status set_attributes(void *context, struct nccl_net_attributes *attributes)
{
    (void)context, (void)attributes;
    return WEFT_OK;
}

static weft_status listen_v11(void *context, int device, void *handle, void **listener)
{
    (void)context;
    return adapter_listen(device, handle, listener);
}

static weft_status connect_v11(void *context, int device, void *handle, void **link, void **offload)
{
    (void)offload;
    return adapter_connect(device, class_in(context), handle, link);
}

static weft_status fuse_v12(int *device, struct nccl_members_v12 *members)
{
    return adapter_fuse(device, members->count, members->devices, LENGTH(members->devices));
}

/* Older versions */

#define SINCE_V8(all)                                                                              \
    .name = (all).name, .pci_path = (all).pci_path, .guid = (all).guid, .memory = (all).memory,    \
    .shares_regions = (all).shares_regions, .speed = (all).speed, .port = (all).port,              \
    .max_links = (all).max_links, .max_recvs = (all).max_recvs

#define SINCE_V9(all)                                                                              \
    SINCE_V8(all), .force_flush = (all).force_flush, .members = first_members(&(all).members),     \
                   .max_bytes = (all).max_bytes,                                                   \
                   .max_collective_bytes = (all).max_collective_bytes

static struct nccl_members_v9 first_members(const struct nccl_members_v12 *all)
{
    struct nccl_members_v9 first = { .count = MIN(all->count, LENGTH(first.devices)) };

    for (int i = 0; i < first.count; i++)
        first.devices[i] = all->devices[i];
    return first;
}

static weft_status properties_v11(int device, struct nccl_properties_v11 *properties)
{
    struct nccl_properties_v12 all;
    weft_status status = adapter_properties(device, &all);

    if (status == WEFT_OK)
        *properties = (struct nccl_properties_v11){ SINCE_V9(all), .max_batch = all.max_batch };
    return status;
}

static weft_status properties_v9(int device, struct nccl_properties_v9 *properties)
{
    struct nccl_properties_v12 all;
    weft_status status = adapter_properties(device, &all);

    if (status == WEFT_OK)
        *properties = (struct nccl_properties_v9){ SINCE_V9(all) };
    return status;
}

static weft_status properties_v8(int device, struct nccl_properties_v8 *properties)
{
    struct nccl_properties_v12 all;
    weft_status status = adapter_properties(device, &all);

    if (status == WEFT_OK)
        *properties = (struct nccl_properties_v8){ SINCE_V8(all) };
    return status;
}

static weft_status fuse_v9(int *device, struct nccl_members_v9 *members)
{
    return adapter_fuse(device, members->count, members->devices, LENGTH(members->devices));
}

static weft_status init_v10(nccl_logger *logger, nccl_profiler *profiler)
{
    (void)profiler;
    return adapter_init(&identity, 10, logger);
}

static weft_status init_v9(nccl_logger *logger)
{
    return adapter_init(&identity, 9, logger);
}

static weft_status init_v8(nccl_logger *logger)
{
    return adapter_init(&identity, 8, logger);
}

static weft_status connect_v10(int device, struct nccl_net_config *config, void *handle,
                               void **link, void **offload)
{
    return connect_v11(config, device, handle, link, offload);
}

static weft_status connect_v8(int device, void *handle, void **link, void **offload)
{
    return connect_v11(NULL, device, handle, link, offload);
}

static weft_status send_v9(void *link, void *data, size_t bytes, int tag, void *region,
                           void **request)
{
    return adapter_send(link, data, bytes, tag, region, NULL, request);
}

static weft_status recv_v9(void *link, int count, void **data, size_t *bytes, int *tags,
                           void **regions, void **request)
{
    return adapter_recv(link, count, data, bytes, tags, regions, NULL, request);
}

static weft_status send_v8(void *link, void *data, int bytes, int tag, void *region, void **request)
{
    return adapter_send(link, data, (size_t)bytes, tag, region, NULL, request);
}

static weft_status recv_v8(void *link, int count, void **data, int *bytes, int *tags,
                           void **regions, void **request)
{
    size_t sizes[MAX_RECVS];

    for (int i = 0; i < count && i < MAX_RECVS; i++)
        sizes[i] = (size_t)MAX(bytes[i], 0);
    return adapter_recv(link, count, data, sizes, tags, regions, NULL, request);
}

/* clang-format off */
#define IN_EVERY_VERSION                                                                           \
    .name = PLUGIN_NAME, .devices = adapter_devices,                                               \
    .setup = { adapter_accept, adapter_register, adapter_register_dmabuf, adapter_deregister },    \
    .finish = { adapter_flush, adapter_test, adapter_close_send, adapter_close_recv,               \
                adapter_close_listen, NULL, NULL }

WEFT_EXPORT const struct nccl_net_v8 ncclNetPlugin_v8 = {
    IN_EVERY_VERSION, .init = init_v8, .properties = properties_v8, .listen = adapter_listen,
    .connect = connect_v8, .send = send_v8, .recv = recv_v8,
};

WEFT_EXPORT const struct nccl_net_v9 ncclNetPlugin_v9 = {
    IN_EVERY_VERSION, .init = init_v9, .properties = properties_v9, .listen = adapter_listen,
    .connect = connect_v8, .send = send_v9, .recv = recv_v9, .fuse = fuse_v9,
};

WEFT_EXPORT const struct nccl_net_v10 ncclNetPlugin_v10 = {
    IN_EVERY_VERSION, .init = init_v10, .properties = properties_v9, .listen = adapter_listen,
    .connect = connect_v10, .send = adapter_send, .recv = adapter_recv, .fuse = fuse_v9,
};

WEFT_EXPORT const struct nccl_net_v11 ncclNetPlugin_v11 = {
    IN_EVERY_VERSION, .init = init_v11, .properties = properties_v11, .listen = listen_v11,
    .connect = connect_v11, .send = adapter_send, .recv = adapter_recv, .fuse = fuse_v9,
    .finalize = finalize, .set_attributes = set_attributes,
};

WEFT_EXPORT const struct nccl_net_v12 ncclNetPlugin_v12 = {
    IN_EVERY_VERSION, .init = init_v12, .properties = adapter_properties, .listen = listen_v11,
    .connect = connect_v11, .send = adapter_send, .recv = adapter_recv, .fuse = fuse_v12,
    .finalize = finalize, .set_attributes = set_attributes,
};
/* clang-format on */
