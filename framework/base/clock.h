#ifndef WEFT_BASE_CLOCK_H
#define WEFT_BASE_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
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

/** Make a condition variable whose deadlines are those of weft_now(). */
static inline void weft_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

/** For one that weft_cond_init() has made. Returns false once @p deadline has passed. */
static inline bool weft_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock,
                                        double deadline)
{
    struct timespec until = weft_timespec(deadline);
    return pthread_cond_timedwait(cond, lock, &until) == 0;
}

#endif
