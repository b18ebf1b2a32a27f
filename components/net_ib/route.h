/* Which queue pairs (QPs) carry a message, and how much each. No verbs in here. */
#ifndef WEFT_VERBS_ROUTE_H
#define WEFT_VERBS_ROUTE_H

#include "net_ib/config.h"

#define VERBS_SPLIT_ALIGNMENT 128 /* NCCL's LL128 protocol needs its lines whole */

struct verbs_route {
    int count;
    bool is_weighted;
    uint8_t qps[VERBS_MAX_QPS];
    double weights[VERBS_MAX_QPS];
};

/** Route evenly over up to @p wanted of the usable QPs, taken in order from @p first on. */
void verbs_route_evenly(struct verbs_route *route, const bool usable[], int qp_count, int first,
                        int wanted);

/** The length of share @p index of a buffer whose earlier shares end at @p offset. */
size_t verbs_route_share(const struct verbs_route *route, int index, size_t bytes, size_t offset);

/** What a transport adds to the core to route by itself. Times are monotonic nanoseconds. */
struct verbs_scheduler {
    /** One per sending link, with each QP's speed in Mbit/s. NULL if memory is short. */
    void *(*create)(const struct weft_services *services, const struct verbs_config *config,
                    int qp_count, const int speeds[]);
    void (*destroy)(void *state);

    /** False makes the caller of send try again later. */
    bool (*route)(void *state, uint64_t sequence, size_t bytes, struct verbs_route *route);
    void (*queued)(void *state, int qp, size_t bytes);
    void (*posted)(void *state, uint64_t now); /* after all that one route queued */
    void (*delivered)(void *state, int qp, size_t bytes, uint64_t queued_at, uint64_t now);

    /** What was queued on a QP that fails is never reported as delivered there. */
    void (*set_usable)(void *state, int qp, bool usable);
};

#endif
