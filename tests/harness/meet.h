#ifndef WEFT_TESTS_MEET_H
#define WEFT_TESTS_MEET_H

#include "base/clock.h"
#include "harness/job.h"

/**
 * Wait, once per job, until all ranks are here. Its argument must be test_shared(sizeof(int)).
 * Unlike after a barrier, no rank is still in a call that the communicator's failure could end.
 */
static inline void meet_outside_weft(const struct rank *self)
{
    _Atomic int *arrived = (_Atomic int *)self->argument;

    for (++*arrived; *arrived < self->nranks;)
        weft_sleep(1e-3);
}

#endif
