/* Runs the plans as GPUs and their proxies would, moving no data. */
#ifndef WEFT_BENCH_SIMULATION_GPUS_H
#define WEFT_BENCH_SIMULATION_GPUS_H

#include "simulation/costs.h"
#include "simulation/folding.h"

struct run {
    struct costs costs;
    const struct weft_fifos *fifos;
    bool is_on_one_gpu; /* whose memory all ranks share, as in bench/cluster */
    int calls;          /* one after another */
};

/**
 * The microseconds that the slowest rank takes for the call. Of several calls it gives the mean
 * after the first, as the benchmark does. Once for each process.
 */
double gpus_run(const struct folded_job *job, const struct run *run);

#endif
