#include "common/cast/route.h"

#include <sys/param.h>

void route_evenly(struct route *route, const bool usable[], int qp_count, int first, int wanted)
{
    route->count = 0;
    route->is_weighted = false;
    for (int i = 0; i < qp_count && route->count < wanted; i++) {
        int qp = (first + i) % qp_count;
        if (usable[qp])
            route->qps[route->count++] = (uint8_t)qp;
    }
}

size_t route_share(const struct route *route, int index, size_t bytes, size_t offset)
{
    size_t share;

    if (index == route->count - 1)
        return bytes - offset;
    if (route->is_weighted)
        share = (size_t)((double)bytes * route->weights[index]);
    else
        share = howmany(bytes, (size_t)route->count) + ROUTE_ALIGNMENT - 1;
    return MIN(share - share % ROUTE_ALIGNMENT, bytes - offset);
}
