/* What the simulated machine takes for each thing. Times are in us, and rates in bytes per us. */
#ifndef WEFT_BENCH_SIMULATION_COSTS_H
#define WEFT_BENCH_SIMULATION_COSTS_H

struct costs {
    double launch;                /* from the end of a kernel to the first step of the next */
    double stage;                 /* for a block to start on a slice of a stage */
    double step;                  /* more, for each step that it has there */
    double load_rate, store_rate; /* of a block */
    double memory_rate;           /* of a GPU, for loads and stores together */
    double local_hop;             /* from a block's last store to a peer GPU seeing its flag */
    double fabric_rate;           /* between a GPU and all others of its host, in each direction */
    double hop;                   /* the same between hosts, without the two below */
    double message;               /* of a proxy's time, at the sender and again at the receiver */
    double nic_rate;              /* in each direction */
};

#endif
