/* The machine's IP interfaces, and the forms that their addresses take. */
#ifndef WEFT_BASE_INTERFACES_H
#define WEFT_BASE_INTERFACES_H

#include <netinet/in.h>
#include <weft/component.h>

#define WEFT_MAX_INTERFACES 32

union weft_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/**
 * One address per interface that is up and that @p filter allows, best first. The filter is NCCL's:
 * name prefixes joined by commas; a leading ^ excludes them and a leading = makes them exact.
 */
weft_status weft_find_interfaces(const char *filter,
                                 struct weft_interface found[WEFT_MAX_INTERFACES], int *count);

void weft_ip_from_sockaddr(const struct sockaddr *address, uint8_t ip[16]);
socklen_t weft_ip_to_sockaddr(const uint8_t ip[16], uint16_t port, union weft_sockaddr *address);
bool weft_ip_is_v4(const uint8_t ip[16]);
const char *weft_ip_text(const uint8_t ip[16], char text[INET6_ADDRSTRLEN]);

#endif
