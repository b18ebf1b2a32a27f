/* Vector clocks: for the host and for each warp, the time up to which its stores are meant. */
#ifndef WEFT_TESTS_ORDERING_CLOCK_H
#define WEFT_TESTS_ORDERING_CLOCK_H

#include <stdint.h>

/** One is never changed or freed, so it is shared by its address. NULL is all zeros. */
struct clock {
    uint32_t length;
    uint32_t times[];
};

static inline uint32_t clock_time(const struct clock *clock, uint32_t writer)
{
    return clock && writer < clock->length ? clock->times[writer] : 0;
}

/** The later time of the two, for each writer. */
const struct clock *clock_join(const struct clock *a, const struct clock *b);

/** Likewise, with @p count times of the writers from @p first on. */
const struct clock *clock_with(const struct clock *clock, uint32_t first, const uint32_t *times,
                               uint32_t count);

#endif
