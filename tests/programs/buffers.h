/*
 * The memory of calls and windows. It is spoilt and freed as early as the manual allows, so that a
 * late use of it shows. On a GPU, copies on the call's stream bring the data and fetch the result.
 */
#ifndef WEFT_PROGRAMS_BUFFERS_H
#define WEFT_PROGRAMS_BUFFERS_H

#include "programs/reference.h"
#include "programs/run.h"

struct buffers {
    char *block;  /* that the call gets */
    char *mirror; /* where it is filled and checked: the block itself, on the host */
    char *litter; /* what a block on a GPU is spoilt with */
    void *registration;
    struct receipt receipt;
    _Atomic unsigned sources; /* of the first receive of a fan-in: those that all have had */
};

static inline struct buffers *buffers_of(const struct run *run, const struct call *call)
{
    return &run->buffers[call - run->program->calls];
}

/* Before the rank's first call, and once no kernel of the process is left. */
void allocate_gpu_memory(struct run *run, int rank);
void free_gpu_memory(struct run *run, int rank);

/* These do nothing for a window on a GPU, or that is gone. */
void allocate_window(struct run *run, int rank, int window);
void free_window(struct run *run, int rank, int window);

/** Only a driver may register memory. */
void prepare_buffers(struct run *run, const struct call *call, bool may_register);

/* For a call on a GPU: before it, and after its group has ended. */
void enqueue_input(struct run *run, const struct call *call);
void enqueue_output(struct run *run, const struct call *call);

/** The call has reported success. */
void check_buffers(struct run *run, const struct call *call, int round);

void release_buffers(struct run *run, const struct call *call);

#endif
