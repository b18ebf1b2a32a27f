/*
 * Launches for which the host must keep something: the proxy's part, or code in pinned memory. An
 * eager one is kept until it has run, and a captured one until its graph is gone.
 */
#ifndef WEFT_EXEC_GPU_JOBS_H
#define WEFT_EXEC_GPU_JOBS_H

#include "comm/task.h"
#include "exec/gpu/compile/kept_program.h"
#include "memory/graphs.h"

/** Its address is what a kernel rings the proxy's doorbell with. */
struct weft_gpu_job {
    struct weft_gpu_job *next;   /* of an eager launch */
    struct weft_holding holding; /* of a captured one */
    struct weft_gpu_jobs *jobs;
    struct weft_kept_program *program;
    struct weft_task task; /* of a collective; else only its comm and class count */
    uint64_t number;       /* of an eager launch */
    bool is_captured;
    bool is_served; /* by the proxy */
};

/** Pinned. Kernels store to these as they start; each array is by traffic. */
struct weft_doorbells {
    _Alignas(128) uint64_t job[WEFT_GPU_TRAFFICS]; /* the proxy clears it */
    _Alignas(128) uint64_t started[WEFT_GPU_TRAFFICS];
};

/** Tells the proxy to be awake. */
struct weft_wakeup {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic long expected; /* eager launches that will need the proxy */
    _Atomic bool stopping;
};

/** All zero is ready for use, once it has its doorbells. */
struct weft_gpu_jobs {
    struct weft_wakeup wakeup;
    struct weft_doorbells *doorbells;
    uint64_t launched;
    _Atomic size_t count;             /* that are kept */
    _Atomic size_t captured_net_jobs; /* that need the proxy, and may be launched without a word */

    pthread_mutex_t lock;
    struct weft_gpu_job *eager;
};

/** Keep @p program for a launch of @p task, and set its doorbells. @p graph is NULL for an eager
 * one. */
weft_status weft_jobs_add(struct weft_gpu_jobs *jobs, const struct weft_task *task,
                          struct weft_kept_program *program, struct weft_graph *graph,
                          struct weft_program_launch *launch);

/** Free the eager ones that have run. Only on the proxy's thread. */
void weft_jobs_sweep(struct weft_gpu_jobs *jobs);

void weft_jobs_close(struct weft_gpu_jobs *jobs);

/** Add to what is expected, and wake the proxy. */
void weft_wakeup_signal(struct weft_wakeup *wakeup, long launches);

static inline enum weft_traffic weft_traffic_of(const struct weft_task *task)
{
    return weft_call_is_p2p(&task->call) ? WEFT_TRAFFIC_P2P : WEFT_TRAFFIC_COLLECTIVE;
}

#endif
