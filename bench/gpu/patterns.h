/* The calls that versus-nccl times, with their inputs and the results that they must give. */
#ifndef WEFT_BENCH_GPU_PATTERNS_H
#define WEFT_BENCH_GPU_PATTERNS_H

#include <stdbool.h>

#include "nccl/nccl.h"

#define MAX_RANKS 8
#define MAX_BYTES ((size_t)128 << 20)

/* clang-format off */
#define NCCL_CALLS(X) \
    X(CommInitAll) X(CommDestroy) X(GroupStart) X(GroupEnd) X(AllReduce) X(AlltoAll) \
    X(AllGather) X(ReduceScatter) X(Broadcast) X(Reduce) X(Send) X(Recv)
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
    int nranks;
    size_t bytes; /* of a rank's larger buffer */
};

/** Allocate every rank's stream and buffers on the current GPU. @p type is fp32 or bf16. */
void patterns_open(ncclDataType_t type);

void *stream_of(int rank);
void synchronize_ranks(int nranks);

/** One group that holds every rank's part. */
void pattern_call(const struct library *library, struct workload workload);

/** Give every rank inputs that differ from the last ones. */
void pattern_fill(struct workload workload);

/** Whether every result is that of the last inputs. */
bool pattern_is_right(struct workload workload);

#endif
