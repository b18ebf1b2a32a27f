/* Predicts an algorithm's time as a start-up cost and a cost per byte of the call. */
#ifndef WEFT_COLL_PLAN_COST_H
#define WEFT_COLL_PLAN_COST_H

#include "coll_plan/planner.h"

/** The way that an algorithm moves data. */
enum pattern {
    PATTERN_DOUBLING, /* the whole call at each of log n stages */
    PATTERN_BRUCK,    /* log n stages of blocks that are packed together */
    PATTERN_TREE,
    PATTERN_DIRECT,
    PATTERN_LINEAR,
    PATTERN_RING,
    PATTERN_CHAIN,
    PATTERN_ORDERED,
    PATTERN_RAILS,
    PATTERN_BUNDLED,
    PATTERN_ONE_SHOT, /* these two are for GPUs: the whole call over each link, or shares of it */
    PATTERN_MESH,
};

struct speeds {
    double host_us, host_gbits;       /* between two ranks of a host */
    double network_us, network_gbits; /* between hosts; the rate is all of one host's */
};

/** Fill in the offer's start_ns and ns_per_mib. */
void plan_predict(const struct speeds *speeds, const struct weft_layout *layout,
                  const struct hosts *hosts, enum pattern pattern, struct weft_offer *offer);

#endif
