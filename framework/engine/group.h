/* Takes each call to where it runs: now, on its stream, or at the end of this thread's group. */
#ifndef WEFT_ENGINE_GROUP_H
#define WEFT_ENGINE_GROUP_H

#include "engine/task.h"

/** The arguments of weft_comm_init_rank_config(). */
struct weft_init {
    struct weft_comm **comm;
    int nranks, rank;
    weft_unique_id id;
    weft_config config;
};

/* These report an error, and an open group remembers it. */
weft_status weft_submit_task(struct weft_task *task, weft_stream stream);
weft_status weft_submit_init(const struct weft_init *init);
weft_status weft_refuse(weft_status status);

#endif
