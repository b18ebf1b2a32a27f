/* Takes each call to where it runs: now, on its stream, or at the end of this thread's group. */
#ifndef WEFT_API_GROUP_H
#define WEFT_API_GROUP_H

#include "api/async_job.h"

/* These report an error, and an open group remembers it. */
weft_status weft_submit_task(struct weft_task *task);
weft_status weft_submit_job(struct weft_async_job *job);
weft_status weft_refuse(weft_status status);

/** @p comm is about to go. If this thread's group has a job on it, the group fails. */
void weft_group_forget(const struct weft_comm *comm);

#endif
