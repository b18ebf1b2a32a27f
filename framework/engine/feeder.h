/*
 * A GPU communicator's progress thread. When a stream reaches a job's worker kernel, the feeder
 * runs the job as the host would, and the kernel does its copies and reductions. It also watches
 * kernels that wait for other ranks. It never calls the GPU's driver, whose locks may be held by a
 * thread that waits for those very kernels.
 */
#ifndef WEFT_ENGINE_FEEDER_H
#define WEFT_ENGINE_FEEDER_H

#include "engine/batch.h"

struct weft_feeder;

weft_status weft_feeder_start(struct weft_comm *comm, struct weft_feeder **feeder);

/** Takes the tasks of @p job. A captured one is kept, for its replays, until the feeder stops. */
weft_status weft_feeder_launch(struct weft_feeder *feeder, struct weft_batch *job,
                               weft_stream stream, bool captured);

/** Make a failure that the GPU or a kernel has met the communicator's, before returning. */
void weft_feeder_catch_up(struct weft_feeder *feeder);

/** Wait for the communicator's kernels. */
void weft_feeder_drain(struct weft_feeder *feeder);

/** Drain, end the thread and free it. Accepts NULL. */
void weft_feeder_stop(struct weft_feeder *feeder);

#endif
