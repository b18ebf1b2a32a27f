/*
 * A GPU communicator's progress thread. When a stream reaches a job's worker kernel, the worker
 * runs the job as the host would, and the kernel does its copies and reductions. It also watches
 * kernels that wait for other ranks. It never calls the GPU's driver, whose locks may be held by a
 * thread that waits for those very kernels.
 */
#ifndef WEFT_EXEC_GPU_HOST_FED_WORKER_H
#define WEFT_EXEC_GPU_HOST_FED_WORKER_H

#include "exec_host/batch.h"

struct weft_worker;

weft_status weft_worker_start(struct weft_comm *comm, struct weft_worker **worker);

/** Takes the tasks of @p job. A captured one is kept, for its replays, until the worker stops. */
weft_status weft_worker_launch(struct weft_worker *worker, struct weft_batch *job,
                               weft_stream stream, bool captured);

/** Make a failure that the GPU or a kernel has met the communicator's, before returning. */
void weft_worker_catch_up(struct weft_worker *worker);

/** Wait for the communicator's kernels. */
void weft_worker_drain(struct weft_worker *worker);

/** Drain, end the thread and free it. Accepts NULL. */
void weft_worker_stop(struct weft_worker *worker);

#endif
