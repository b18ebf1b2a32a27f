#include "net_tcp/device.h"

#include <errno.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/framing/framing.h"

#define UNKNOWN_SPEED 10000
#define MOST_SLOWER 8 /* times than the fastest; one beyond is taken for a management port */

/* From the driver, as sysfs may show the interfaces of another network namespace. */
static int speed_of(const char *interface)
{
    struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
    struct ifreq request = { .ifr_data = (char *)&settings };
    int any_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
    /* ethtool_cmd_speed() overflows an int where the speed is unknown. */
    uint32_t speed = ioctl(any_socket, SIOCETHTOOL, &request) == 0
                         ? (uint32_t)settings.speed_hi << 16 | settings.speed
                         : 0;
    if (any_socket >= 0)
        close(any_socket);
    return speed > 0 && speed < INT_MAX / TCP_MAX_INTERFACES ? (int)speed : UNKNOWN_SPEED;
}

bool tcp_in_subnet(const uint8_t ip[16], const uint8_t member[16], const uint8_t mask[16])
{
    for (int i = 0; i < 16; i++)
        if ((ip[i] ^ member[i]) & mask[i])
            return false;
    return true;
}

static void add_interface(struct tcp *tcp, int index)
{
    const struct weft_interface *base = &tcp->services->interfaces[index];
    struct tcp_interface *added = &tcp->interfaces[tcp->interface_count];
    size_t used = strlen(tcp->detail);
    char path[64];

    for (const struct tcp_interface *each = tcp->interfaces; each < added; each++)
        if (strcmp(each->base->name, base->name) == 0)
            return;
    snprintf(path, sizeof(path), "/sys/class/net/%s/device", base->name);
    *added = (struct tcp_interface){ base, index, speed_of(base->name), realpath(path, NULL),
                                     .has_carrier = true };
    for (struct tcp_interface *each = tcp->interfaces; each < added; each++)
        if (tcp_in_subnet(base->ip, each->base->ip, each->base->mask))
            each->shares_subnet = added->shares_subnet = true;
    snprintf(tcp->detail + used, sizeof(tcp->detail) - used, "%s%s", used ? " " : "", base->name);
    tcp->interface_count++;
}

/* False if it is full. */
static bool add_member(const struct tcp *tcp, struct tcp_device *device, int interface,
                       bool is_standby)
{
    size_t used = strlen(device->name);

    for (int i = 0; i < device->count; i++)
        if (device->members[i] == interface)
            return true;
    if (device->count == WEFT_NET_MAX_MEMBERS)
        return false;
    device->members[device->count++] = interface;
    if (is_standby)
        device->standbys++;
    else
        snprintf(device->name + used, sizeof(device->name) - used, "%s%s", used ? "+" : "",
                 tcp->interfaces[interface].base->name);
    return true;
}

static weft_status add_device(struct tcp *tcp, const struct tcp_device *device)
{
    if (tcp->device_count == TCP_MAX_DEVICES)
        return tcp->services->fail(WEFT_INVALID_USAGE, 0, "tcp has room for only %d devices",
                                   TCP_MAX_DEVICES);
    struct tcp_device *kept = malloc(sizeof(*kept));
    if (!kept)
        return tcp->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot add a device");
    *kept = *device;
    tcp->devices[tcp->device_count] = kept;
    tcp->device_count++;
    return WEFT_OK;
}

/* A user who says how to group or share out NICs needs them one by one. */
static bool should_merge(const struct tcp *tcp)
{
    const struct weft_services *services = tcp->services;

    return tcp->config->merge_nics && (services->is_set(services, "net.tcp.merge_nics") ||
                                       !(services->is_set(services, "topo.fuse") ||
                                         services->is_set(services, "topo.merge_level") ||
                                         services->is_set(services, "topo.netdevs_policy")));
}

weft_status tcp_find_devices(struct tcp *tcp)
{
    const struct weft_services *services = tcp->services;
    bool is_member[TCP_MAX_INTERFACES] = { false };
    struct tcp_device merged = { 0 };
    int fastest = 0;

    for (int i = 0; i < services->interface_count && tcp->interface_count < TCP_MAX_INTERFACES; i++)
        if (i == 0 || !services->interfaces[i].last_resort) /* would take traffic from real NICs */
            add_interface(tcp, i);
    for (int i = 0; i < tcp->interface_count; i++)
        fastest = MAX(fastest, tcp->interfaces[i].speed);
    for (int i = 0; i < tcp->interface_count && should_merge(tcp); i++)
        is_member[i] =
            tcp->interfaces[i].speed * MOST_SLOWER >= fastest && add_member(tcp, &merged, i, false);

    bool is_merged = merged.count > 1;
    weft_status status = is_merged ? add_device(tcp, &merged) : WEFT_OK;
    for (int i = 0; i < tcp->interface_count && status == WEFT_OK; i++) {
        struct tcp_device single = { 0 };
        add_member(tcp, &single, i, false);
        if (!is_merged || !is_member[i])
            status = add_device(tcp, &single);
    }
    return status;
}

void tcp_free_devices(struct tcp *tcp)
{
    for (int i = 0; i < tcp->interface_count; i++)
        free(tcp->interfaces[i].pci_path);
    for (int i = 0; i < tcp->device_count; i++)
        free(tcp->devices[i]);
}

const struct tcp_device *tcp_device_at(const struct tcp *tcp, int device)
{
    if (device >= 0 && device < tcp->device_count)
        return tcp->devices[device];
    tcp->services->fail(WEFT_INVALID_USAGE, 0, "tcp has no device %d, only: %s", device,
                        tcp->detail);
    return NULL;
}

weft_status tcp_devices(void *context, int *count)
{
    *count = ((struct tcp *)context)->device_count;
    return WEFT_OK;
}

weft_status tcp_properties(void *context, int device, struct weft_net_properties *properties)
{
    const struct tcp *tcp = context;
    const struct tcp_device *found = tcp_device_at(tcp, device);
    int speed = 0;

    if (!found)
        return WEFT_INVALID_USAGE;
    for (int i = 0; i < found->count - found->standbys; i++)
        speed += tcp->interfaces[found->members[i]].speed;
    framed_properties(found->name, speed, properties);
    properties->pci_path = tcp->interfaces[found->members[0]].pci_path;
    properties->member_count = found->part_count;
    memcpy(properties->members, found->parts, sizeof(properties->members));
    return WEFT_OK;
}

/* Every standby is kept, since only some may share a subnet with a peer's. */
weft_status tcp_bond(void *context, int count, int standbys, const int members[], int *device)
{
    struct tcp *tcp = context;
    struct tcp_device fused = { 0 };
    bool fits = standbys >= 0 && count > standbys && count <= WEFT_NET_MAX_MEMBERS;

    for (int i = 0; fits && i < count; i++) {
        const struct tcp_device *part = tcp_device_at(tcp, members[i]);
        if (!part)
            return WEFT_INVALID_USAGE;
        bool is_standby = i >= count - standbys;
        int before = fused.count;
        for (int j = 0; j < part->count - part->standbys; j++)
            fits &= add_member(tcp, &fused, part->members[j], is_standby) || is_standby;
        if (fused.count > before && !is_standby)
            fused.parts[fused.part_count++] = members[i];
    }
    if (!fits)
        return tcp->services->fail(WEFT_INVALID_USAGE, 0, "a device has 1 to %d interfaces",
                                   WEFT_NET_MAX_MEMBERS);
    pthread_mutex_lock(&tcp->lock);
    *device = tcp->device_count;
    weft_status status = add_device(tcp, &fused);
    pthread_mutex_unlock(&tcp->lock);
    return status;
}

weft_status tcp_fuse(void *context, int count, const int members[], int *device)
{
    return tcp_bond(context, count, 0, members, device);
}
