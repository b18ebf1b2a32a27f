#include "exec_host/progress_thread.h"

#include "base/system.h"
#include "exec_host/progress.h"

#define NAP_SECONDS 1e-3
#define NAPS_BEFORE_PARKING 100

static _Thread_local bool has_freed_its_comm;

/* The communicator is held throughout, so that no other progress thread comes to join this one. */
static void notify_all(struct weft_comm *comm)
{
    struct weft_completion *earliest = NULL;

    for (struct weft_completion *each = atomic_exchange(&comm->host->to_notify, NULL), *next; each;
         each = next) {
        next = each->next;
        each->next = earliest;
        earliest = each;
    }
    weft_comm_hold(comm);
    for (struct weft_completion *each = earliest, *next; each; each = next) {
        next = each->next;
        each->notify(each);
    }
    weft_comm_release(comm);
}

/* Returns whether it was woken. */
static bool nap(struct weft_progress_thread *thread, double seconds)
{
    struct timespec until = weft_timespec(weft_now() + seconds);
    bool woken = sem_clockwait(&thread->wake, CLOCK_MONOTONIC, &until) == 0;

    while (woken && sem_trywait(&thread->wake) == 0)
        continue;
    return woken;
}

static void park(struct weft_host_executor *host)
{
    weft_executor_lock(host);
    bool parks = host->thread.is_parked = !host->request_tasks;
    weft_executor_unlock(host);
    if (parks)
        sem_wait(&host->thread.wake);
}

/* Where another waiter would sleep, this one can be woken. */
static void rest(struct weft_progress_thread *thread, struct weft_waiter *waiter)
{
    if (waiter->seconds < waiter->spin_seconds + WEFT_YIELD_SECONDS)
        weft_waiter_rest(waiter);
    else if (nap(thread, MIN(waiter->seconds / 16, WEFT_LONGEST_SLEEP_SECONDS)))
        *waiter = (struct weft_waiter){ .spin_seconds = waiter->spin_seconds };
    else
        waiter->seconds = weft_now() - waiter->since;
}

static void *serve(void *argument)
{
    struct weft_comm *comm = argument;
    struct weft_host_executor *host = comm->host;
    const struct weft_waiter fresh = { .spin_seconds = weft_comm_spin_seconds(comm) };
    struct weft_waiter waiter = fresh;

    for (int naps = 0; !has_freed_its_comm && !host->thread.must_stop;) {
        if (host->to_notify) {
            notify_all(comm);
        } else if (host->request_tasks && !host->waiters) {
            naps = 0;
            if (weft_executor_poll(comm, weft_waiter_now(&waiter)))
                waiter = fresh;
            else
                rest(&host->thread, &waiter);
        } else if (++naps % NAPS_BEFORE_PARKING) {
            waiter = fresh;
            nap(&host->thread, NAP_SECONDS);
        } else {
            park(host);
        }
    }
    return NULL;
}

weft_status weft_progress_thread_start(struct weft_comm *comm)
{
    struct weft_progress_thread *thread = &comm->host->thread;
    weft_status status = WEFT_OK;

    if (thread->exists)
        return WEFT_OK;
    weft_executor_lock(comm->host);
    if (!thread->exists) {
        sem_init(&thread->wake, 0, 0);
        status = weft_thread_start(&thread->id, "weft-progress", serve, comm);
        thread->exists = status == WEFT_OK;
    }
    weft_executor_unlock(comm->host);
    return status;
}

void weft_progress_thread_stop(struct weft_comm *comm)
{
    struct weft_progress_thread *thread = &comm->host->thread;

    if (!thread->exists)
        return;
    if (pthread_equal(thread->id, pthread_self())) {
        has_freed_its_comm = true;
        pthread_detach(thread->id);
        return;
    }
    thread->must_stop = true;
    sem_post(&thread->wake);
    pthread_join(thread->id, NULL);
}
