/* A device is one interface, or several that carry its links together. */
#ifndef WEFT_NET_TCP_DEVICE_H
#define WEFT_NET_TCP_DEVICE_H

#include "net_tcp/tcp.h"

weft_status tcp_find_devices(struct tcp *tcp);
void tcp_free_devices(struct tcp *tcp);

/** NULL, with an error of WEFT_INVALID_USAGE, if there is none such. */
const struct tcp_device *tcp_device_at(const struct tcp *tcp, int device);

bool tcp_in_subnet(const uint8_t ip[16], const uint8_t member[16], const uint8_t mask[16]);

/* As in struct weft_net_ops. */
weft_status tcp_devices(void *context, int *count);
weft_status tcp_properties(void *context, int device, struct weft_net_properties *properties);
weft_status tcp_fuse(void *context, int count, const int members[], int *device);
weft_status tcp_bond(void *context, int count, int standbys, const int members[], int *device);

#endif
