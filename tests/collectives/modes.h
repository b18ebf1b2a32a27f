/* The ways in which a job can run, each forced by settings. */
#ifndef WEFT_TESTS_MODES_H
#define WEFT_TESTS_MODES_H

#include "harness/job.h"

enum memory {
    MALLOC,
    MEM_ALLOC,
    MIXED /* ranks differ */
};

struct mode {
    const char *name;
    const char *settings;
    enum memory memory;
    const char *all_reduce; /* the algorithm of a 4 KiB all-reduce on 3 ranks or more */
    const char *net;
};

extern const struct mode modes[]; /* ends with a NULL name */

/** Add a test per mode to @p suite; @p run gets the mode. */
void modes_add(const char *suite, void (*run)(const void *mode));

#endif
