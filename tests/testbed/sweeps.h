/* What the parent sends. Each takes a struct mode as the testbed's argument. */
#ifndef WEFT_TESTS_SWEEPS_H
#define WEFT_TESTS_SWEEPS_H

#include "testbed/testbed.h"

/** A way in which a job can run, forced by settings. */
struct mode {
    const char *name;
    const char *settings;
    enum testbed_memory memory;
    const char *all_reduce; /* the algorithm of a 4 KiB all-reduce on 3 ranks or more */
    int shapes;             /* how many of the matrix's six sizes to try per cell; 0 is all */
    int steps;              /* of a random sequence */
    int largest;            /* count there, as a power of two */
};

/** Every collective, type and operator; empty, odd, misaligned and in place; from each root in
 * turn. */
void sweep_matrix(struct testbed *testbed);

/** Every collective in each call mode: grouped or not, on several streams, captured, managed. */
void sweep_call_modes(struct testbed *testbed);

/** Seeded random bursts of calls. SEED=N runs another. */
void sweep_sequences(struct testbed *testbed);

/** Each kind of call, on more than 2^20 elements. */
void sweep_long_calls(struct testbed *testbed);

/** Back-to-back calls of changing size, kind and data, a hundred between checks. */
void sweep_stress(struct testbed *testbed);

#endif
