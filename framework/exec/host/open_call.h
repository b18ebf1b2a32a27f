/* A task on the CPU, from its issue to its end. All of these need the executor's lock. */
#ifndef WEFT_EXEC_HOST_OPEN_CALL_H
#define WEFT_EXEC_HOST_OPEN_CALL_H

#include "base/hash_table.h"
#include "diagnosis/stall.h"
#include "exec/host/completion.h"
#include "transfer/flow.h"

struct weft_open_call {
    struct weft_task *task;
    struct weft_completion *completion;
    struct weft_registration *regions; /* of its buffers, for the nets that register */
    struct weft_list_node in_queue;

    /* For the watch. */
    struct weft_list_node among_open;
    struct weft_stall stall;
    bool is_queued;  /* behind a call that has yet to end, so it cannot stall */
    bool is_awaited; /* so `awaited_timeout` replaces its completion's */
    double awaited_timeout;
    const struct weft_motion *motion; /* it does not stall while this moves; or NULL */
    const struct weft_flow *flow;     /* it fails if this closes; or NULL */

    union {
        struct weft_work work; /* of a send or a receive without a tag */
        struct {
            struct weft_hash_node in_table;
            uint64_t number;   /* of a send among its peer's, or of a receive among all */
            bool is_unmatched; /* of a receive */
        } tagged;
    };
};

#define WEFT_FIRST_CALL(list) WEFT_FIRST(list, struct weft_open_call, in_queue)

static inline bool weft_call_is_held(const struct weft_open_call *call)
{
    return atomic_load_explicit(&call->completion->is_held, memory_order_acquire);
}

static inline size_t weft_message_bytes(const struct weft_call *call)
{
    return call->count * weft_type_size(call->type);
}

/** From now on @p call waits for the work of @p flow. */
static inline void weft_call_follow(struct weft_open_call *call, const struct weft_flow *flow)
{
    call->flow = flow;
    call->motion = &flow->motion;
}

/** Fills @p call, which need not be zeroed. */
void weft_call_begin(struct weft_open_call *call, struct weft_task *task,
                     struct weft_completion *completion);

/** It has succeeded, or its communicator has failed. Nothing uses its buffers any more. */
void weft_call_end(struct weft_open_call *call, bool has_failed);

/** It fails with this thread's error, and its communicator goes on. */
void weft_call_fail_alone(struct weft_open_call *call, weft_status status);

#endif
