#ifndef WEFT_COMM_TASK_H
#define WEFT_COMM_TASK_H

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
    struct weft_record record; /* of a collective, once it is signed */
    weft_stream stream;
    size_t *kept_layout; /* all-to-allv's arrays, for a task that outlives its call */
};

/** Number a collective and keep its record, even if it is empty, so that ranks stay in step. */
void weft_task_sign(struct weft_task *task);

#endif
