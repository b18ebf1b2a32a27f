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

/* From a block's starting on an empty message to a block on another host seeing it. */
static double time_of_hop(const struct costs *costs)
{
    return costs->stage + costs->hop + 2 * costs->message;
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
    size_t hop = MAX(ticks(time_of_hop(costs)), 1);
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

/*
 * Where every host needs or gives all elements, some take two hops in a row, unless one host
 * exchanges the whole call with each of the others.
 */
static double time_for_all_elements(const struct costs *costs, struct layout layout,
                                    enum weft_collective collective, double bytes)
{
    double host_rate = costs->nic_rate * ranks_on_host(layout, 0);

    if (collective != WEFT_ALL_REDUCE && collective != WEFT_BROADCAST && collective != WEFT_REDUCE)
        return 0;
    return time_of_hop(costs) + fmin(time_of_hop(costs), (layout.nhosts - 1) * bytes / host_rate);
}

double lower_bound(const struct costs *costs, struct layout layout, enum weft_collective collective,
                   double bytes)
{
    double fabric_rate = layout.nranks > layout.nhosts ? costs->fabric_rate : 0;
    double rank_share = (collective == WEFT_ALL_REDUCE ? 2 : 1) * (1 - 1.0 / layout.nranks);
    double through_rank = bytes * rank_share / (costs->nic_rate + fabric_rate);
    double through_nic =
        time_of_hop(costs) + bytes * least_nic_share(layout, collective) / costs->nic_rate;
    double for_hops = fmax(time_to_spread(costs, layout),
                           time_for_all_elements(costs, layout, collective, bytes));

    /* A last stage puts the last message in its place. */
    return costs->launch + fmax(for_hops, fmax(through_nic, through_rank)) + costs->stage;
}
