#ifndef WEFT_VERBS_SCHEDULER_OPS_H
#define WEFT_VERBS_SCHEDULER_OPS_H

#include "common/cast/route.h"
#include "net_ib/config.h"

/** What a transport adds to the core to route by itself. Times are monotonic nanoseconds. */
struct verbs_scheduler {
    bool needs_several_rails; /* a link with one rail then spreads evenly over its QPs */

    /**
     * One per sending link, with each QP's speed in Mbit/s. QP number q is on rail q modulo
     * @p rail_count. A standby's QPs are left out. NULL if memory is short.
     */
    void *(*create)(const struct weft_services *services, const struct verbs_config *config,
                    int qp_count, int rail_count, const int speeds[]);
    void (*destroy)(void *state);

    /** Some QP is usable. False makes the caller of send try again later. */
    bool (*route)(void *state, uint64_t sequence, size_t bytes, uint64_t now, struct route *route);
    void (*queued)(void *state, int qp, size_t bytes);
    void (*posted)(void *state, uint64_t now); /* after all that one route queued */
    void (*delivered)(void *state, int qp, size_t bytes, uint64_t queued_at, uint64_t now);

    /** What was queued on a QP that fails is never reported as delivered there. */
    void (*set_usable)(void *state, int qp, bool usable);

    /** Its share of the traffic and its rate in Mbit/s; each 0 until it is known. */
    void (*figures)(const void *state, int qp, double *weight, double *mbit);
};

#endif
