/*
 * The clock and the NICs, on SimGrid. Each rank has a NIC on a switch that never blocks. A NIC
 * starts one message after another at its own rate. Those that meet at a receiver share that one's
 * rate, and do not hold up their senders' next ones, as on NICs with a queue pair for each peer.
 */
#ifndef WEFT_BENCH_SIMULATION_NETWORK_H
#define WEFT_BENCH_SIMULATION_NETWORK_H

#include <stddef.h>

/** In place of a NIC: that of a rank which is not simulated. It is never the bottleneck. */
#define NIC_ELSEWHERE (-1)

typedef void event_handler(void *subject);

/** Once for each process. @p first runs at time 0, and this returns when nothing more happens. */
void network_run(int nics, double rate, event_handler *first, void *subject);

/** In microseconds. */
double network_now(void);

void network_schedule(double time, event_handler *handler, void *subject);

/** @p handler runs when the last byte has gone through. */
void network_send(int from, int to, size_t bytes, event_handler *handler, void *subject);

#endif
