/* The JSON of ranks, jobs and records as text for people, and for Prometheus. */
#ifndef WEFT_TOOLS_STATUS_VIEWS_H
#define WEFT_TOOLS_STATUS_VIEWS_H

#include "json_text.h"

void print_process(json_object *process);
void print_node(json_object *node);
void print_jobs(json_object *jobs);
void print_records(json_object *records);

/** Takes the JSON of a node, of one process, or of its jobs. */
void print_metrics(json_object *any);

#endif
