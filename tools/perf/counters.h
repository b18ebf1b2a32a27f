/* The change in this host's counters of RDMA ports, interfaces and TCP over a run. */
#ifndef WEFT_PERF_COUNTERS_H
#define WEFT_PERF_COUNTERS_H

#include <json-c/json.h>

/** Every counter's value, by DEVICE:PORT/NAME, INTERFACE/NAME or tcp/NAME. */
json_object *counters_read(void);

/** Those that have changed since @p before, which is released, with the change. */
json_object *counters_change(json_object *before);

void counters_print(json_object *change);

#endif
