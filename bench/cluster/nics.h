/*
 * Runs the emulated NICs' kernel. It runs only while calls are timed, since some of the driver's
 * calls wait for every kernel. Work is put on the streams behind a gate first, so that the threads'
 * contention for the driver is not timed.
 */
#ifndef WEFT_BENCH_CLUSTER_NICS_H
#define WEFT_BENCH_CLUSTER_NICS_H

#include "cluster/plugin/plugin.h"

enum stamp {
    STAMP_FIRST,
    STAMP_LAST
};

/** No kernel of the benchmark's own runs for longer than @p patience_s. */
void nics_open(int count, int blocks_per_nic, int bytes_per_ns, double patience_s,
               struct seat (*seat)(void));

/** The us from posting a short message to its completion, with nothing else going on. */
double nics_latency(void);

/** What follows on @p stream waits for the next nics_run(). */
void nics_add_gate(void *stream);

void nics_add_stamp(void *stream, int rank, enum stamp which);

/** Open the gates, and run until each rank has both stamps. Gives the most us between two. */
double nics_run(void);

#endif
