/* The shape of a communicator: its ranks, their hosts, and what joins them. */
#ifndef WEFT_LAYOUT_H
#define WEFT_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Where a rank is in the cluster, as the topo component sees it. A rate is 0 if it is unknown. */
struct weft_location {
    /** From 0. The GPUs of one fabric domain reach each other's memory. For CPUs it is the host. */
    int domain;

    /**
     * From 0, or -1 in a job of one host. Ranks of the same rail use the corresponding NIC on their
     * hosts. Ranks that share a NIC have the same `nic`, which no other host has.
     */
    int rail, nic;

    int nic_mbits;  /* of all the NICs that it uses */
    int peer_mbits; /* to the slowest other GPU of its domain */
};

/** All but rank and crowded is the same on every rank. */
struct weft_layout {
    size_t size;
    int rank, nranks;
    int nhosts, nprocesses;
    const int *host_of;    /* per rank, from 0; ranks of a host can share memory */
    const int *process_of; /* per rank, from 0 */
    const char *arch;      /* the accelerator's architecture: "host", "gfx942:sramecc+", ... */
    bool host_memory;      /* the CPU can load and store the buffers */
    bool symmetric;        /* symmetric windows are supported */
    bool crowded;          /* this host has more ranks than cores for them */

    /* The two P2P flags: NULL if one holds for all pairs of ranks on a host, or else why not. */
    const char *p2p_too_far;   /* rules out direct access to the peers' memory */
    const char *p2p_incapable; /* rules out symmetric windows too */

    /** Per rank. NULL where there is no machine to ask about, as in `weft config check`. */
    const struct weft_location *location_of;
};

#ifdef __cplusplus
}
#endif

#endif
