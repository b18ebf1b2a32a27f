/*
 * Ranks whose plans differ only in their peers do the same things at the same times, so one can
 * stand in for all: it receives what it sends. That is how 16,384 ranks fit on one core.
 *
 * If all hosts are alike, one is simulated. If a host's ranks are alike, its first is simulated.
 * Both are judged on a sample of the hosts. The root's host is always simulated whole.
 *
 * Where that leaves too much, ranks whose NICs have about as much to move count as alike too.
 * Such a rough folding misses how they hold each other up, so its time is too short.
 */
#ifndef WEFT_BENCH_SIMULATION_FOLDING_H
#define WEFT_BENCH_SIMULATION_FOLDING_H

#include "simulation/plans.h"

struct rank {
    int number;
    struct plan plan;
};

struct folded_job {
    WEFT_ARRAY(struct rank) ranks; /* those that are simulated */
    bool is_rough;
};

/**
 * Write the plans, and give each transfer its partner. With @p is_exact, no rank stands in for
 * another. False if the plans have more steps than memory should hold.
 */
bool fold_job(struct folded_job *folded, struct job *job, const struct weft_task *task,
              bool is_exact);

#endif
