/* The collectives under test: how each library is called, and what must come out. */
#ifndef WEFT_BENCH_WORKLOAD_H
#define WEFT_BENCH_WORKLOAD_H

#include <stdbool.h>
#include <weft/mpi.h>

/** One call on fp32. `total` counts the elements of a rank's larger buffer. */
struct job {
    weft_comm *comm;
    int rank, nranks;
    float *send, *recv;
    size_t total;
};

struct workload {
    const char *name;
    bool splits; /* the larger buffer has a block per rank */
    bool sends_block, receives_block;
    void (*with_mpi)(const struct job *job);
    weft_status (*with_weft)(const struct job *job);
    float (*expected)(const struct job *job, size_t index, unsigned version);
};

extern const struct workload workloads[]; /* ends with a NULL name */

/** Write the input anew, as an application would have. Each @p version has other values. */
void workload_fill(const struct workload *workload, const struct job *job, unsigned version);

size_t workload_count_wrong(const struct workload *workload, const struct job *job,
                            unsigned version);

#endif
