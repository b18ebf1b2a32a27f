/*
 * Runs a communicator's sends and receives. Each peer and direction has a channel of its own, so
 * one waits only for those that it must follow in order to match.
 */
#ifndef WEFT_EXEC_HOST_P2P_H
#define WEFT_EXEC_HOST_P2P_H

#include "exec_host/completion.h"
#include "transfer/transfer.h"

/** All zero is ready for use. */
struct weft_p2p {
    struct weft_p2p_channel **channels; /* made on first use */
    size_t nchannels;
    struct weft_p2p_channel *active, *last_active; /* those that have tasks */
    struct weft_task_queue to_self[2];             /* by whether they send */
    const struct weft_task *waiting;               /* the first that progress last stopped at */
};

/** The next task from *cursor on that is of @p kind and has its own rank as peer. */
const struct weft_task *weft_p2p_next_to_self(const struct weft_comm *comm,
                                              const struct weft_task *tasks, size_t count,
                                              enum weft_task_kind kind, size_t *cursor);

/** Refuse sends to oneself that have no receive to match among @p tasks, or the reverse. */
weft_status weft_p2p_check_self(const struct weft_comm *comm, const struct weft_task *tasks,
                                size_t count);

/** A tagged receive comes here once it has been matched. After an error, the task is not queued. */
weft_status weft_p2p_post(struct weft_p2p *p2p, struct weft_task *task);

static inline bool weft_p2p_is_busy(const struct weft_p2p *p2p)
{
    return p2p->active || p2p->to_self[true].first;
}

/** Never blocks, except briefly to explain the error that it returns. */
weft_status weft_p2p_progress(struct weft_p2p *p2p, struct weft_comm *comm, bool *moved);

/** Whether @p peer closed its link while only an envelope was awaited there. */
bool weft_p2p_has_closed(const struct weft_p2p *p2p, int peer);

/** Whether @p module has a request under way. */
bool weft_p2p_uses(const struct weft_p2p *p2p, const struct weft_module *module);

/** Give up the transfers, and move every task to @p dropped. The links must be closed next. */
void weft_p2p_cancel(struct weft_p2p *p2p, struct weft_task_queue *dropped);

void weft_p2p_free(struct weft_p2p *p2p);

#endif
