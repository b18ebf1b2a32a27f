/* What the simulated machine takes for each thing. Times are in us, and rates in bytes per us. */
#ifndef WEFT_BENCH_SIMULATION_COSTS_H
#define WEFT_BENCH_SIMULATION_COSTS_H

struct costs {
    double launch;      /* from the end of a kernel to the first step of the next */
    double stage;       /* for a block to start on a slice of a stage */
    double block_rate;  /* at which a block reads */
    double memory_rate; /* at which all blocks of a GPU read */
    double local_hop;   /* from a block's last store to a peer GPU seeing its flag */
    double fabric_rate; /* from a GPU to all others of its host */
    double hop;         /* the same between hosts, without the two below */
    double message;     /* of a proxy's time, at the sender and again at the receiver */
    double nic_rate;    /* in each direction */
};

#endif
