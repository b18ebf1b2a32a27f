#ifndef WEFT_ENGINE_TASK_H
#define WEFT_ENGINE_TASK_H

#include "comm/comm.h"

enum weft_task_kind {
    WEFT_TASK_COLLECTIVE,
    WEFT_TASK_SEND,
    WEFT_TASK_RECV,
};

/** One data call of the application, with its arguments checked. */
struct weft_task {
    enum weft_task_kind kind;
    struct weft_comm *comm;
    struct weft_call call; /* a send's or receive's peer is its root */
    const struct weft_choice *choice;
    const void *late_scalar; /* to read when the call runs */
    size_t *kept_layout;     /* all-to-allv's arrays, for a task that outlives its call */
};

#endif
