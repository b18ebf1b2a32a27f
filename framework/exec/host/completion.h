/* How the end of calls that were issued together reaches whoever waits for them. */
#ifndef WEFT_EXEC_HOST_COMPLETION_H
#define WEFT_EXEC_HOST_COMPLETION_H

#include "comm/task.h"

/**
 * `pending` counts the calls, and one more for an owner who will come for the result. Its
 * decrements release the buffers, and are the last that an executor touches of a call or of this.
 * If it reaches 0, a progress thread calls `notify`.
 */
struct weft_completion {
    _Atomic size_t pending;
    _Atomic bool is_held;   /* its streams have yet to reach it */
    bool is_request;        /* no thread need be waiting */
    bool is_under_one_lock; /* one executor has all its calls, and the owner stays for them */
    bool has_timeout;
    double timeout; /* in place of the communicators' */

    struct weft_comm *_Atomic failed;
    char *_Atomic own_error; /* of a call that has failed while its communicator goes on */
    weft_status own_status;

    /** Unless NULL, called under an executor's lock as `pending` reaches 0. It must not block. */
    void (*on_end)(struct weft_completion *completion);
    void (*notify)(struct weft_completion *completion);
    struct weft_completion *next;
};

/** For its owner. */
static inline bool weft_completion_has_ended(const struct weft_completion *completion)
{
    return atomic_load_explicit(&completion->pending, memory_order_acquire) == 1;
}

#endif
