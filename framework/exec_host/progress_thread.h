/*
 * Moves a communicator's requests while no other thread does, and calls their callbacks. It naps
 * while requests come and go, so that starting one wakes nobody, and parks once they have stopped.
 */
#ifndef WEFT_EXEC_HOST_PROGRESS_THREAD_H
#define WEFT_EXEC_HOST_PROGRESS_THREAD_H

#include "exec_host/executor.h"

/** Start it, unless it exists. */
weft_status weft_progress_thread_start(struct weft_comm *comm);

/** With the executor's lock, once a request has been posted. */
static inline void weft_progress_thread_unpark(struct weft_progress_thread *thread)
{
    if (thread->is_parked)
        sem_post(&thread->wake);
    thread->is_parked = false;
}

/** The thread itself may call this. */
void weft_progress_thread_stop(struct weft_comm *comm);

#endif
