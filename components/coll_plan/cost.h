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
    PATTERN_BUNDLED,
    PATTERN_ONE_SHOT, /* these two are for GPUs: the whole call over each link, or shares of it */
    PATTERN_MESH,

    /* Within each host and along each rail. */
    PATTERN_RAILS,           /* pieces go out through the levels, and come back */
    PATTERN_RAILS_MEDIUM,    /* the same, but they go whole at the last level */
    PATTERN_RAILS_SHORT,     /* they go whole at every level */
    PATTERN_RAILS_OF_BLOCKS, /* one way, in one level */
    PATTERN_LEVELS,          /* one way, and a hop between pieces and blocks */
    PATTERN_AGENTS,          /* each rail talks to other hosts */
    PATTERN_TREES,
    PATTERN_WIDE_TREES, /* one on each rail */
    PATTERN_WIDE_TREE,
    PATTERN_RELAY,
};

static inline bool pattern_is_logarithmic(enum pattern pattern)
{
    return pattern == PATTERN_DOUBLING || pattern == PATTERN_BRUCK || pattern == PATTERN_TREE;
}

/** A rate of 0 is taken from the layout. */
struct speeds {
    double host_us, host_gbits;       /* between two ranks of a host */
    double network_us, network_gbits; /* between hosts; the rate is all of one host's */
};

struct rates {
    double local_gbits; /* that a rank exchanges within its host */
    double nic_gbits;   /* of the slowest rank's NICs */
};

struct machine {
    const struct weft_layout *layout;
    const struct hosts *hosts;
    const struct speeds *speeds;
    struct rates rates;
    int radix;
    int blocks; /* of a GPU's kernels; 0 if that is not known */
};

/** Those of the machine, unless the settings give them. */
struct rates plan_rates(const struct speeds *speeds, const struct weft_layout *layout,
                        const struct hosts *hosts);

/** Fill in the offer's start_ns and ns_per_mib. */
void plan_predict(const struct machine *machine, enum pattern pattern, struct weft_offer *offer);

#endif
