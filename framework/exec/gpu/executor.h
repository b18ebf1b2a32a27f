/* The part of a communicator that runs calls on a GPU. */
#ifndef WEFT_EXEC_GPU_EXECUTOR_H
#define WEFT_EXEC_GPU_EXECUTOR_H

#include "exec/gpu/compile/compile_p2p.h"
#include "exec/gpu/compile/program_cache.h"
#include "exec/gpu/proxy/proxy_thread.h"

struct weft_gpu_executor {
    struct weft_fifos *fifos;
    struct weft_pinned_pool pool;
    struct weft_kernel_report *reports[WEFT_GPU_TRAFFICS]; /* of programs */
    struct weft_gpu_jobs jobs;
    struct weft_proxy_thread thread;

    /* For the thread that makes the calls. */
    struct weft_builder builder;
    struct weft_p2p_compiler p2p;
    struct weft_program_cache cache;
};

/**
 * Collective, before the algorithms are attached. Only mapping a GPU's memory shows whether the
 * driver allows it; if it does not, the algorithms are asked for their offers again.
 */
weft_status weft_gpu_find_paths(struct weft_comm *comm);

/** Collective. Stop and close the communicator's executor after a failure too. */
weft_status weft_gpu_open(struct weft_comm *comm);

/**
 * Wait for the kernels, and end the thread. These two accept a communicator that has no executor.
 */
void weft_gpu_stop(struct weft_comm *comm);
void weft_gpu_close(struct weft_comm *comm);

/** "peer", "shared" or "net": how data goes to @p peer. NULL on the host. */
const char *weft_gpu_path_name(const struct weft_comm *comm, int peer);

#endif
