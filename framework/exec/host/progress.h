/* Gives a communicator's executor its tasks, and moves them along, from any thread. */
#ifndef WEFT_EXEC_HOST_PROGRESS_H
#define WEFT_EXEC_HOST_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/waiter.h"
#include "exec/host/executor.h"

/* Not a mutex, whose unlocking is an atomic exchange: that is a twentieth of a short call. */
static inline bool weft_executor_try_lock(struct weft_host_executor *host)
{
    return !atomic_exchange_explicit(&host->is_locked, true, memory_order_acquire);
}

void weft_executor_wait_for_lock(struct weft_host_executor *host);

static inline void weft_executor_lock(struct weft_host_executor *host)
{
    if (!weft_executor_try_lock(host))
        weft_executor_wait_for_lock(host);
}

static inline void weft_executor_unlock(struct weft_host_executor *host)
{
    atomic_store_explicit(&host->is_locked, false, memory_order_release);
}

/**
 * With the lock. @p call is the room for @p task until it ends. An error fails the communicator,
 * and the next progress then ends the call.
 */
void weft_executor_post(struct weft_open_call *call, struct weft_task *task,
                        struct weft_completion *completion);

/**
 * With the lock. Returns whether anything moved. Never blocks, except briefly to explain a failure.
 * Unless it @p watches for stalls, it does not read the clock.
 */
bool weft_executor_progress(struct weft_comm *comm, bool watches);

/** The same without the lock; it does nothing while another thread has or wants that. */
bool weft_executor_poll(struct weft_comm *comm);

#endif
