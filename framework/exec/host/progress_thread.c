#include "exec/host/progress_thread.h"

#include "base/system.h"
#include "exec/host/progress.h"
#include "transfer/channel.h"

#define NAP_SECONDS 1e-3
#define STAND_IN_NAP_SECONDS 4e-3
#define NAPS_BEFORE_PARKING 100
#define BUSY_CALLER_NAP_SECONDS 20e-6
#define VISITS_OF_A_BUSY_CALLER 2 /* between two turns */

static _Thread_local bool has_freed_its_comm;

/* Returns whether it was woken. */
static bool nap(struct weft_progress_thread *thread, double seconds)
{
    struct timespec limit = weft_timespec(seconds);

    return weft_semaphore_wait(&thread->wake, &limit);
}

static bool has_work(const struct weft_comm *comm)
{
    return comm->host->request_calls || weft_takes_puts(comm);
}

static void park(struct weft_comm *comm, struct weft_progress_thread *thread)
{
    struct weft_host_executor *host = comm->host;

    weft_executor_lock(host);
    bool parks = thread->is_parked = !has_work(comm);
    weft_executor_unlock(host);
    if (parks)
        weft_semaphore_wait(&thread->wake, NULL);
}

static void unpark(struct weft_progress_thread *thread)
{
    if (thread->is_parked)
        weft_semaphore_post(&thread->wake);
    thread->is_parked = false;
}

void weft_progress_thread_unpark(struct weft_host_executor *host)
{
    unpark(&host->thread);
    unpark(&host->stand_in);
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

/** What a thread keeps between its turns. */
struct turns {
    struct weft_waiter waiter;
    int naps;
    unsigned visits;
};

/* Such a caller moves the calls itself, and would only lose its lock and cache lines to a helper.
 */
static bool has_busy_caller(const struct weft_host_executor *host, struct turns *turns)
{
    unsigned visits = atomic_load_explicit(&host->visits, memory_order_relaxed);
    bool is_busy = visits - turns->visits >= VISITS_OF_A_BUSY_CALLER;

    turns->visits = visits;
    return is_busy;
}

static void take_turn(struct weft_comm *comm, struct weft_progress_thread *thread,
                      struct turns *turns)
{
    struct weft_host_executor *host = comm->host;
    const struct weft_waiter fresh = { .spin_seconds = weft_comm_spin_seconds(comm) };
    bool stands_in = thread == &host->stand_in;

    if (has_work(comm) && !host->waiters && (!stands_in || host->is_in_callback)) {
        turns->naps = 0;
        if (has_busy_caller(host, turns))
            nap(thread, BUSY_CALLER_NAP_SECONDS);
        else if (weft_executor_poll(comm))
            turns->waiter = fresh;
        else
            rest(thread, &turns->waiter);
    } else if (++turns->naps % NAPS_BEFORE_PARKING) {
        turns->waiter = fresh;
        nap(thread, stands_in ? STAND_IN_NAP_SECONDS : NAP_SECONDS);
    } else {
        park(comm, thread);
    }
}

static void *stand_in(void *argument)
{
    struct weft_comm *comm = argument;
    struct turns turns = { 0 };

    while (!comm->host->stand_in.must_stop)
        take_turn(comm, &comm->host->stand_in, &turns);
    return NULL;
}

static weft_status start(struct weft_comm *comm, struct weft_progress_thread *thread,
                         const char *name, void *(*run)(void *))
{
    weft_status status = WEFT_OK;

    if (thread->exists)
        return WEFT_OK;
    weft_executor_lock(comm->host);
    if (!thread->exists) {
        status = weft_thread_start(&thread->id, name, run, comm);
        thread->exists = status == WEFT_OK;
    }
    weft_executor_unlock(comm->host);
    return status;
}

/* The communicator is held throughout, so that no other progress thread comes to join this one. */
static void notify_all(struct weft_comm *comm)
{
    struct weft_host_executor *host = comm->host;
    struct weft_completion *earliest = NULL;

    for (struct weft_completion *each = atomic_exchange(&host->to_notify, NULL), *next; each;
         each = next) {
        next = each->next;
        each->next = earliest;
        earliest = each;
    }
    weft_comm_hold(comm);
    if (start(comm, &host->stand_in, "weft-stand-in", stand_in) != WEFT_OK)
        weft_log(WEFT_LOG_WARN, "requests stand still during callbacks: %s", weft_error_text());
    host->is_in_callback = true;
    for (struct weft_completion *each = earliest, *next; each; each = next) {
        next = each->next;
        each->notify(each);
    }
    host->is_in_callback = false;
    weft_comm_release(comm);
}

static void *serve(void *argument)
{
    struct weft_comm *comm = argument;
    struct weft_host_executor *host = comm->host;
    struct turns turns = { .waiter.spin_seconds = weft_comm_spin_seconds(comm) };

    while (!has_freed_its_comm && !host->thread.must_stop) {
        if (host->to_notify)
            notify_all(comm);
        else
            take_turn(comm, &host->thread, &turns);
    }
    return NULL;
}

weft_status weft_progress_thread_start(struct weft_comm *comm)
{
    return start(comm, &comm->host->thread, "weft-progress", serve);
}

static void stop(struct weft_progress_thread *thread)
{
    if (!thread->exists)
        return;
    if (pthread_equal(thread->id, pthread_self())) {
        has_freed_its_comm = true;
        pthread_detach(thread->id);
        return;
    }
    thread->must_stop = true;
    weft_semaphore_post(&thread->wake);
    pthread_join(thread->id, NULL);
}

void weft_progress_thread_stop(struct weft_comm *comm)
{
    stop(&comm->host->thread);
    stop(&comm->host->stand_in);
}
