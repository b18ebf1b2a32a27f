/* The context of a verbs transport: its ports and the devices made of them. */
#ifndef WEFT_VERBS_TRANSPORT_H
#define WEFT_VERBS_TRANSPORT_H

#include <weft/net.h>

#include "net_ib/discover.h"
#include "net_ib/scheduler_ops.h"

#define VERBS_MAX_DEVICES 256
#define VERBS_MAX_BYTES ((size_t)1 << 40)

struct verbs_device {
    int count;
    int members[WEFT_NET_MAX_MEMBERS];
    int standbys; /* after those that are counted, best first; a link takes one */
    char name[WEFT_NET_MAX_MEMBERS * IBV_SYSFS_NAME_MAX];
};

struct verbs_transport {
    const struct weft_services *services;
    const struct verbs_config *config;
    const struct verbs_scheduler *scheduler;
    struct verbs_library verbs;
    bool has_peer_memory;

    int port_count;
    struct verbs_port ports[VERBS_MAX_PORTS];
    char detail[1024];

    /* The first port_count devices are the ports. One is complete before the count covers it. */
    pthread_mutex_t fuse_lock;
    _Atomic int device_count;
    struct verbs_device *devices[VERBS_MAX_DEVICES];
};

weft_status verbs_open(const struct weft_services *services, const struct verbs_config *config,
                       const struct verbs_scheduler *scheduler, void **context);
void verbs_close(void *context);
bool verbs_would_open(const void *config);
const char *verbs_detail(void *context);

/** NULL, with the error recorded, if there is no such device. */
const struct verbs_device *verbs_device_at(const struct verbs_transport *transport, int device);

weft_status verbs_devices(void *context, int *count);
weft_status verbs_properties(void *context, int device, struct weft_net_properties *properties);
weft_status verbs_fuse(void *context, int count, const int members[], int *device);
weft_status verbs_bond(void *context, int count, int standbys, const int members[], int *device);

#endif
