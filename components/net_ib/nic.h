/* An open RDMA device. A process has one per device, whichever communicators use it. */
#ifndef WEFT_VERBS_NIC_H
#define WEFT_VERBS_NIC_H

#include <pthread.h>
#include <stdatomic.h>

#include "net_ib/library.h"

struct verbs_registration;

struct verbs_nic {
    struct verbs_nic *next;
    int users;
    struct verbs_library verbs;
    char name[IBV_SYSFS_NAME_MAX];
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr attr;
    bool has_dmabuf;

    pthread_mutex_t cache_lock;
    struct weft_range_node *cache[2][2]; /* by whether they are writable, and relaxed in order */

    _Atomic uint64_t events_read_at;
    _Atomic unsigned port_events;
    _Atomic bool is_dead;
};

weft_status verbs_nic_acquire(const struct weft_services *services,
                              const struct verbs_library *verbs, struct ibv_device *device,
                              struct verbs_nic **nic);
void verbs_nic_release(struct verbs_nic *nic);

/** Returns an errno. @p speed, in Mbit/s, may be NULL. */
int verbs_nic_query_port(const struct verbs_nic *nic, uint8_t port, struct ibv_port_attr *attr,
                         int *speed);

/**
 * Take the device's pending events, unless that was done at @p now already. The context of each CQ
 * and QP must be an _Atomic unsigned, which gets a bit for each type of event fatal to it.
 */
void verbs_nic_read_events(const struct weft_services *services, struct verbs_nic *nic,
                           uint64_t now);

#endif
