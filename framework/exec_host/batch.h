/* Calls that run together: one by itself, or those of a group. */
#ifndef WEFT_EXEC_HOST_BATCH_H
#define WEFT_EXEC_HOST_BATCH_H

#include "exec_host/executor.h"

/** One communicator's share of a batch. */
struct weft_comm_queue {
    struct weft_comm *comm;
    size_t offset, count; /* of the batch's tasks; other communicators' may lie between its own */
    bool has_p2p;

    /* While it is put on a GPU. */
    struct weft_task *first, *next, *end;
    bool started, finished;
    weft_stream stream;
    uint64_t capture;
    bool has_forked; /* its sends and receives are on the side stream */
};

struct weft_batch {
    WEFT_ARRAY(struct weft_task) tasks;
    WEFT_ARRAY(struct weft_comm_queue) queues; /* each holds its communicator */
    WEFT_ARRAY(weft_stream) streams;
    bool blocks_caller; /* a call named the NULL stream */
    struct weft_completion completion;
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

/**
 * Take the batch's place in its communicators' order. It must then stay where it is until it has
 * ended. The caller may have set the completion's is_held or is_request.
 */
void weft_batch_issue(struct weft_batch *batch);

/** Move an issued batch along once. Returns whether it has ended. */
bool weft_batch_test(struct weft_batch *batch, double now);

/** Until it has ended, or for @p seconds. Only the application's threads call the wait hooks. */
bool weft_batch_wait(struct weft_batch *batch, double seconds, bool calls_hooks);

/** Of a batch that has ended. */
weft_status weft_batch_result(const struct weft_batch *batch);

/** Leaves the batch empty. */
void weft_batch_clear(struct weft_batch *batch);

#endif
