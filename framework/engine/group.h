/* Takes each call to where it runs: now, on its stream, or at the end of this thread's group. */
#ifndef WEFT_ENGINE_GROUP_H
#define WEFT_ENGINE_GROUP_H

#include "engine/chore.h"

/* These report an error, and an open group remembers it. */
weft_status weft_submit_task(struct weft_task *task);
weft_status weft_submit_chore(struct weft_chore *chore);
weft_status weft_refuse(weft_status status);

/** @p comm is about to go. If this thread's group has a chore on it, the group fails. */
void weft_group_forget(const struct weft_comm *comm);

#endif
