#ifndef WEFT_API_CONNECT_H
#define WEFT_API_CONNECT_H

#include "comm/comm.h"

/* The steps of creation, in order, on a structure that starts as all zero. */

/** Load the runtime and open what it selects. @p device is as in weft_config. */
weft_status weft_comm_open_components(struct weft_comm *comm, const char *settings, int device);

/* Its two halves. The second fails if a component that is needed or asked for has not opened. */
weft_status weft_comm_open_what_works(struct weft_comm *comm, const char *settings, int device);
weft_status weft_comm_require_components(struct weft_comm *comm);

void weft_comm_take_rank(struct weft_comm *comm, int rank, int nranks);

/** After this, weft_wireup_fail() can tell the ranks at that rendezvous of a failure. */
weft_status weft_comm_take_id(struct weft_comm *comm, const weft_unique_id *id);

/** Apply the settings for waits, and open the status page. */
weft_status weft_comm_prepare(struct weft_comm *comm);

/** Blocks until all ranks have come to the rendezvous. A subset adopts its table instead. */
weft_status weft_comm_join(struct weft_comm *comm);

/** Blocks until all ranks have agreed. */
weft_status weft_comm_connect(struct weft_comm *comm);

/** Wait for every rank. */
weft_status weft_comm_meet(struct weft_comm *comm);

/** Release all that @p comm holds, but not the structure. Its control thread has ended. */
void weft_comm_clear(struct weft_comm *comm);

#endif
