/* Finds the steps of one rank's pass that could race, since chains and slices run in any order. */
#ifndef WEFT_CONFORMANCE_PLAN_ACCESSES_H
#define WEFT_CONFORMANCE_PLAN_ACCESSES_H

#include <weft/plan.h>

/** All that a step reads or writes at one place outside the scratch, in elements. */
struct plan_access {
    int memory;
    size_t start, count;
    int chain;
    bool writes;
};

/** All zero is empty. */
struct plan_accesses {
    struct plan_access *items;
    size_t count, room;
};

void plan_accesses_add(struct plan_accesses *accesses, struct plan_access access);

/** NULL, or what the rank does wrong with slices of @p slice elements. Frees the accesses. */
const char *plan_accesses_conflict(struct plan_accesses *accesses, size_t slice);

#endif
