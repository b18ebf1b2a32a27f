/*
 * A binary semaphore with one waiter. sem_t's timed wait follows the wall clock until glibc 2.30,
 * so that setting the time back would put the waiter to sleep for as long.
 */
#ifndef WEFT_BASE_SEMAPHORE_H
#define WEFT_BASE_SEMAPHORE_H

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    WEFT_SEMAPHORE_EMPTY,
    WEFT_SEMAPHORE_POSTED,
    WEFT_SEMAPHORE_AWAITED
};

/** All zero is ready for use. */
struct weft_semaphore {
    _Atomic int state;
};

static inline void weft_semaphore_post(struct weft_semaphore *semaphore)
{
    if (atomic_exchange(&semaphore->state, WEFT_SEMAPHORE_POSTED) == WEFT_SEMAPHORE_AWAITED)
        syscall(SYS_futex, &semaphore->state, FUTEX_WAKE_PRIVATE, 1);
}

/** Take the post, and return whether there was one. @p limit may be NULL. It may return early. */
static inline bool weft_semaphore_wait(struct weft_semaphore *semaphore,
                                       const struct timespec *limit)
{
    int empty = WEFT_SEMAPHORE_EMPTY;

    if (atomic_compare_exchange_strong(&semaphore->state, &empty, WEFT_SEMAPHORE_AWAITED))
        syscall(SYS_futex, &semaphore->state, FUTEX_WAIT_PRIVATE, WEFT_SEMAPHORE_AWAITED, limit);
    return atomic_exchange(&semaphore->state, WEFT_SEMAPHORE_EMPTY) == WEFT_SEMAPHORE_POSTED;
}

#endif
