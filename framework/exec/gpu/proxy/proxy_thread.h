/*
 * A GPU communicator's thread. It runs the proxy and the channels while a launch may need them,
 * and otherwise sleeps but for the monitor's looks.
 */
#ifndef WEFT_EXEC_GPU_PROXY_THREAD_H
#define WEFT_EXEC_GPU_PROXY_THREAD_H

#include "exec/gpu/proxy/connector.h"
#include "exec/gpu/proxy/monitor.h"
#include "exec/gpu/proxy/proxy.h"

struct weft_proxy_thread {
    struct weft_monitor monitor;
    struct weft_gpu_jobs *jobs;
    struct weft_proxy *proxy;
    struct weft_connector *connector; /* or NULL; it stops with this thread */
    pthread_t thread;
    bool is_running;
};

/** The caller has set its proxy and connector, or left them NULL. */
weft_status weft_proxy_thread_start(struct weft_proxy_thread *self, struct weft_comm *comm,
                                    struct weft_gpu_jobs *jobs);
void weft_proxy_thread_stop(struct weft_proxy_thread *self);

#endif
