#ifndef WEFT_BENCH_SIMULATION_BOUND_H
#define WEFT_BENCH_SIMULATION_BOUND_H

#include <weft/op.h>

#include "cluster/cells.h"
#include "simulation/costs.h"

/** Microseconds that no algorithm can beat on the simulated machine. docs/performance.md has why.
 */
double lower_bound(const struct costs *costs, struct layout layout, enum weft_collective collective,
                   double bytes);

#endif
