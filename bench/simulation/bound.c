#include "simulation/bound.h"

#include <math.h>
#include <sys/param.h>

#include "gpu/timing.h"

#define TICK_US 0.01
#define MOST_TICKS 1000000

static size_t ticks(double us)
{
    return (size_t)(us / TICK_US);
}

/*
 * The least time in which news from one rank reaches all. Each rank that has it tells its own host
 * at once, and then one new host after another for as long as there are any.
 */
static double time_to_spread(const struct costs *costs, struct layout layout)
{
    double *told = calloc(MOST_TICKS, sizeof(double));    /* hosts, at each tick */
    double *sending = calloc(MOST_TICKS, sizeof(double)); /* ranks that start a message then */
    int neighbours = ranks_on_host(layout, 0) - 1;
    size_t gap = MAX(ticks(costs->message), 1);
    size_t local = ticks(costs->stage + costs->local_hop);
    size_t hop = MAX(ticks(costs->stage + costs->hop + 2 * costs->message), 1);
    size_t tick = 0;

    need(told && sending, "an allocation");
    told[0] = 1;
    for (double hosts = 0; tick < MOST_TICKS; tick++) {
        if (tick >= hop)
            told[tick] = sending[tick - hop];
        hosts += told[tick];
        if (hosts >= layout.nhosts)
            break;
        sending[tick] = told[tick] + (tick >= local ? neighbours * told[tick - local] : 0) +
                        (tick >= gap ? sending[tick - gap] : 0);
    }
    free(told);
    free(sending);
    return (double)tick * TICK_US;
}

double lower_bound(const struct costs *costs, struct layout layout, enum weft_collective collective,
                   double bytes)
{
    double fabric_rate = layout.nranks > layout.nhosts ? costs->fabric_rate : 0;
    double rank_share = (collective == WEFT_ALL_REDUCE ? 2 : 1) * (1 - 1.0 / layout.nranks);
    double through_rank = bytes * rank_share / (costs->nic_rate + fabric_rate);
    double through_nic = costs->hop + bytes * least_nic_share(layout, collective) / costs->nic_rate;

    return costs->launch + fmax(time_to_spread(costs, layout), fmax(through_nic, through_rank));
}
