/* What the topo component decides for a communicator: each rank's NICs, and the two P2P flags. */
#ifndef WEFT_COMM_PLACEMENT_H
#define WEFT_COMM_PLACEMENT_H

#include "comm/bond.h"
#include "comm/comm.h"

/** What a rank has found, for all the others. Plain bytes. */
struct weft_verdict {
    uint8_t widths[WEFT_MAX_LISTED]; /* how many NICs, by the order of nets on its info */
    int32_t too_far, incapable;      /* a peer that fails the flag, or -1 */
    char path[4];                    /* to the one that is too far */
    int32_t lowest_peer;             /* the lowest rank of its fabric domain that it knows of */
    int32_t first_of_host;
    uint32_t nic_key;
    struct weft_location location; /* without the two numbers that take all ranks to find */
};

struct weft_placement {
    struct weft_nics nics[WEFT_MAX_LISTED];
    char too_far[200], incapable[200]; /* the layout points here */
    bool *is_direct;                   /* per rank: this one may use its GPU's memory */
    bool *is_capable;                  /* likewise, however far: enough for a window */
    struct weft_location *locations;   /* per rank; the layout points here */
    struct weft_verdict verdicts[];    /* per rank */
};

/** The best open topo component, or NULL: then a rank uses each net's first device. */
struct weft_module *weft_topo_of(const struct weft_runtime *runtime);

/** For a caller that cannot do without one. */
weft_status weft_fail_no_topo(const struct weft_runtime *runtime);

/** Where this thread runs. */
void weft_seat_find(const struct weft_accel *accel, struct weft_topo_seat *seat);

/** The devices of an open net component, to free. */
weft_status weft_ports_list(const struct weft_module *net, struct weft_topo_port **ports,
                            int *count);

/**
 * Make comm->placement, with this rank's NICs and verdict. @p seats has every rank's. With a
 * @p file, the host is the machine that it describes. With @p for_host, the verdicts of the host's
 * other ranks are filled in too, and those of the other hosts are taken to be like them.
 */
weft_status weft_place(struct weft_comm *comm, const struct weft_topo_seat *seats, const char *file,
                       bool for_host);

/** This rank's NICs on @p net, which joins it to some peer. */
const struct weft_nics *weft_nics_on(const struct weft_comm *comm, const struct weft_module *net);

/** Once all verdicts are in, set the layout's locations, its P2P flags and whether it is symmetric.
 */
void weft_placement_conclude(struct weft_comm *comm);

#endif
