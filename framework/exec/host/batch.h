/* Calls that run together: one by itself, or those of a group. */
#ifndef WEFT_EXEC_HOST_BATCH_H
#define WEFT_EXEC_HOST_BATCH_H

#include "exec/host/executor.h"

/** One communicator's share of a batch. */
struct weft_comm_queue {
    struct weft_comm *comm;
    size_t offset, count; /* of the batch's tasks; other communicators' may lie between its own */
    bool has_p2p;
};

struct weft_batch {
    WEFT_ARRAY(struct weft_task) tasks;
    WEFT_ARRAY(struct weft_comm_queue) queues; /* each holds its communicator */
    WEFT_ARRAY(weft_stream) streams;
    WEFT_ARRAY(struct weft_open_call) calls; /* only room, for the tasks on the host */
    bool blocks_caller;                      /* a call named the NULL stream */
    struct weft_completion completion;
};

/** Whether the two are ranks of one communicator. */
static inline bool weft_are_peers(const struct weft_comm *a, const struct weft_comm *b)
{
    return memcmp(&a->wireup.id, &b->wireup.id, sizeof(struct weft_id)) == 0;
}

/** Run @p task on this thread, allocating nothing. The caller holds its communicator. */
weft_status weft_run_alone(struct weft_task *task);

weft_status weft_batch_add(struct weft_batch *batch, const struct weft_task *task);

/** The next task of @p comm from *cursor on that is of @p op_class, with its own rank as peer. */
const struct weft_task *weft_next_to_self(const struct weft_comm *comm,
                                          const struct weft_task *tasks, size_t count,
                                          enum weft_op_class op_class, size_t *cursor);

/** Refuse a batch that could never finish. */
weft_status weft_batch_check(const struct weft_batch *batch);

/** Check a batch of only @p task, and hand it to @p launch. */
weft_status weft_launch_as_batch(const struct weft_task *task,
                                 weft_status (*launch)(struct weft_batch *batch));

/** Whether issuing it would take a communicator past WEFT_MOST_OPEN_CALLS. */
bool weft_batch_must_wait(const struct weft_batch *batch);

/**
 * Take the batch's place in its communicators' order. It must then stay where it is until it has
 * ended. The caller may have set the completion's is_held or is_request.
 */
void weft_batch_issue(struct weft_batch *batch);

/** Move an issued batch along once. Returns whether it has ended. */
bool weft_batch_test(struct weft_batch *batch);

/** Until it has ended, or for @p seconds. Only the application's threads call the wait hooks. */
bool weft_batch_wait(struct weft_batch *batch, double seconds, bool calls_hooks);

/** Somebody has begun to wait for an issued batch, for at most @p seconds without progress. */
void weft_batch_set_timeout(struct weft_batch *batch, double seconds);

/** Of an issued batch: what the first of its calls that is stalled waits for. False if none is. */
bool weft_batch_describe_wait(struct weft_batch *batch, char text[WEFT_MESSAGE_BYTES]);

/** Of a batch that has ended. */
weft_status weft_batch_result(const struct weft_batch *batch);

/** Leaves the batch empty. */
void weft_batch_clear(struct weft_batch *batch);

#endif
