/* Runs a group's sends and receives, all at once. */
#ifndef WEFT_EXEC_HOST_P2P_H
#define WEFT_EXEC_HOST_P2P_H

#include "comm/task.h"
#include "transfer/transfer.h"

struct weft_p2p_flow {
    const struct weft_task *task;
    struct weft_link *link;
    uint64_t first_ticket;
    size_t pieces, started, finished;
    int distance; /* from the sender up to the receiver */
};

/** All zero is ready for use. */
struct weft_p2p {
    WEFT_ARRAY(struct weft_p2p_flow) flows;
    WEFT_ARRAY(struct weft_transfer) transfers; /* one per flow and lane */
    size_t unfinished;
    const struct weft_task *waiting; /* the one that progress last stopped at */
};

/** The next task from *cursor on that is of @p kind and has its own rank as peer. */
const struct weft_task *weft_p2p_next_to_self(const struct weft_comm *comm,
                                              const struct weft_task *tasks, size_t count,
                                              enum weft_task_kind kind, size_t *cursor);

/** Refuse sends to oneself that have no receive to match among @p tasks, or the reverse. */
weft_status weft_p2p_check_self(const struct weft_comm *comm, const struct weft_task *tasks,
                                size_t count);

/** Start those of @p tasks that are sends and receives of @p comm. */
weft_status weft_p2p_start(struct weft_p2p *p2p, struct weft_comm *comm,
                           const struct weft_task *tasks, size_t count);

weft_status weft_p2p_progress(struct weft_p2p *p2p, struct weft_comm *comm,
                              struct weft_progress *progress);

void weft_p2p_cancel(struct weft_p2p *p2p);
void weft_p2p_free(struct weft_p2p *p2p);

#endif
