/*
 * Makes the threads of one process look like the ranks of several hosts. A rank's thread, and all
 * that it starts, see their own host in the environment and their own NIC in the plugin.
 */
#ifndef WEFT_BENCH_CLUSTER_HOSTS_H
#define WEFT_BENCH_CLUSTER_HOSTS_H

#include "cluster/cells.h"
#include "cluster/plugin/plugin.h"

/**
 * NCCL takes a host's ranks for the one GPU that they are, and would send through one of them. With
 * @p nccl_channels, it is given the rings and trees that it finds where each GPU has a NIC.
 */
void hosts_open(struct layout layout, int nccl_channels);

int host_of(int rank);

void become_rank(int rank);

struct seat seat_of_thread(void);

/** Both libraries are to load the plugin that this program has, and keep to loopback. */
void hosts_set_environment(void);

#endif
