#ifndef WEFT_PERF_OPTIONS_H
#define WEFT_PERF_OPTIONS_H

#include "arguments.h"

struct perf_options {
    enum trial_kind kind;
    long ranks; /* 0 if not given */
    size_t min_bytes, max_bytes, step_bytes;
    long factor;
    int type, op, root; /* or ARGUMENT_ALL */
    long iterations, warm_up, grouped, cycles, checks;
    long misalignment, average, timeout;
    long registration, graph_launches, threads, device; /* a device of -1 goes by the local rank */
    const char *accel;                                  /* NULL for the host */
    long gpus, blocking, null_stream;
    bool json, counters;
    const char *rendezvous, *output_file;
};

extern const char perf_usage[];

/** Read the value of --accel. */
int perf_read_accel(struct perf_options *options);

/** Returns 0, or an exit status after saying what is wrong. */
int perf_parse(int argc, char **argv, struct perf_options *options);

#endif
