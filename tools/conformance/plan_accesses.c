#include "conformance/plan_accesses.h"

#include <stdlib.h>

#include "conformance/check.h"

void plan_accesses_add(struct plan_accesses *accesses, struct plan_access access)
{
    if (accesses->count == accesses->room) {
        accesses->room = 2 * accesses->room + 16;
        accesses->items = reallocarray(accesses->items, accesses->room, sizeof(access));
        REQUIRE(accesses->items);
    }
    accesses->items[accesses->count++] = access;
}

static int by_start(const void *left, const void *right)
{
    const struct plan_access *a = left;
    const struct plan_access *b = right;

    if (a->memory != b->memory)
        return a->memory - b->memory;
    return (a->start > b->start) - (a->start < b->start);
}

static bool reaches(const struct plan_access *earlier, const struct plan_access *later, size_t at)
{
    return earlier && earlier->memory == later->memory && earlier->start + earlier->count > at;
}

static const char *conflict_of(const struct plan_access *earlier, const struct plan_access *later,
                               size_t slice)
{
    if (!reaches(earlier, later, later->start) || (!earlier->writes && !later->writes))
        return NULL;
    if (earlier->chain != later->chain)
        return "has a chain that touches memory which another chain writes";
    if (earlier->start != later->start && earlier->count > slice)
        return "has a slice that touches memory which another slice writes";
    return NULL;
}

/* In order of their starts, each is compared with those that reach furthest so far. */
const char *plan_accesses_conflict(struct plan_accesses *accesses, size_t slice)
{
    const struct plan_access *furthest[WEFT_PLAN_MAX_CHAINS][2] = { { NULL } };
    const char *conflict = NULL;

    if (accesses->count)
        qsort(accesses->items, accesses->count, sizeof(*accesses->items), by_start);
    for (size_t i = 0; i < accesses->count && !conflict; i++) {
        const struct plan_access *each = &accesses->items[i];
        const struct plan_access **own = &furthest[each->chain][each->writes];

        for (int other = 0; other < 2 * WEFT_PLAN_MAX_CHAINS && !conflict; other++)
            conflict = conflict_of(furthest[other / 2][other % 2], each, slice);
        if (!reaches(*own, each, each->start + each->count))
            *own = each;
    }
    free(accesses->items);
    return conflict;
}
