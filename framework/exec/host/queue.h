/*
 * Runs calls one at a time, in the order of their issue, through the algorithms chosen for them.
 * A communicator has one queue for its collectives, puts, signals and waits. Sends and receives
 * that a component serves have one for each peer and direction.
 */
#ifndef WEFT_EXEC_HOST_QUEUE_H
#define WEFT_EXEC_HOST_QUEUE_H

#include "exec/host/open_call.h"

/** All zero is ready for use. */
struct weft_call_queue {
    struct weft_list calls;
    bool is_running; /* its first call has started */
    struct weft_motion motion;
    double timed_since; /* from weft_task_note_start() */
};

static inline void weft_queue_post(struct weft_call_queue *queue, struct weft_open_call *call)
{
    call->is_queued = true;
    weft_list_append(&queue->calls, &call->in_queue);
}

/** Never blocks, except briefly to explain the error that it returns. */
weft_status weft_queue_progress(struct weft_call_queue *queue, double now, bool *moved);

/** Stop the running call, and forget all. The links must be closed next. */
void weft_queue_cancel(struct weft_call_queue *queue);

#endif
