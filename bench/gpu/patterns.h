/* The calls that the GPU benchmarks time, with their inputs and the results that they must give. */
#ifndef WEFT_BENCH_GPU_PATTERNS_H
#define WEFT_BENCH_GPU_PATTERNS_H

#include <stdbool.h>

#include "nccl/nccl.h"

#define MAX_RANKS 16

/* clang-format off */
#define NCCL_CALLS(X) \
    X(GetUniqueId) X(CommInitRank) X(CommInitAll) X(CommDestroy) X(GroupStart) X(GroupEnd) \
    X(AllReduce) X(AlltoAll) X(AllGather) X(ReduceScatter) X(Broadcast) X(Reduce) X(Send) X(Recv)
/* clang-format on */
#define NCCL_MEMBER(name) __typeof__(nccl##name) *name; /* NOLINT(bugprone-macro-parentheses) */

struct library {
    NCCL_CALLS(NCCL_MEMBER)
    ncclComm_t comms[MAX_RANKS];
};

enum pattern {
    ALL_TO_ALL,
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    BROADCAST,
    REDUCE,
    SEND_NEXT, /* and receive from the last */
    SEND_ALL,  /* grouped sends and receives with every rank */
    PATTERNS
};

extern const char *const pattern_names[PATTERNS];

struct workload {
    enum pattern pattern;
    ncclDataType_t type; /* fp32 or bf16 */
    int nranks;
    int distance; /* to the next rank */
    size_t bytes; /* of a rank's larger buffer */
    int pieces;   /* above 1, an all-reduce is a group of so many calls */
};

void library_open(struct library *library, const char *path);

/** Allocate every rank's stream and buffers on the current GPU. */
void patterns_open(int nranks, size_t most_bytes);

void *stream_of(int rank);
void synchronize_ranks(int nranks);

/** One group that holds every rank's part. */
void pattern_call(const struct library *library, struct workload workload);

/** One rank's part, for a group of the caller's. */
void pattern_call_rank(const struct library *library, struct workload workload, int rank);

/** Give every rank inputs that differ from the last ones. */
void pattern_fill(struct workload workload);

/** Whether every result is that of the last inputs. */
bool pattern_is_right(struct workload workload);

/** The same of one rank. Several threads may each ask about their own. */
bool pattern_is_right_on(struct workload workload, int rank);

#endif
