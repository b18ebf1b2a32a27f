/*
 * Runs calls for a GPU component that has only a worker kernel, as all had in release 0.1. When a
 * stream reaches that kernel, a thread runs the job as the host would, and the kernel does its
 * copies and reductions. No component in this tree needs it.
 */
#ifndef WEFT_EXEC_GPU_HOST_FED_WORKER_H
#define WEFT_EXEC_GPU_HOST_FED_WORKER_H

#include "exec_host/batch.h"

struct weft_host_fed;

/** Collective. Stop and close *self after a failure too. */
weft_status weft_host_fed_open(struct weft_comm *comm, struct weft_host_fed **self);

/** One kernel: the next call's own, or a job of the plans up to one and, last, the sends. */
weft_status weft_host_fed_launch_next(struct weft_host_fed *self, struct weft_comm_queue *queue);

/** End the thread, once the kernels have ended. These two accept NULL. */
void weft_host_fed_stop(struct weft_host_fed *self);
void weft_host_fed_close(struct weft_host_fed *self);

#endif
