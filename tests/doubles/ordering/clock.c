#include "doubles/ordering/clock.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool covers(const struct clock *clock, uint32_t first, const uint32_t *times, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (clock_time(clock, first + i) < times[i])
            return false;
    return true;
}

const struct clock *clock_with(const struct clock *clock, uint32_t first, const uint32_t *times,
                               uint32_t count)
{
    if (covers(clock, first, times, count))
        return clock;

    uint32_t old_length = clock ? clock->length : 0;
    uint32_t length = first + count > old_length ? first + count : old_length;
    struct clock *made = calloc(1, sizeof(*made) + length * sizeof(*times));
    if (!made)
        abort();
    made->length = length;
    if (clock)
        memcpy(made->times, clock->times, old_length * sizeof(*times));
    for (uint32_t i = 0; i < count; i++)
        if (made->times[first + i] < times[i])
            made->times[first + i] = times[i];
    return made;
}

const struct clock *clock_join(const struct clock *a, const struct clock *b)
{
    if (!b || a == b)
        return a;
    if (!a || covers(b, 0, a->times, a->length))
        return b;
    return clock_with(a, 0, b->times, b->length);
}
