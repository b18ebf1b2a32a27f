/* Gives a communicator's executor its tasks, and moves them along, from any thread. */
#ifndef WEFT_EXEC_HOST_PROGRESS_H
#define WEFT_EXEC_HOST_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/waiter.h"
#include "exec_host/executor.h"

static inline void weft_executor_lock(struct weft_host_executor *host)
{
    if (pthread_mutex_trylock(&host->lock) == 0)
        return;
    host->posters++;
    pthread_mutex_lock(&host->lock);
    host->posters--;
}

static inline void weft_executor_unlock(struct weft_host_executor *host)
{
    pthread_mutex_unlock(&host->lock);
}

/** With the lock. An error fails the communicator, and the next progress then ends the task. */
void weft_executor_post(struct weft_task *task, struct weft_completion *completion);

/**
 * With the lock. Returns whether anything moved. Never blocks, except briefly to explain a failure.
 * @p now is the time, for finding stalls, or 0 if the caller has hardly waited.
 */
bool weft_executor_progress(struct weft_comm *comm, double now);

/** The same without the lock; it does nothing while another thread has or wants that. */
bool weft_executor_poll(struct weft_comm *comm, double now);

static inline double weft_waiter_now(const struct weft_waiter *waiter)
{
    return waiter->seconds ? waiter->since + waiter->seconds : 0;
}

#endif
