/* The part of a communicator that runs calls on a GPU. */
#ifndef WEFT_EXEC_GPU_EXECUTOR_H
#define WEFT_EXEC_GPU_EXECUTOR_H

#include "exec/gpu/compile/compile_p2p.h"
#include "exec/gpu/compile/program_cache.h"
#include "exec/gpu/proxy/proxy_thread.h"

/** While its buffers are given back, only the thread is left. */
struct weft_gpu_executor {
    struct weft_fifos *fifos;
    struct weft_pinned_pool pool;
    struct weft_kernel_report *reports[WEFT_GPU_TRAFFICS]; /* of programs */
    struct weft_gpu_jobs jobs;
    struct weft_proxy_thread thread;

    /* For the thread that makes the calls. */
    uint64_t programs; /* that have been given a number */
    struct weft_builder builder;
    struct weft_p2p_compiler p2p;
    struct weft_program_cache cache;
};

#endif
