#ifndef WEFT_BASE_CLOCK_H
#define WEFT_BASE_CLOCK_H

#include <time.h>

/** Monotonic seconds. */
static inline double weft_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline struct timespec weft_timespec(double seconds)
{
    time_t whole = (time_t)seconds;
    return (struct timespec){ whole, (long)((seconds - (double)whole) * 1e9) };
}

static inline void weft_sleep(double seconds)
{
    struct timespec duration = weft_timespec(seconds);
    nanosleep(&duration, NULL);
}

#endif
