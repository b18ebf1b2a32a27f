#include "memory/bounce.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct weft_bounce_pool *weft_bounce_pool_new(void)
{
    struct weft_bounce_pool *pool = aligned_alloc(_Alignof(struct weft_bounce_pool), sizeof(*pool));

    if (pool)
        memset(pool->is_taken, false, sizeof(pool->is_taken));
    return pool;
}

char *weft_bounce_take(struct weft_bounce_pool *pool, size_t bytes)
{
    size_t units = howmany(bytes, WEFT_BOUNCE_UNIT_BYTES);
    size_t first = 0;

    for (size_t at = 0; at < first + units; at++) {
        if (at == WEFT_BOUNCE_UNITS)
            return NULL;
        first = pool->is_taken[at] ? at + 1 : first;
    }
    memset(pool->is_taken + first, true, units);
    return pool->bytes + first * WEFT_BOUNCE_UNIT_BYTES;
}

void weft_bounce_give_back(struct weft_bounce_pool *pool, const char *buffer, size_t bytes)
{
    memset(pool->is_taken + (buffer - pool->bytes) / WEFT_BOUNCE_UNIT_BYTES, false,
           howmany(bytes, WEFT_BOUNCE_UNIT_BYTES));
}
