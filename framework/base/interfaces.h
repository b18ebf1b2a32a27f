/* The machine's IP interfaces, and the forms that their addresses take. */
#ifndef WEFT_BASE_INTERFACES_H
#define WEFT_BASE_INTERFACES_H

#include <netinet/in.h>
#include <weft/component.h>

#define WEFT_MAX_INTERFACES 64

union weft_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/**
 * One address per interface that is up and that @p filter allows, best first. The filter is NCCL's:
 * name prefixes joined by commas; a leading ^ excludes them and a leading = makes them exact.
 * After these *count come the interfaces' further addresses, and then an entry with no name. On a
 * host with no link up, those include the addresses of interfaces that are down.
 * @p family is AF_INET, AF_INET6, or AF_UNSPEC for both.
 */
weft_status weft_list_interfaces(const char *filter, int family,
                                 struct weft_interface found[WEFT_MAX_INTERFACES], int *count);

/**
 * Give @p address the IP addresses for a peer to try, from such a list: that of the @p preferred
 * interface, its address of the other family, and then as many of the rest as fit.
 */
void weft_offer_addresses(const struct weft_interface *interfaces, int count, int preferred,
                          struct weft_address *address);

void weft_ip_from_sockaddr(const struct sockaddr *address, uint8_t ip[16]);
socklen_t weft_ip_to_sockaddr(const uint8_t ip[16], uint16_t port, union weft_sockaddr *address);
bool weft_ip_is_v4(const uint8_t ip[16]);
bool weft_ip_is_loopback(const uint8_t ip[16]);

/** The addresses of a connection's two ends. False if it is not connected. */
bool weft_ips_of_socket(int fd, uint8_t own[16], uint8_t peer[16]);

const char *weft_ip_text(const uint8_t ip[16], char text[INET6_ADDRSTRLEN]);

#endif
