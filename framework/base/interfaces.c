#include "base/interfaces.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/text.h"

static const uint8_t v4_prefix[12] = { [10] = 0xff, [11] = 0xff };

bool weft_ip_is_v4(const uint8_t ip[16])
{
    return memcmp(ip, v4_prefix, sizeof(v4_prefix)) == 0;
}

void weft_ip_from_sockaddr(const struct sockaddr *address, uint8_t ip[16])
{
    const union weft_sockaddr *any = (const union weft_sockaddr *)address;
    if (address->sa_family == AF_INET6) {
        memcpy(ip, &any->v6.sin6_addr, 16);
    } else {
        memcpy(ip, v4_prefix, sizeof(v4_prefix));
        memcpy(ip + sizeof(v4_prefix), &any->v4.sin_addr, 4);
    }
}

socklen_t weft_ip_to_sockaddr(const uint8_t ip[16], uint16_t port, union weft_sockaddr *address)
{
    if (weft_ip_is_v4(ip)) {
        address->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
        memcpy(&address->v4.sin_addr, ip + sizeof(v4_prefix), 4);
        return sizeof(address->v4);
    }
    address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
    memcpy(&address->v6.sin6_addr, ip, 16);
    return sizeof(address->v6);
}

const char *weft_ip_text(const uint8_t ip[16], char text[INET6_ADDRSTRLEN])
{
    if (weft_ip_is_v4(ip))
        return inet_ntop(AF_INET, ip + sizeof(v4_prefix), text, INET6_ADDRSTRLEN);
    return inet_ntop(AF_INET6, ip, text, INET6_ADDRSTRLEN);
}

bool weft_ips_of_socket(int fd, uint8_t own[16], uint8_t peer[16])
{
    union weft_sockaddr ends[2] = { 0 };

    if (getsockname(fd, &ends[0].any, &(socklen_t){ sizeof(*ends) }) != 0 ||
        getpeername(fd, &ends[1].any, &(socklen_t){ sizeof(*ends) }) != 0)
        return false;
    weft_ip_from_sockaddr(&ends[0].any, own);
    weft_ip_from_sockaddr(&ends[1].any, peer);
    return true;
}

static bool filter_allows(const char *filter, const char *name)
{
    bool exclude = *filter == '^';
    filter += exclude;
    bool exact = *filter == '=';
    filter += exact;

    char item[64];
    if (!*filter)
        return true;
    while (weft_next_item(&filter, ',', item, sizeof(item)))
        if (strncmp(name, item, strlen(item) + exact) == 0)
            return !exclude;
    return exclude;
}

enum preference {
    INFINIBAND,
    ORDINARY,
    VIRTUAL,
    LOOPBACK,
    PREFERENCES
};

static enum preference preference_of(const struct ifaddrs *entry)
{
    if (entry->ifa_flags & IFF_LOOPBACK)
        return LOOPBACK;
    if (filter_allows("docker,virbr,br-,cni,flannel,podman,lxc,tun", entry->ifa_name))
        return VIRTUAL;
    return fnmatch("ib*", entry->ifa_name, 0) == 0 ? INFINIBAND : ORDINARY;
}

static bool has_address(const struct ifaddrs *entry, int family)
{
    const union weft_sockaddr *address = (const union weft_sockaddr *)entry->ifa_addr;
    if (!address || (family && address->any.sa_family != family))
        return false;
    /* A link-local address needs a scope that means nothing to a peer. */
    return address->any.sa_family == AF_INET ||
           (address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

bool weft_ip_is_loopback(const uint8_t ip[16])
{
    return weft_ip_is_v4(ip) ? ip[12] == 127 : memcmp(ip, &in6addr_loopback, 16) == 0;
}

static struct weft_interface describe(const struct ifaddrs *entry, bool last_resort)
{
    struct weft_interface interface = { .last_resort = last_resort };

    snprintf(interface.name, sizeof(interface.name), "%s", entry->ifa_name);
    weft_ip_from_sockaddr(entry->ifa_netmask ? entry->ifa_netmask : entry->ifa_addr,
                          interface.mask);
    weft_ip_from_sockaddr(entry->ifa_addr, interface.ip);
    return interface;
}

/* getifaddrs lists IPv4 first. An interface's own address is its first that a peer may reach. */
static void add_address(const struct ifaddrs *entry, bool last_resort, struct weft_interface *found,
                        int *count)
{
    struct weft_interface added = describe(entry, last_resort);
    int index = 0;
    int end = *count;

    while (index < *count && strcmp(found[index].name, added.name) != 0)
        index++;
    while (*found[end].name)
        end++;
    if (index == *count && index < WEFT_MAX_INTERFACES - 1) {
        end = MIN(end, WEFT_MAX_INTERFACES - 2);
        memmove(&found[index + 1], &found[index], (size_t)(end - index) * sizeof(*found));
        found[(*count)++] = added;
    } else if (index < *count && !weft_ip_is_loopback(added.ip)) {
        if (weft_ip_is_loopback(found[index].ip))
            found[index] = added;
        else if (end < WEFT_MAX_INTERFACES - 1)
            found[end] = added;
    }
}

/* The host's link may come up while the job starts, and peers must then know where to dial. */
static void add_addresses_to_come(const struct ifaddrs *list, const char *filter, int family,
                                  struct weft_interface *found)
{
    int end = 0;

    if (!found->last_resort && !weft_ip_is_loopback(found->ip))
        return;
    while (*found[end].name)
        end++;
    for (const struct ifaddrs *entry = list; entry && end < WEFT_MAX_INTERFACES - 1;
         entry = entry->ifa_next)
        if (has_address(entry, family) && !(entry->ifa_flags & IFF_UP) &&
            preference_of(entry) < VIRTUAL && filter_allows(filter, entry->ifa_name))
            found[end++] = describe(entry, false);
}

static weft_status refuse_interfaces(const char *filter, int family, const char *refused)
{
    const char *having = family == AF_INET    ? " with an IPv4 address (socket.family)"
                         : family == AF_INET6 ? " with an IPv6 address (socket.family)"
                                              : "";

    if (!*refused)
        return weft_fail(WEFT_SYSTEM_ERROR, 0, "no interface is up%s; run `ip link set lo up`",
                         having);
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "socket.ifname (NCCL_SOCKET_IFNAME) is \"%s\", which allows none of the "
                     "interfaces that are up%s:%s",
                     filter, having, refused);
}

weft_status weft_list_interfaces(const char *filter, int family,
                                 struct weft_interface found[WEFT_MAX_INTERFACES], int *count)
{
    struct ifaddrs *list;
    char refused[256] = "";

    if (getifaddrs(&list) != 0)
        return weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot list interfaces; check ulimit -n");
    memset(found, 0, WEFT_MAX_INTERFACES * sizeof(*found));
    *count = 0;
    for (enum preference wanted = 0; wanted < PREFERENCES; wanted++) {
        if (wanted == LOOPBACK && *count > 0)
            break;
        for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
            if (!has_address(entry, family) || !(entry->ifa_flags & IFF_UP) ||
                preference_of(entry) != wanted)
                continue;
            if (filter_allows(filter, entry->ifa_name))
                add_address(entry, wanted == VIRTUAL && (!*filter || *filter == '^'), found, count);
            else if (!strstr(refused, entry->ifa_name))
                weft_append(refused, sizeof(refused), " %s", entry->ifa_name);
        }
    }
    add_addresses_to_come(list, filter, family, found);
    freeifaddrs(list);
    return *count > 0 ? WEFT_OK : refuse_interfaces(filter, family, refused);
}

static void offer(struct weft_address *address, const struct weft_interface *interface)
{
    for (int i = 0; i < address->count; i++)
        if (memcmp(address->ips[i], interface->ip, 16) == 0)
            return;
    if (address->count < WEFT_MAX_ADDRESSES)
        memcpy(address->ips[address->count++], interface->ip, 16);
}

void weft_offer_addresses(const struct weft_interface *interfaces, int count, int preferred,
                          struct weft_address *address)
{
    const struct weft_interface *first = &interfaces[preferred % count];
    const struct weft_interface *other_family = interfaces + count;

    address->count = 0;
    offer(address, first);
    while (*other_family->name && (strcmp(other_family->name, first->name) != 0 ||
                                   weft_ip_is_v4(other_family->ip) == weft_ip_is_v4(first->ip)))
        other_family++;
    if (*other_family->name)
        offer(address, other_family);
    for (int i = 1; i < count; i++)
        if (!interfaces[(preferred + i) % count].last_resort)
            offer(address, &interfaces[(preferred + i) % count]);
    for (const struct weft_interface *further = interfaces + count; *further->name; further++)
        if (!further->last_resort)
            offer(address, further);
    for (int i = 1; i < count; i++)
        offer(address, &interfaces[(preferred + i) % count]);
}
