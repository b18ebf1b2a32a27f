/* Finds out, and says, why a call is stuck or has gone wrong. */
#ifndef WEFT_DIAGNOSIS_STALL_H
#define WEFT_DIAGNOSIS_STALL_H

#include "comm/task.h"

#define WEFT_WATCH_AFTER_SECONDS 1e-3

/** One call's wait. Its executor zeroes `warned_at` once, and sets the rest before each look. */
struct weft_stall {
    double since;          /* when the call last moved */
    int peer;              /* that it waits for, or -1 */
    const char *awaited;   /* or what else, or NULL */
    const double *timeout; /* its own, or NULL for the communicator's */
    bool is_patient;       /* of the ranks that go, only its own peer ends it */
    bool is_silent;        /* it neither warns nor times out */
    bool blocks_caller;    /* the application can make no other call meanwhile */
    double warned_at;      /* a time, like `since` */
};

/** An error if @p task should wait no longer. One thread at a time; blocks only to report. */
weft_status weft_stall_check(struct weft_stall *stall, const struct weft_task *task, double now);

/** How long @p task has waited, and for what. */
void weft_stall_describe(const struct weft_stall *stall, const struct weft_task *task, double now,
                         char text[WEFT_MESSAGE_BYTES]);

/** Record that the communicator's failure, which is @p status, ends this call. */
weft_status weft_stall_fail(const struct weft_stall *stall, const struct weft_task *task,
                            weft_status status);

void weft_stall_hide(struct weft_comm *comm);

/** The call has moved or ended. */
static inline void weft_stall_end(struct weft_comm *comm, const struct weft_stall *stall)
{
    if (comm->shown_stall == stall)
        weft_stall_hide(comm);
}

/** @p task has failed with @p status; replace this thread's error if there is a better cause. */
weft_status weft_explain_failure(const struct weft_task *task, weft_status status,
                                 const struct weft_progress *progress);

#endif
