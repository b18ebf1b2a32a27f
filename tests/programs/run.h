/* One run of a program, with or without a fault. */
#ifndef WEFT_PROGRAMS_RUN_H
#define WEFT_PROGRAMS_RUN_H

#include <pthread.h>
#include <stdatomic.h>

#include "programs/program.h"

#define STOP_TIMEOUT_SECONDS 1.0

enum fault_kind {
    FAULT_NONE,
    FAULT_KILL,
    FAULT_STOP,
    FAULT_ABORT,
    FAULT_REVOKE,
    FAULT_KINDS
};

struct fault {
    enum fault_kind kind;
    int comm, rank;
    int step; /* of the rank's driver, which `delay` counts from */
    double delay;
    double stop_seconds; /* 0 lasts until the others have ended */
};

/** Of all runs, shared by their processes. */
struct tally {
    _Atomic long checked, failed; /* calls */
    _Atomic long runs[FAULT_KINDS];
};

/** Shared by the processes of a run. */
struct board {
    _Atomic bool has_id[MOST_COMMS];
    weft_unique_id ids[MOST_COMMS];
    _Atomic int ready_drivers;
    _Atomic int steps[MOST_RANKS]; /* that each driver has taken */
    _Atomic bool has_struck;
};

/** A rank's end of a communicator. */
struct handle {
    weft_comm *comm;
    _Atomic bool is_stopped;   /* the program has revoked or aborted it */
    _Atomic bool is_destroyed; /* or is about to be */
};

struct stream {
    void *handle;
    bool has_failed; /* a host stream reports an error once, whichever call it was of */
};

struct rank {
    pthread_mutex_t lock; /* for what a program must not do to a communicator that is going */
    struct handle handles[MOST_COMMS];
    weft_window *windows[MOST_WINDOWS];
    char *window_memory[MOST_WINDOWS];
    char *gpu_memory[2];                   /* by whether it is from weft_mem_alloc() */
    struct stream streams[2][STREAMS + 1]; /* by whether they are the GPU's */
};

/** What a process has of a run. */
struct run {
    const struct program *program;
    struct fault fault;
    struct board *board;
    struct tally *tally;

    int process;
    pthread_barrier_t meeting;
    struct rank ranks[MOST_RANKS];
    struct buffers *buffers;       /* by call */
    pthread_t drivers[MOST_RANKS]; /* by number; only the process's own are set */
    _Atomic int running_drivers;
};

/** Say what has gone wrong, in @p call unless that is NULL, and end the process. */
_Noreturn void fail(const struct run *run, const struct call *call, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define REQUIRE(run, condition) ((condition) ? (void)0 : fail(run, NULL, "%s is false", #condition))

static inline struct handle *handle_of(struct run *run, const struct call *call)
{
    return &run->ranks[call->rank].handles[call->comm];
}

static inline struct stream *stream_of(struct run *run, const struct call *call)
{
    return &run->ranks[call->rank].streams[is_on_gpu(run->program, call)][call->stream];
}

/** An error is a failure of the run, unless its fault has struck. Returns whether there is none. */
bool succeeded(const struct run *run, const struct call *call, weft_status status);

/** The communicator's error, once it no longer says that it is in progress. */
weft_status await_comm(const struct handle *handle);

/** Revoke it, unless it is gone. Its peers would otherwise wait for calls that were dropped. */
void revoke_comm(struct run *run, int rank, int comm);

#endif
