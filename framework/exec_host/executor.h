/* The part of a communicator that runs calls on the CPU. */
#ifndef WEFT_EXEC_HOST_EXECUTOR_H
#define WEFT_EXEC_HOST_EXECUTOR_H

#include <semaphore.h>

#include "diagnosis/stall.h"
#include "exec_host/collectives.h"
#include "exec_host/tagged.h"

struct weft_progress_thread {
    pthread_t id;
    sem_t wake;
    _Atomic bool exists, must_stop;
    bool is_parked; /* under the executor's lock: it sleeps until it is woken */
};

/** All zero is ready for use. Whichever thread has the lock moves all the tasks along. */
struct weft_host_executor {
    _Atomic bool is_locked;
    _Atomic size_t tasks, request_tasks; /* that have yet to end */
    _Atomic int posters;                 /* threads that wait for the lock, and get it first */
    _Atomic int waiters; /* threads in a wait, to whom the progress thread leaves it */

    struct weft_collectives collectives;
    struct weft_p2p p2p;
    struct weft_tagged tagged;
    double p2p_since; /* only for a timeline */

    double stalled_since; /* 0 after any progress */
    struct weft_stall stall;

    weft_wait_hook *hook;
    void *hook_argument;

    struct weft_completion *_Atomic to_notify; /* the latest first */
    struct weft_progress_thread thread;
};

/** Wait until the calls issued so far have ended. */
void weft_host_executor_drain(struct weft_comm *comm);

/** The first step of freeing a communicator, and the last, after its links have closed. */
void weft_host_executor_stop(struct weft_comm *comm);
void weft_host_executor_free(struct weft_host_executor *host);

#endif
