/* Finds the ports that a transport may use. */
#ifndef WEFT_VERBS_DISCOVER_H
#define WEFT_VERBS_DISCOVER_H

#include "net_ib/gid.h"

#define VERBS_MAX_PORTS 32

struct verbs_port {
    struct verbs_nic *nic;
    uint8_t number;
    struct ibv_port_attr attr;
    struct ibv_gid_entry gid;
    int speed;
    char *function_path; /* in sysfs; NULL for a device in software */
    char *pci_path;      /* the same for all of a card's functions */
    int pci_port;
    int rail, plane;
};

/** The active ports that the settings allow; at least one. */
weft_status verbs_discover(const struct weft_services *services, const struct verbs_config *config,
                           const struct verbs_library *verbs,
                           struct verbs_port ports[VERBS_MAX_PORTS], int *port_count);

#endif
