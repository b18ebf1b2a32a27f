/*
 * An accelerator opened for checking. A GPU works on pinned memory here, which the host can read.
 */
#ifndef WEFT_CONFORMANCE_ACCEL_BENCH_H
#define WEFT_CONFORMANCE_ACCEL_BENCH_H

#include <weft/accel.h>
#include <weft/instance.h>

#include "conformance/suite.h"

/* What a program of one instruction can take. Jobs cover the larger sizes. */
#define BENCH_PROGRAM_COUNT 4099
#define BENCH_PROGRAM_BYTES 32768

struct bench {
    struct weft_instance *instance;
    const struct weft_accel_ops *ops;
    void *context;
    struct weft_accel_properties properties;
    char *memory;
    void *reports; /* of programs */
};

/** With @p bytes of memory. @p team is NULL for a rank that is alone. */
struct bench bench_begin(const struct subject *subject, struct weft_team *team, size_t bytes);
void bench_end(const struct bench *self);

/* These return when they are done. A program reduces two operands, and has one scalar. */
void bench_copy(const struct bench *self, void *to, const void *from, size_t bytes, bool streaming);
void bench_reduce(const struct bench *self, const struct weft_reduction *reduction);

#endif
