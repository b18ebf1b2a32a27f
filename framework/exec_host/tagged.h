/*
 * Matches tagged receives with their messages. An envelope goes ahead of each message, and is read
 * while some receive could be for that peer. The message then goes straight to its receive's buffer
 * or, if there is none yet, is kept as unexpected, so that those behind it can be reached.
 */
#ifndef WEFT_EXEC_HOST_TAGGED_H
#define WEFT_EXEC_HOST_TAGGED_H

#include "exec_host/p2p.h"

/** All zero is ready for use. */
struct weft_tagged {
    struct weft_inbox *inboxes; /* by peer */
    size_t from_any;            /* of the posted receives */
    struct weft_task_queue posted;
    struct weft_unexpected *unexpected, **unexpected_end; /* in order of arrival */
    size_t claimed;                                       /* of those, by a receive */
};

/** For a receive. After an error, the task is not queued. */
weft_status weft_tagged_post(struct weft_tagged *self, struct weft_task *task);

static inline bool weft_tagged_is_busy(const struct weft_tagged *self)
{
    return self->posted.first || self->claimed;
}

weft_status weft_tagged_progress(struct weft_tagged *self, struct weft_p2p *p2p,
                                 struct weft_comm *comm, bool *moved);

/** Move the application's tasks to @p dropped. */
void weft_tagged_cancel(struct weft_tagged *self, struct weft_task_queue *dropped);

/** After the links have closed. */
void weft_tagged_free(struct weft_tagged *self);

#endif
