#include "net_ib/transport.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "net_ib/peer_memory.h"

static bool are_one_kind(const struct verbs_transport *transport, int a, int b)
{
    return transport->ports[a].attr.link_layer == transport->ports[b].attr.link_layer;
}

/* The @p standbys follow the @p count own ports among the members. */
static weft_status add_device(struct verbs_transport *transport, int count, const int members[],
                              int standbys, int *index)
{
    if (transport->device_count == VERBS_MAX_DEVICES)
        return transport->services->fail(WEFT_INVALID_USAGE, 0,
                                         "there are %d devices already; reuse a fused one",
                                         VERBS_MAX_DEVICES);
    struct verbs_device *device = calloc(1, sizeof(*device));
    if (!device)
        return transport->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot add a device");

    uint64_t seen = 0;
    for (int i = 0; i < count; i++) {
        size_t used = strlen(device->name);
        if (seen >> members[i] & 1)
            continue;
        seen |= UINT64_C(1) << members[i];
        device->members[device->count++] = members[i];
        snprintf(device->name + used, sizeof(device->name) - used, "%s%s", used ? "+" : "",
                 transport->ports[members[i]].nic->name);
    }
    for (int i = count; i < count + standbys; i++)
        if (!(seen >> members[i] & 1) && are_one_kind(transport, members[0], members[i]))
            device->members[device->count + device->standbys++] = members[i];
    transport->devices[transport->device_count] = device;
    *index = transport->device_count++;
    return WEFT_OK;
}

static void describe(struct verbs_transport *transport, const struct verbs_port *port)
{
    static const char *const kinds[] = { [IBV_GID_TYPE_IB] = "InfiniBand",
                                         [IBV_GID_TYPE_ROCE_V1] = "RoCE v1",
                                         [IBV_GID_TYPE_ROCE_V2] = "RoCE v2" };
    size_t used = strlen(transport->detail);
    char address[INET6_ADDRSTRLEN];

    snprintf(transport->detail + used, sizeof(transport->detail) - used, "%s%s:%d (%s, GID %u, %s)",
             used ? " " : "", port->nic->name, port->number,
             kinds[MIN(port->gid.gid_type, IBV_GID_TYPE_ROCE_V2)], port->gid.gid_index,
             verbs_gid_text(&port->gid.gid, address));
}

static void check_range(const struct verbs_transport *transport)
{
    const char *text = transport->config->address_range;
    struct verbs_range range;

    if (!verbs_range_parse(text, &range))
        transport->services->log(WEFT_LOG_WARN,
                                 "address_range (NCCL_IB_ADDR_RANGE) is \"%s\", not address/bits; "
                                 "ignoring it",
                                 text);
    else
        for (int i = 0; i < transport->port_count; i++)
            if (!verbs_range_holds(&range, &transport->ports[i].gid.gid))
                transport->services->log(WEFT_LOG_WARN,
                                         "%s has no GID in address_range (NCCL_IB_ADDR_RANGE) %s, "
                                         "so it uses another",
                                         transport->ports[i].nic->name, text);
}

weft_status verbs_open(const struct weft_services *services, const struct verbs_config *config,
                       const struct verbs_scheduler *scheduler, void **context)
{
    if (config->disable)
        return services->fail(WEFT_INVALID_USAGE, 0, "disable (NCCL_IB_DISABLE) is set");
    struct verbs_transport *transport = calloc(1, sizeof(*transport));
    if (!transport)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    transport->services = services;
    transport->config = config;
    transport->scheduler = scheduler;
    pthread_mutex_init(&transport->fuse_lock, NULL);

    weft_status status = verbs_library_load(services, config->library, &transport->verbs);
    if (status == WEFT_OK)
        status = verbs_discover(services, config, &transport->verbs, transport->ports,
                                &transport->port_count);
    for (int i = 0, index; i < transport->port_count && status == WEFT_OK; i++) {
        status = add_device(transport, 1, &i, 0, &index);
        describe(transport, &transport->ports[i]);
    }
    if (status != WEFT_OK) {
        verbs_close(transport);
        return status;
    }
    verbs_library_prepare_for_forks(services, &transport->verbs);
    check_range(transport);
    transport->has_peer_memory =
        config->assume_peer_memory > 0 || verbs_has_peer_memory(&transport->verbs);
    services->log(WEFT_LOG_INFO, "RDMA ports: %s", transport->detail);
    *context = transport;
    return WEFT_OK;
}

void verbs_close(void *context)
{
    struct verbs_transport *transport = context;

    for (int i = 0; i < transport->device_count; i++)
        free(transport->devices[i]);
    for (int i = 0; i < transport->port_count; i++) {
        free(transport->ports[i].function_path);
        free(transport->ports[i].pci_path);
        verbs_nic_release(transport->ports[i].nic);
    }
    pthread_mutex_destroy(&transport->fuse_lock);
    free(transport);
}

bool verbs_would_open(const void *config)
{
    return !((const struct verbs_config *)config)->disable;
}

const char *verbs_detail(void *context)
{
    return ((struct verbs_transport *)context)->detail;
}

const struct verbs_device *verbs_device_at(const struct verbs_transport *transport, int device)
{
    if (device >= 0 && device < transport->device_count)
        return transport->devices[device];
    transport->services->fail(WEFT_INVALID_USAGE, 0, "there is no RDMA device %d, only 0 to %d",
                              device, transport->device_count - 1);
    return NULL;
}

weft_status verbs_devices(void *context, int *count)
{
    *count = ((struct verbs_transport *)context)->device_count;
    return WEFT_OK;
}

weft_status verbs_properties(void *context, int device, struct weft_net_properties *properties)
{
    const struct verbs_transport *transport = context;
    const struct verbs_device *found = verbs_device_at(transport, device);

    if (!found)
        return WEFT_INVALID_USAGE;
    const struct verbs_port *first = &transport->ports[found->members[0]];
    struct weft_net_properties all = {
        .size = properties->size,
        .name = found->name,
        .pci_path = first->pci_path,
        .memory = WEFT_MEMORY_HOST | WEFT_MEMORY_DMABUF |
                  (transport->has_peer_memory ? WEFT_MEMORY_DEVICE : 0U),
        .max_recvs = WEFT_NET_MAX_RECVS,
        .max_bytes = VERBS_MAX_BYTES,
        .guid = first->nic->attr.sys_image_guid,
        .port = first->pci_port,
        .max_links = first->nic->attr.max_qp,
        .shares_regions = true,
        .has_rail = first->rail >= 0 || first->plane >= 0,
        .rail = first->rail,
        .plane = first->plane,
        .member_count = device < transport->port_count ? 0 : found->count,
    };
    for (int i = 0; i < found->count; i++) {
        const struct verbs_port *port = &transport->ports[found->members[i]];
        all.members[i] = found->members[i];
        all.speed += port->speed;
        if (!port->nic->has_dmabuf)
            all.memory &= ~(unsigned)WEFT_MEMORY_DMABUF;
    }
    memcpy(properties, &all, MIN(properties->size, sizeof(all)));
    return WEFT_OK;
}

static weft_status check_members(const struct verbs_transport *transport, int count, int standbys,
                                 const int members[])
{
    const struct weft_services *services = transport->services;

    if (standbys < 0 || count <= standbys || count > WEFT_NET_MAX_MEMBERS)
        return services->fail(WEFT_INVALID_USAGE, 0, "a fused device has 1 to %d ports, not %d",
                              WEFT_NET_MAX_MEMBERS, count);
    for (int i = 0; i < count; i++) {
        if (members[i] < 0 || members[i] >= transport->port_count)
            return services->fail(WEFT_INVALID_USAGE, 0, "cannot fuse port %d; there are 0 to %d",
                                  members[i], transport->port_count - 1);
        if (i < count - standbys && !are_one_kind(transport, members[0], members[i]))
            return services->fail(WEFT_INVALID_USAGE, 0,
                                  "cannot fuse %s and %s, as one is InfiniBand and one RoCE; "
                                  "choose one kind with hca (NCCL_IB_HCA)",
                                  transport->ports[members[0]].nic->name,
                                  transport->ports[members[i]].nic->name);
    }
    return WEFT_OK;
}

weft_status verbs_bond(void *context, int count, int standbys, const int members[], int *device)
{
    struct verbs_transport *transport = context;

    weft_status status = check_members(transport, count, standbys, members);
    if (status != WEFT_OK)
        return status;
    pthread_mutex_lock(&transport->fuse_lock);
    status = add_device(transport, count - standbys, members,
                        transport->config->failover ? standbys : 0, device);
    pthread_mutex_unlock(&transport->fuse_lock);
    return status;
}

weft_status verbs_fuse(void *context, int count, const int members[], int *device)
{
    const struct verbs_transport *transport = context;

    if (count > 1 && !transport->config->merge_nics)
        return transport->services->fail(
            WEFT_INVALID_USAGE, 0,
            "cannot fuse ports while merge_nics (NCCL_IB_MERGE_NICS) is off");
    return verbs_bond(context, count, 0, members, device);
}
