/*
 * The progress thread moves a communicator's requests and takes its puts while no other thread
 * does, and calls their callbacks. A callback may take any time, so from the first one on a second
 * thread stands in for it meanwhile. Both nap while requests come and go, so that starting one
 * wakes nobody, and park once they have stopped.
 */
#ifndef WEFT_EXEC_HOST_PROGRESS_THREAD_H
#define WEFT_EXEC_HOST_PROGRESS_THREAD_H

#include "exec/host/executor.h"

/** Start it, unless it exists. */
weft_status weft_progress_thread_start(struct weft_comm *comm);

/** With the executor's lock, once a request has been posted. */
void weft_progress_thread_unpark(struct weft_host_executor *host);

/** A callback may call this. */
void weft_progress_thread_stop(struct weft_comm *comm);

#endif
