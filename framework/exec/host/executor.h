/* The part of a communicator that runs calls on the CPU. */
#ifndef WEFT_EXEC_HOST_EXECUTOR_H
#define WEFT_EXEC_HOST_EXECUTOR_H

#include "base/semaphore.h"
#include "exec/host/p2p.h"
#include "exec/host/plan_runner.h"
#include "exec/host/tagged.h"
#include "exec/host/watch.h"

/** Beyond this many, a request is refused, and a call on a stream waits for room. */
#define WEFT_MOST_OPEN_CALLS 1048576

struct weft_progress_thread {
    pthread_t id;
    struct weft_semaphore wake;
    _Atomic bool exists, must_stop;
    bool is_parked; /* under the executor's lock: it sleeps until it is woken */
};

/** All zero is ready for use. Whichever thread has the lock moves all the calls along. */
struct weft_host_executor {
    _Atomic bool is_locked;
    _Atomic size_t open_calls, request_calls;
    _Atomic int posters;     /* threads that wait for the lock, and get it first */
    _Atomic int waiters;     /* threads in a wait, to whom the progress thread leaves it */
    _Atomic unsigned visits; /* by the application, to start or test a request */

    struct weft_watch watch;
    struct weft_call_queue ordered;
    struct weft_proposal *proposal; /* the application's, or NULL */
    struct weft_p2p p2p;
    struct weft_tagged tagged;
    struct weft_plan_runner plans;

    size_t timed_messages; /* these two are only for a timeline */
    double messages_since;

    weft_wait_hook *hook;
    void *hook_argument;

    struct weft_completion *_Atomic to_notify; /* the latest first */
    _Atomic bool is_in_callback;
    struct weft_progress_thread thread, stand_in;
};

/** Wait until the calls issued so far have ended, but for receives that may wait for ever. */
void weft_host_executor_drain(struct weft_comm *comm);

/** The communicator is about to be drained for its destruction. */
void weft_host_executor_begin_ending(struct weft_comm *comm);

/** The communicator is being destroyed. Fail those receives. */
void weft_host_executor_withdraw_receives(struct weft_comm *comm);

/** The first step of freeing a communicator, and the last, after its links have closed. */
void weft_host_executor_stop(struct weft_comm *comm);
void weft_host_executor_free(struct weft_host_executor *host);

#endif
