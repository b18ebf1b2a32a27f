/*
 * Makes a program's links and memory regions before its launch, on nets that may wait for the GPU
 * as they do so. The proxy cannot: a kernel that waits for the proxy would never end.
 *
 * The work is done on a thread of its own, so that the proxy goes on serving earlier kernels. That
 * thread asks the peer's for the other end of each link. So a call never waits for the peer's
 * application, and one thread can still drive many ranks.
 */
#ifndef WEFT_EXEC_GPU_CONNECTOR_H
#define WEFT_EXEC_GPU_CONNECTOR_H

#include "comm/task.h"
#include "exec/gpu/compile/kept_program.h"

struct weft_connector;

/** *connector is NULL if no net of the communicator needs one. These all accept NULL. */
weft_status weft_connector_start(struct weft_comm *comm, const struct weft_fifos *fifos,
                                 struct weft_connector **connector);

/** For the thread that makes the calls. It returns at once if all is there. */
weft_status weft_connect_program(struct weft_connector *connector, const struct weft_task *task,
                                 const struct weft_kept_program *program);

/** Must come before the links close. One thread at a time, and any number of times. */
void weft_connector_stop(struct weft_connector *connector);
void weft_connector_free(struct weft_connector *connector);

#endif
