/*
 * Moves the slots of a running program between its FIFOs and the net. It only posts and tests: it
 * never touches data, and never calls the GPU's driver.
 */
#ifndef WEFT_EXEC_GPU_PROXY_H
#define WEFT_EXEC_GPU_PROXY_H

#include "exec/gpu/proxy/jobs.h"

struct weft_proxy;

/** NULL if memory is short. */
struct weft_proxy *weft_proxy_new(struct weft_comm *comm, const struct weft_fifos *fifos,
                                  struct weft_gpu_jobs *jobs);

/** Never blocks, except briefly to explain an error, after which it can only be cancelled. */
weft_status weft_proxy_progress(struct weft_proxy *proxy, bool *moved);

bool weft_proxy_is_busy(const struct weft_proxy *proxy);

/** Give up all messages, and close the links so that no NIC touches a buffer any more. */
void weft_proxy_cancel(struct weft_proxy *proxy);

/** It must be idle or cancelled. Accepts NULL. */
void weft_proxy_free(struct weft_proxy *proxy);

#endif
