/* The change in this host's RDMA hardware counters over a run. */
#ifndef WEFT_PERF_COUNTERS_H
#define WEFT_PERF_COUNTERS_H

#include <json-c/json.h>

/** Every counter's value, by DEVICE:PORT/NAME. */
json_object *counters_read(void);

/** Those that have changed since @p before, which is released, with the change. */
json_object *counters_change(json_object *before);

void counters_print(json_object *change);

#endif
