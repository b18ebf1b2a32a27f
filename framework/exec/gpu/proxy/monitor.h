/*
 * Watches a communicator's kernels from a host thread, and says why one waits or has given up. That
 * thread never calls the GPU's driver, whose locks may be held by one that waits for those kernels.
 */
#ifndef WEFT_EXEC_GPU_MONITOR_H
#define WEFT_EXEC_GPU_MONITOR_H

#include "diagnosis/stall.h"

#define WEFT_MONITOR_SECONDS 0.02

/** The wait of one kernel. */
struct weft_kernel_watch {
    uint64_t word; /* of its report; 0 while it does not wait */
    struct weft_stall stall;
};

struct weft_monitor {
    struct weft_comm *comm;
    double checked_at;
    struct weft_kernel_watch ordered, p2p; /* two kernels may run side by side */
};

/** Look at the kernels, and fail the communicator if they call for it. */
void weft_monitor_check(struct weft_monitor *monitor, double now);

/* These two are for the application's thread. */

/** Make a failure that the GPU or a kernel has met the communicator's, before returning. */
void weft_gpu_catch_up(struct weft_comm *comm);

/** Wait for the communicator's kernels. */
void weft_gpu_drain(struct weft_comm *comm);

#endif
