/* Makes a case's calls through NCCL's interface, and checks what they leave. */
#ifndef WEFT_BENCH_GPU_WIDE_CALLS_H
#define WEFT_BENCH_GPU_WIDE_CALLS_H

#include "gpu/wide/cases.h"
#include "nccl/nccl.h"

/* clang-format off */
#define NCCL_CALLS(X) \
    X(CommInitAll) X(CommDestroy) X(GroupStart) X(GroupEnd) X(MemAlloc) X(CommWindowRegister) \
    X(CommWindowDeregister) X(AllReduce) X(AlltoAll) X(AllGather) X(ReduceScatter) X(Broadcast) \
    X(Reduce) X(Gather) X(Scatter) X(Send) X(Recv)
/* clang-format on */
#define NCCL_MEMBER(name) __typeof__(nccl##name) *name; /* NOLINT(bugprone-macro-parentheses) */

extern struct nccl_calls {
    NCCL_CALLS(NCCL_MEMBER)
    NCCL_MEMBER(AlltoAllv) /* NULL in NCCL, whose users make it of sends and receives */
} nccl;

extern struct rank {
    ncclComm_t comm;
    void *stream, *graph;
    char *send, *recv;
} ranks[MOST_RANKS];

void synchronize_ranks(int nranks);

/** One group with every rank's calls. */
void make_calls(const struct bench_case *self);

/** Give every rank inputs that differ from the last ones. */
void fill_inputs(const struct bench_case *self);

/** After one make_calls(): whether both ends and the middle of each block of a result are right. */
bool results_are_right(const struct bench_case *self);

#endif
