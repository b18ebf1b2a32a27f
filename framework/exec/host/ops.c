/* The CPU's executor, as the calls of the application see it. */
#include <math.h>

#include "exec/executor.h"
#include "exec/host/progress.h"
#include "exec/host/progress_thread.h"
#include "exec/host/stream.h"

static weft_status open_executor(struct weft_comm *comm)
{
    (void)comm; /* it makes what it needs on first use */
    return WEFT_OK;
}

static weft_status launch(struct weft_batch *batch)
{
    if (batch->streams.count)
        return weft_streams_launch(batch, NULL);
    weft_batch_issue(batch);
    weft_batch_wait(batch, INFINITY, true);
    return weft_batch_result(batch);
}

static weft_status run(struct weft_task *task)
{
    return task->stream ? weft_launch_as_batch(task, launch) : weft_run_alone(task);
}

static weft_status serve_channels(struct weft_comm *comm)
{
    weft_status status = weft_progress_thread_start(comm);

    weft_executor_lock(comm->host);
    weft_progress_thread_unpark(comm->host);
    weft_executor_unlock(comm->host);
    return status;
}

static void close_executor(struct weft_comm *comm)
{
    weft_host_executor_free(comm->host);
}

const struct weft_executor_ops weft_host_executor = {
    .open = open_executor,
    .run = run,
    .launch = launch,
    .drain = weft_host_executor_drain,
    .serve_channels = serve_channels,
    .stop = weft_host_executor_stop,
    .close = close_executor,
};
