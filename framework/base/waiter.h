/*
 * How a thread waits for other ranks: it spins, then yields, then sleeps. Nobody has to wake it, so
 * senders pay nothing and any net component will do. Each sleep is a small share of the time
 * already waited, which bounds what it can add.
 */
#ifndef WEFT_BASE_WAITER_H
#define WEFT_BASE_WAITER_H

#include <sched.h>
#include <sys/param.h>
#include <weft/cpu.h>

#include "base/clock.h"

#define WEFT_POLLS_PER_CLOCK 32
#define WEFT_YIELD_SECONDS 2e-3
#define WEFT_LONGEST_SLEEP_SECONDS 4e-3

/** Zero `polls` and `seconds` after progress. */
struct weft_waiter {
    double spin_seconds;
    uint64_t polls;
    double since, seconds;
    bool stays_awake; /* the thread has other work between its polls */
};

static inline void weft_waiter_rest(struct weft_waiter *waiter)
{
    /* That other work would wait for each yield. With no core of its own, a thread never spins. */
    bool spinning =
        waiter->seconds < waiter->spin_seconds || (waiter->stays_awake && waiter->spin_seconds > 0);

    if (++waiter->polls % WEFT_POLLS_PER_CLOCK == 0 || waiter->seconds > waiter->spin_seconds) {
        double now = weft_now();
        waiter->since = waiter->polls == WEFT_POLLS_PER_CLOCK ? now : waiter->since;
        waiter->seconds = now - waiter->since;
    }
    if (spinning)
        weft_cpu_relax();
    else if (waiter->stays_awake || waiter->seconds < waiter->spin_seconds + WEFT_YIELD_SECONDS)
        sched_yield();
    else
        weft_sleep(MIN(waiter->seconds / 16, WEFT_LONGEST_SLEEP_SECONDS));
}

#endif
