/* Runs the sends and receives that have no tag. Those of one peer and direction match in order. */
#ifndef WEFT_EXEC_HOST_P2P_H
#define WEFT_EXEC_HOST_P2P_H

#include "exec/host/queue.h"

/** All zero is ready for use. */
struct weft_p2p {
    struct weft_flows flows;
    struct weft_served_queue *served; /* by peer and whether it sends; made on first use */
    struct weft_list active;          /* those of them that have calls */
    struct weft_list to_self[2];      /* by whether they send */
};

weft_status weft_p2p_post(struct weft_p2p *p2p, struct weft_open_call *call);

static inline bool weft_p2p_is_busy(const struct weft_p2p *p2p)
{
    return p2p->flows.active.first || p2p->active.first || p2p->to_self[true].first;
}

/** Never blocks, except briefly to explain the error that it returns. */
weft_status weft_p2p_progress(struct weft_p2p *p2p, double now, bool *moved);

/** Give up the transfers, and forget the calls. The links must be closed next. */
void weft_p2p_cancel(struct weft_p2p *p2p);

void weft_p2p_free(struct weft_p2p *p2p);

#endif
