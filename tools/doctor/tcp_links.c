#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/instance.h>
#include <weft/net.h>

#include "doctor/checks.h"

#define MAX_LINKS 32
#define ETHERNET_MTU 1500
#define LEAST_USUAL_MTU 1280

struct link {
    char name[IF_NAMESIZE];
    bool has_carrier;
    int mtu, mbits;
    const struct ifaddrs *address; /* its first of IPv4, or NULL */
};

static struct link examine(const char *name, int probe, const struct ifaddrs *addresses)
{
    struct ethtool_value carrier = { .cmd = ETHTOOL_GLINK };
    struct ifreq request = { .ifr_data = (char *)&carrier };
    struct link link = { .address = addresses };

    snprintf(link.name, sizeof(link.name), "%s", name);
    memcpy(request.ifr_name, link.name, sizeof(link.name));
    if (ioctl(probe, SIOCETHTOOL, &request) == 0)
        link.has_carrier = carrier.data;
    else
        link.has_carrier =
            ioctl(probe, SIOCGIFFLAGS, &request) == 0 && request.ifr_flags & IFF_RUNNING;
    link.mtu = ioctl(probe, SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : ETHERNET_MTU;
    while (link.address &&
           (!link.address->ifa_addr || link.address->ifa_addr->sa_family != AF_INET ||
            strcmp(link.address->ifa_name, name) != 0))
        link.address = link.address->ifa_next;
    return link;
}

static in_addr_t ip_of(const struct sockaddr *address)
{
    return ((const struct sockaddr_in *)address)->sin_addr.s_addr;
}

/* Linux goes by the higher of an interface's value and that of "all". */
static long ipv4_setting(const char *interface, const char *name)
{
    long value = 0;
    char text[128];

    for (int i = 0; i < 2; i++) {
        snprintf(text, sizeof(text), "/proc/sys/net/ipv4/conf/%s/%s", i ? interface : "all", name);
        FILE *file = fopen(text, "re");
        if (file && fgets(text, sizeof(text), file))
            value = MAX(value, strtol(text, NULL, 10));
        if (file)
            fclose(file);
    }
    return value;
}

/* The source address that the routes give a neighbour. Connecting a UDP socket sends nothing. */
static in_addr_t source_towards_subnet(const struct ifaddrs *own)
{
    in_addr_t mask = ip_of(own->ifa_netmask);
    struct sockaddr_in address = { AF_INET, htons(9), { ip_of(own->ifa_addr) ^ htonl(1) }, { 0 } };
    socklen_t length = sizeof(address);
    int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (!(address.sin_addr.s_addr & ~mask) || !~(address.sin_addr.s_addr | mask))
        address.sin_addr.s_addr ^= ~mask & htonl(2); /* not the subnet's first or last */
    bool is_routed = connect(probe, (struct sockaddr *)&address, length) == 0 &&
                     getsockname(probe, (struct sockaddr *)&address, &length) == 0;
    close(probe);
    return is_routed ? address.sin_addr.s_addr : INADDR_ANY;
}

static const struct link *sharer_of(const struct link *link, const struct link *links, int count)
{
    for (const struct link *each = links; each < links + count; each++)
        if (each != link && each->address &&
            !((ip_of(each->address->ifa_addr) ^ ip_of(link->address->ifa_addr)) &
              ip_of(link->address->ifa_netmask)))
            return each;
    return NULL;
}

/* Returns whether all is well. */
static bool check_route(const struct link *link, const struct link *links, int count)
{
    if (!link->address || !~ip_of(link->address->ifa_netmask))
        return true;
    const struct link *sharer = sharer_of(link, links, count);
    in_addr_t source = source_towards_subnet(link->address);

    if (sharer && !ipv4_setting(link->name, "arp_ignore") &&
        !ipv4_setting(link->name, "arp_filter"))
        say(WARNING, "route",
            "%s shares a subnet with %s, which may answer ARP for it and take its "
            "traffic; set net.ipv4.conf.all.arp_ignore=1",
            link->name, sharer->name);
    else if (sharer && ipv4_setting(link->name, "rp_filter") == 1 &&
             source != ip_of(link->address->ifa_addr))
        say(WARNING, "route",
            "%s shares a subnet with %s, and without a routing rule of its own it "
            "drops what arrives; set net.ipv4.conf.all.rp_filter=2",
            link->name, sharer->name);
    else if (!sharer && source != ip_of(link->address->ifa_addr))
        say(WARNING, "route", "%s route leads to the subnet of %s; check `ip route`",
            source == INADDR_ANY ? "no" : "another interface's", link->name);
    else
        return true;
    return false;
}

static void check_link(const struct link *link, const struct link *links, int count)
{
    const struct link *widest = links;
    bool is_any_up = false;

    for (const struct link *each = links; each < links + count; each++) {
        widest = each->mtu > widest->mtu ? each : widest;
        is_any_up |= each->has_carrier;
    }
    note(WARNING, "MTU", link->name, "%d", link->mtu);
    note(WARNING, "NIC", link->name, link->has_carrier ? "%d Mbit/s" : "no carrier", link->mbits);
    if (!link->has_carrier) {
        say(is_any_up ? WARNING : FAILURE, "carrier",
            "%s has no carrier; check its cable and the port at the other end", link->name);
        return;
    }
    bool is_narrow = link->mtu < widest->mtu || link->mtu < LEAST_USUAL_MTU;
    if (link->mtu < widest->mtu)
        say(WARNING, "MTU",
            "%s has %d and %s has %d; a peer or switch with another MTU drops large "
            "packets, so check with `weft perf links`",
            link->name, link->mtu, widest->name, widest->mtu);
    else if (is_narrow)
        say(WARNING, "MTU", "%s has only %d, which slows it; raise it with `ip link set %s mtu %d`",
            link->name, link->mtu, link->name, ETHERNET_MTU);
    if (check_route(link, links, count) && !is_narrow)
        say(FINE, "link", "%s has a carrier and a route, and MTU %d", link->name, link->mtu);
}

void check_tcp_links(void)
{
    struct weft_net_properties device = { .size = sizeof(device) };
    struct weft_instance *tcp = NULL;
    struct ifaddrs *addresses = NULL;
    struct link links[MAX_LINKS];
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int count = 0;

    if (probe >= 0 && getifaddrs(&addresses) == 0 &&
        weft_instance_open("net", "tcp", "{\"net\": {\"tcp\": {\"merge_nics\": false}}}", &tcp) ==
            WEFT_OK)
        while (count < MAX_LINKS &&
               ((const struct weft_net_ops *)tcp->ops)->properties(tcp->context, count, &device) ==
                   WEFT_OK) {
            links[count] = examine(device.name, probe, addresses);
            links[count++].mbits = device.speed;
        }
    for (int i = 0; i < count; i++)
        if (strcmp(links[i].name, "lo") != 0)
            check_link(&links[i], links, count);
    weft_instance_close(tcp);
    freeifaddrs(addresses);
    if (probe >= 0)
        close(probe);
}
