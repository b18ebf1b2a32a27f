/* Which ports a GPU or a host rank uses. Ports are named by their index in the machine. */
#ifndef WEFT_TOPO_NICS_H
#define WEFT_TOPO_NICS_H

#include "topo/machine.h"

struct nic_choice {
    const int *local; /* in the caller's array, which has room for every port */
    int count;        /* of local ports; 0 leaves all the rest 0 */
    int sharers;      /* the GPUs or ranks that are local to the first */
    int start, width;
};

/** By bandwidth, and then by nearness. */
bool topo_is_better_path(const struct path *a, const struct path *b);

/**
 * The ends of @p kind with the most bandwidth from @p from, and of those the nearest. Returns their
 * number, and lists them in @p found unless that is NULL.
 */
int topo_local_set(const struct machine *machine, const struct node *from, enum node_kind kind,
                   int *found);

struct nic_choice topo_choose_for_gpu(const struct machine *machine, const struct node *gpu,
                                      int policy, int *local);

/** For the rank that is number @p turn of the @p sharers that have the local ports of @p cpu. */
struct nic_choice topo_choose_for_host(const struct machine *machine, const struct node *cpu,
                                       int turn, int sharers, int *local);

static inline int topo_channel_port(const struct nic_choice *choice, int channel)
{
    return choice->local[(choice->start + channel % choice->width) % choice->count];
}

/** How many of the chosen ports it takes to fill the GPU's own link; *sum is their bandwidth. */
int topo_count_by_bandwidth(const struct node *gpu, const struct nic_choice *choice, float *sum);

/** The channels that RCCL would open to a peer on another host, and to one on this host. */
int topo_net_channels(const struct machine *machine, const struct node *gpu,
                      const struct nic_choice *choice);
int topo_peer_channels(const struct machine *machine, const struct node *gpu,
                       const struct node *peer);

#endif
