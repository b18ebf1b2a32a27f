/*
 * A job is a launch for which the CPU must keep something: the proxy's part of the program, or code
 * in pinned memory. An eager launch's job is kept until it has run, and a captured one's until its
 * graph is gone.
 *
 * Eager kernels run in the order of their launches, so the proxy can begin a job while the kernel
 * before it is still running. The two use different halves of the net's pool. A graph may be
 * replayed between any two launches, so while one exists, each eager job waits for its own kernel.
 * Within a graph the order is known again, and each job leads to its successor.
 */
#ifndef WEFT_EXEC_GPU_JOBS_H
#define WEFT_EXEC_GPU_JOBS_H

#include "comm/task.h"
#include "exec/gpu/compile/kept_program.h"
#include "memory/graphs.h"

struct weft_gpu_job {
    struct weft_gpu_jobs *jobs;
    struct weft_kept_program *program;
    struct weft_task task; /* of a collective; else only its comm and class count */
    uint32_t half;         /* of the net's pool: 0 or 1 */

    bool is_captured;
    struct weft_holding holding;
    const struct weft_graph *graph;
    struct weft_gpu_job *successor; /* the graph's next job for the proxy, if it is known */
    bool is_successor;

    /* Of an eager launch. */
    struct weft_gpu_job *next_kept, *next_waiting;
    uint64_t number;
    uint64_t begins_with; /* the number of the launch whose start lets the proxy begin it */
    bool is_served;       /* by the proxy */
};

/** Pinned. Each array is by traffic. */
struct weft_doorbells {
    /* A kernel stores to one of these as it starts. */
    _Alignas(128) uint64_t captured[WEFT_GPU_TRAFFICS];  /* a job's address; the proxy clears it */
    _Alignas(128) uint64_t succeeded[WEFT_GPU_TRAFFICS]; /* the address of a successor */
    _Alignas(128) uint64_t started[WEFT_GPU_TRAFFICS];   /* an eager job's number */
};

/** Tells the proxy to be awake. */
struct weft_wakeup {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic long expected; /* eager launches that will need the proxy */
    _Atomic bool stopping;
};

/** The eager jobs of one traffic that the proxy has yet to begin, in order. */
struct weft_job_queue {
    struct weft_gpu_job *_Atomic first;
    struct weft_gpu_job *last;

    /* Of the latest job to be added, which may be gone. */
    uint64_t latest_number;
    uint32_t latest_half;
};

/** All zero is ready for use, once it has its doorbells. */
struct weft_gpu_jobs {
    struct weft_wakeup wakeup;
    struct weft_doorbells *doorbells;
    uint64_t launched;
    _Atomic size_t count;             /* that are kept */
    _Atomic size_t captured_net_jobs; /* that need the proxy, and may be replayed at any time */

    pthread_mutex_t lock;
    struct weft_gpu_job *eager;
    struct weft_job_queue waiting[WEFT_GPU_TRAFFICS];
    struct weft_gpu_job *latest_captured[WEFT_GPU_TRAFFICS]; /* that needs the proxy; or NULL */

    /* The proxy's own: the job that it took last, if that has a successor. */
    const struct weft_gpu_job *replaying[WEFT_GPU_TRAFFICS];
};

/**
 * Keep @p program for a launch of @p task, and give @p launch its doorbell and its half of the
 * pool. @p graph is NULL for an eager launch.
 */
weft_status weft_jobs_add(struct weft_gpu_jobs *jobs, const struct weft_task *task,
                          struct weft_kept_program *program, struct weft_graph *graph,
                          struct weft_program_launch *launch);

/* These are for the proxy's thread. */

/** The next job of @p traffic, if the proxy may begin it now; else NULL. */
struct weft_gpu_job *weft_jobs_take(struct weft_gpu_jobs *jobs, enum weft_traffic traffic);

/** What its kernel stores to its doorbell, and knows itself by in the news. */
static inline uint64_t weft_job_name(const struct weft_gpu_job *job)
{
    return job->is_captured ? (uintptr_t)job : job->number;
}

bool weft_job_has_started(const struct weft_gpu_job *job);

/** The proxy has done its part of this run of @p job. */
void weft_job_finish(struct weft_gpu_job *job);

/** Free the eager jobs that have run. */
void weft_jobs_sweep(struct weft_gpu_jobs *jobs);

void weft_jobs_close(struct weft_gpu_jobs *jobs);

/** Add to what is expected, and wake the proxy. */
void weft_wakeup_signal(struct weft_wakeup *wakeup, long launches);

static inline enum weft_traffic weft_traffic_of(const struct weft_task *task)
{
    return weft_call_is_p2p(&task->call) ? WEFT_TRAFFIC_P2P : WEFT_TRAFFIC_COLLECTIVE;
}

#endif
