/* A job that makes checked calls for as long as a test changes the network under it. */
#ifndef WEFT_TESTS_LOOPING_JOB_H
#define WEFT_TESTS_LOOPING_JOB_H

#include "harness/job.h"

#define LOOPING_COUNT (1 << 18) /* of 4-byte elements in a call */

extern struct looping {
    _Atomic long calls;
    _Atomic bool should_stop;

    /* Of the second NIC, eth1 or mock_1, from rank 0 to rank 1. */
    _Atomic double weight;
    _Atomic uint64_t failovers;
} * looping;

/**
 * Run @p job, whose run() is left out, until its drive() returns. If the environment chooses a GPU,
 * the ranks use its first device. Ranks that are threads each count as a host.
 */
void looping_run(struct job job);

void looping_await_calls(long more);

/** Until a host of the cluster has sent another MiB on @p rail. */
void looping_await_traffic(int host, int rail);

/** The shipped profiles that select @p net, followed by NULL. */
const char *const *profiles_that_select(const char *net);

#endif
