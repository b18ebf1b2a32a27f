/*
 * A GPU communicator's one thread. It runs the proxy while a launch that needs it is on its way,
 * and otherwise sleeps but for the monitor's looks.
 */
#ifndef WEFT_EXEC_GPU_PROXY_THREAD_H
#define WEFT_EXEC_GPU_PROXY_THREAD_H

#include "exec/gpu/proxy/monitor.h"
#include "exec/gpu/proxy/proxy.h"

struct weft_proxy_thread {
    struct weft_monitor monitor;
    struct weft_gpu_jobs *jobs;
    struct weft_proxy *proxy;
    pthread_t thread;
    bool is_running;
};

/** The caller has set the first three members. */
weft_status weft_proxy_thread_start(struct weft_proxy_thread *self);
void weft_proxy_thread_stop(struct weft_proxy_thread *self);

#endif
