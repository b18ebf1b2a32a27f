/* Takes each call to where it runs: now, on its stream, or at the end of this thread's group. */
#ifndef WEFT_API_GROUP_H
#define WEFT_API_GROUP_H

#include "api/async_job.h"

/** As weft_comm_check_usable(), for the time when the jobs in this thread's group will have run. */
weft_status weft_comm_check_ready(struct weft_comm *comm);

/** Likewise, whether a live communicator will be suspended and otherwise in order. */
bool weft_comm_will_be_suspended(const struct weft_comm *comm);

/** Whether its communicator can take @p task, and its arguments are sound. It resolves the
 * operator. */
weft_status weft_check_task(struct weft_task *task);

/* These report an error, and an open group remembers it. */
weft_status weft_submit_task(struct weft_task *task);
weft_status weft_submit_job(const struct weft_async_job *wanted, const weft_config *config);
weft_status weft_refuse(weft_status status);

bool weft_group_is_open(void);

/** @p comm is about to go. If this thread's group has a job on it, the group fails. */
void weft_group_forget(const struct weft_comm *comm);

#define WEFT_REFUSE_ARGUMENT(...) weft_refuse(weft_fail(WEFT_INVALID_ARGUMENT, 0, __VA_ARGS__))

#endif
