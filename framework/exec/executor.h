/* An executor runs a communicator's calls: one on the CPU, and one on a GPU. */
#ifndef WEFT_EXEC_EXECUTOR_H
#define WEFT_EXEC_EXECUTOR_H

#include "exec/host/batch.h"

struct weft_executor_ops {
    /** Collective, before the algorithms are chosen. Stop and close it after a failure too. */
    weft_status (*open)(struct weft_comm *comm);

    /** Run one call, or put it on its stream. A short one allocates nothing. */
    weft_status (*run)(struct weft_task *task);

    /** Likewise a checked batch, all of whose communicators have this executor. */
    weft_status (*launch)(struct weft_batch *batch);

    /** Wait until the work issued so far has ended. */
    void (*drain)(struct weft_comm *comm);

    /* Each of the next three may be NULL. */

    /** A component has opened a channel, so puts may come while no call is being made. */
    weft_status (*serve_channels)(struct weft_comm *comm);

    /** Make a failure that has been met in the background the communicator's. */
    void (*catch_up)(struct weft_comm *comm);

    /** Collective, once drained. Free the buffers, unless they are needed. open() undoes it. */
    weft_status (*suspend)(struct weft_comm *comm, bool *has_freed);

    /** The first step of freeing a communicator, and one after its links have closed. */
    void (*stop)(struct weft_comm *comm);
    void (*close)(struct weft_comm *comm);
};

extern const struct weft_executor_ops weft_host_executor, weft_gpu_executor;

#endif
