/* Which queue pairs (QPs) carry a message, and how much each. For TCP, a QP is a socket. */
#ifndef WEFT_CAST_ROUTE_H
#define WEFT_CAST_ROUTE_H

#include <weft/cast.h>

#define ROUTE_ALIGNMENT 128 /* NCCL's LL128 protocol needs its lines whole */

struct route {
    int count;
    bool is_weighted;
    uint8_t qps[WEFT_CAST_MAX_QPS];
    double weights[WEFT_CAST_MAX_QPS];
};

/** Route evenly over up to @p wanted of the usable QPs, taken in order from @p first on. */
void route_evenly(struct route *route, const bool usable[], int qp_count, int first, int wanted);

/** The length of share @p index of a buffer whose earlier shares end at @p offset. */
size_t route_share(const struct route *route, int index, size_t bytes, size_t offset);

#endif
