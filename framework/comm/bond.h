/*
 * A rank's NICs on one net, and the bond that the net makes of them: one device, within which the
 * net shares traffic by what each NIC delivers, and moves it off a NIC that fails.
 */
#ifndef WEFT_COMM_BOND_H
#define WEFT_COMM_BOND_H

#include "loader/module.h"

#define WEFT_MAX_RAILS 32
#define WEFT_MAX_STANDBYS (WEFT_NET_MAX_MEMBERS - 1)

/** Devices of a net that are not fused. The last few stand by. */
struct weft_members {
    int count, standbys;
    int devices[WEFT_NET_MAX_MEMBERS];
};

struct weft_nic {
    int device;
    char name[128];
    unsigned memory; /* WEFT_MEMORY_* */
    bool gdr[2];     /* may it receive into, and send from, this rank's GPU */
    struct weft_members members;
};

struct weft_rail_nic {
    int rail;
    struct weft_nic nic;
};

/** By rising device number. None if the net leads to no peer. */
struct weft_nics {
    int count;
    struct weft_nic items[WEFT_MAX_RAILS];
    int standby_count;
    struct weft_nic standbys[WEFT_MAX_STANDBYS]; /* best first */
    char reason[160];

    /* With separate_rails, all the host's ports, near or not. They are never bonded. */
    int of_host_count;
    struct weft_rail_nic of_host[WEFT_MAX_RAILS];

    /* Of the ports that were chosen, before any bonding. */
    int rail;     /* of the first */
    int mbits;    /* of all together */
    uint32_t key; /* equal for ranks of a host that chose the same ones */
};

/** Replace the items by as few bonds of them as the net can make, which is usually one. */
weft_status weft_nics_bond(const struct weft_module *net, struct weft_nics *nics);

/** Make the device of @p nic again, in another @p context of the same net. */
weft_status weft_nic_remake(const struct weft_net_ops *ops, void *context,
                            const struct weft_nic *nic, int *device);

#endif
