/* Calls that run together: one by itself, or those of a group. */
#ifndef WEFT_EXEC_HOST_BATCH_H
#define WEFT_EXEC_HOST_BATCH_H

#include "exec_host/comm_queue.h"

struct weft_batch {
    WEFT_ARRAY(struct weft_task) tasks;
    WEFT_ARRAY(struct weft_comm_queue) queues; /* each holds its communicator */
    WEFT_ARRAY(weft_stream) streams;
    bool blocks_caller; /* a call named the NULL stream */
};

/** Run @p task on this thread, allocating nothing. */
weft_status weft_run_alone(struct weft_task *task);

/** Run signed tasks of one communicator, for its worker. */
weft_status weft_run_tasks(struct weft_task *tasks, size_t count);

weft_status weft_batch_add(struct weft_batch *batch, const struct weft_task *task);

/** Only copy @p task into the batch: it gets no queue, and its communicator is not held. */
weft_status weft_batch_keep(struct weft_batch *batch, const struct weft_task *task);

/** Refuse a batch that could never finish. */
weft_status weft_batch_check(const struct weft_batch *batch);

/** Take the batch's place in its communicators' order. It must then be run. */
void weft_batch_issue(struct weft_batch *batch);

/** Run an issued batch to its end. Returns the first error. */
weft_status weft_batch_run(struct weft_batch *batch);

/** Leaves the batch empty. */
void weft_batch_clear(struct weft_batch *batch);

#endif
