#include "comm/bond.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/error.h"
#include "base/log.h"

/* Fill in what the net knows of nic->device. */
static weft_status describe(const struct weft_module *net, struct weft_nic *nic)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };

    weft_status status = net->ops.net.properties(net->context, nic->device, &properties);
    snprintf(nic->name, sizeof(nic->name), "%s", properties.name ? properties.name : net->name);
    nic->memory = properties.memory;
    nic->members = (struct weft_members){ .count = 1, .devices = { nic->device } };
    if (properties.member_count > 0) {
        nic->members.count = MIN(properties.member_count, WEFT_NET_MAX_MEMBERS);
        memcpy(nic->members.devices, properties.members, sizeof(properties.members));
    }
    return status;
}

weft_status weft_nic_remake(const struct weft_net_ops *ops, void *context,
                            const struct weft_nic *nic, int *device)
{
    const struct weft_members *members = &nic->members;

    *device = members->devices[0];
    if (members->count == 1)
        return WEFT_OK;
    if (ops->bond)
        return ops->bond(context, members->count, members->standbys, members->devices, device);
    if (ops->fuse)
        return ops->fuse(context, members->count, members->devices, device);
    *device = nic->device; /* which the net has fused by itself */
    return WEFT_OK;
}

static void add_standbys(const struct weft_nics *nics, struct weft_nic *bond)
{
    struct weft_members *members = &bond->members;
    unsigned needed = bond->gdr[0] || bond->gdr[1] ? bond->memory : WEFT_MEMORY_HOST;

    for (const struct weft_nic *each = nics->standbys; each < nics->standbys + nics->standby_count;
         each++) {
        if ((each->memory & needed) != needed)
            continue;
        for (int i = 0; i < each->members.count && members->count < WEFT_NET_MAX_MEMBERS; i++) {
            members->devices[members->count++] = each->members.devices[i];
            members->standbys++;
        }
    }
}

/* Gather in @p bond the items from @p first on that fit in @p width. Returns the next item. */
static int gather(const struct weft_nics *nics, int first, int width, struct weft_nic *bond)
{
    struct weft_members *members = &bond->members;
    int next = first + 1;

    *bond = nics->items[first];
    for (; next < nics->count && members->count + nics->items[next].members.count <= width;
         next++) {
        const struct weft_nic *nic = &nics->items[next];
        for (int i = 0; i < nic->members.count; i++)
            members->devices[members->count++] = nic->members.devices[i];
        bond->memory &= nic->memory;
        bond->gdr[0] &= nic->gdr[0];
        bond->gdr[1] &= nic->gdr[1];
    }
    return next;
}

static weft_status make(const struct weft_module *net, struct weft_nic *bond)
{
    struct weft_members members = bond->members;

    weft_status status = weft_nic_remake(&net->ops.net, net->context, bond, &bond->device);
    if (status == WEFT_OK)
        status = describe(net, bond);
    bond->members = members;
    return status;
}

/* Messages take turns on the bonds, so if there must be several, they are equally wide. */
static int bond_width(const struct weft_nics *nics)
{
    int total = 0;

    for (int i = 0; i < nics->count; i++)
        total += nics->items[i].members.count;
    return total ? howmany(total, howmany(total, WEFT_NET_MAX_MEMBERS)) : 0;
}

weft_status weft_nics_bond(const struct weft_module *net, struct weft_nics *nics)
{
    weft_status status = WEFT_OK;
    int kept = 0;

    for (int i = 0; i < nics->count && status == WEFT_OK; i++)
        status = describe(net, &nics->items[i]);
    for (int i = 0; i < nics->standby_count && status == WEFT_OK; i++)
        status = describe(net, &nics->standbys[i]);
    for (int i = 0; i < nics->of_host_count && status == WEFT_OK; i++)
        status = describe(net, &nics->of_host[i].nic);
    if (status != WEFT_OK || (!net->ops.net.bond && !net->ops.net.fuse))
        return status;

    int width = bond_width(nics);
    for (int first = 0, next; first < nics->count; first = next) {
        struct weft_nic bond;
        next = gather(nics, first, width, &bond);
        add_standbys(nics, &bond);
        bool is_new = bond.members.count > nics->items[first].members.count;
        if (is_new && make(net, &bond) != WEFT_OK) {
            weft_log(net->ops.net.bond ? WEFT_LOG_WARN : WEFT_LOG_INFO,
                     "%s and the NICs beside it cannot stand in for each other: %s",
                     nics->items[first].name, weft_error_text());
            while (first < next)
                nics->items[kept++] = nics->items[first++];
        } else {
            nics->items[kept++] = bond;
        }
    }
    nics->count = kept;
    return WEFT_OK;
}
