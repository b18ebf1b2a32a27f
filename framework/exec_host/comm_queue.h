/* One communicator's share of a batch: its collectives in order, beside its sends and receives. */
#ifndef WEFT_EXEC_HOST_COMM_QUEUE_H
#define WEFT_EXEC_HOST_COMM_QUEUE_H

#include "diagnosis/stall.h"
#include "exec_host/executor.h"

struct weft_comm_queue {
    struct weft_comm *comm;
    uint64_t ticket;
    struct weft_task *next, *end; /* the batch's tasks, other communicators' among them */
    bool has_p2p;

    bool started, finished;
    struct weft_task *running; /* the collective */
    int peer;                  /* that it waits for */
    struct weft_stall stall;
    double running_since, p2p_since; /* only for a timeline */

    /* While it is put on a GPU. */
    weft_stream stream;
    uint64_t capture;
    bool has_forked; /* its sends and receives are on the side stream */
};

/**
 * Never blocks, except briefly to explain a failure. @p stalled_seconds is how long the batch has
 * made no progress. WEFT_IN_PROGRESS until the queue ends; an error has failed the communicator.
 */
weft_status weft_comm_queue_progress(struct weft_comm_queue *queue, double stalled_seconds,
                                     bool *moved);

#endif
