/* Who can reach the application's buffers. */
#ifndef WEFT_EXEC_GPU_BUFFERS_H
#define WEFT_EXEC_GPU_BUFFERS_H

#include "comm/task.h"
#include "exec/gpu/fifos.h"
#include "memory/graphs.h"

/** Who may use a buffer where it lies, with no copy through a FIFO. */
struct weft_exposure {
    const struct weft_window *window; /* that holds all of it, or NULL */
    bool to_process;                  /* the other GPUs of this process */
    bool to_net[2];                   /* by whether it sends */
};

#define WEFT_KNOWN_ALLOCATIONS 4

/** What the driver has said during one call or group, of one communicator. All zero is empty. */
struct weft_known_allocations {
    struct {
        void *base;
        size_t bytes;
        unsigned reach;
    } items[WEFT_KNOWN_ALLOCATIONS];
    size_t examined;
    bool is_for_many; /* more than two calls, or the blocks of an uneven one */
};

/** Refuse buffers that the communicator's GPU cannot reach, and note how peers reach the others. */
weft_status weft_examine_buffers(struct weft_task *task, struct weft_known_allocations *known);

/** Have peers map the buffers of an examined task, for as long as @p graph lasts, if they can. */
void weft_lend_to_graph(struct weft_task *task, struct weft_graph *graph);

/** Of a task that has been examined. */
struct weft_exposure weft_exposure_of(const struct weft_task *task, const struct weft_fifos *fifos,
                                      bool is_input);

/** If so, *shift takes an address of this rank's to the one that the other end uses. */
bool weft_is_exposed(const struct weft_comm *comm, const struct weft_fifos *fifos,
                     const struct weft_exposure *exposure, int peer, bool sends, uint64_t *shift);

#endif
