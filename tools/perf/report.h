/* Rank 0's output: nccl-tests' table, or JSON. */
#ifndef WEFT_PERF_REPORT_H
#define WEFT_PERF_REPORT_H

#include <json-c/json.h>
#include <stdio.h>

#include "perf/options.h"

struct perf_timing {
    bool ran;
    double microseconds;
    uint64_t wrong;
};

struct perf_report {
    FILE *file; /* of -J */
    const struct perf_options *options;
    json_object *json, *results; /* NULL for a table */
    json_object *counters;       /* as they were at the start */
    char algorithm[64];
    double bus_sum;
    size_t timings;
    uint64_t wrong;
};

/** This and report_end() are false, after saying so, if the output file cannot be written. */
bool report_begin(struct perf_report *report, weft_comm *comm);

/** @p timings is out of place, then in place. */
void report_row(struct perf_report *report, const struct trial *trial,
                const struct perf_timing timings[2]);

/** @p error is NULL unless a call failed. */
bool report_end(struct perf_report *report, const char *error);

#endif
