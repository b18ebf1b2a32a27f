/* One report for many nodes. */
#ifndef WEFT_DOCTOR_CLUSTER_H
#define WEFT_DOCTOR_CLUSTER_H

#include <json-c/json.h>
#include <stdbool.h>

/** The JSON of `weft doctor`. @p reports has one for each rank, or null; it gets sorted by host. */
json_object *compare_nodes(json_object *reports);

void print_cluster(json_object *cluster, bool names_nodes);

#endif
