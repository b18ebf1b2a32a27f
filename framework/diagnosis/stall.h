/* Finds out, and says, why a call is stuck or has gone wrong. */
#ifndef WEFT_DIAGNOSIS_STALL_H
#define WEFT_DIAGNOSIS_STALL_H

#include "comm/task.h"

#define WEFT_WATCH_AFTER_SECONDS 1e-3

/** What is known of one stall. All zero at its start. */
struct weft_stall {
    bool
        blocks_caller; /* the executor's to set: the application can make no other call meanwhile */

    double seconds, asked_at, warned_at; /* into it */
    double lost_at;                      /* when the awaited rank was first seen to be lost, or 0 */
    double gone_at;                      /* likewise, to have left */
    bool answered;
    int answered_by;
    uint64_t latest; /* of the rank that answered */
};

/** @p task has waited @p seconds for @p peer, or for no known rank if -1. Blocks only to report. */
weft_status weft_watch_stall(struct weft_stall *stall, const struct weft_task *task, int peer,
                             double seconds);

/** @p task has failed with @p status; replace this thread's error if there is a better cause. */
weft_status weft_watch_explain(const struct weft_task *task, weft_status status,
                               const struct weft_progress *progress);

#endif
