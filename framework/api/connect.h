#ifndef WEFT_API_CONNECT_H
#define WEFT_API_CONNECT_H

#include "comm/comm.h"

/* The steps of creation, in order, on a structure that starts as all zero. */

/** Load the runtime and open what it selects. @p device is as in weft_config. */
weft_status weft_comm_open_components(struct weft_comm *comm, const char *settings, int device);

/** After this, weft_wireup_fail() can tell the other ranks of a failure. */
weft_status weft_comm_take_id(struct weft_comm *comm, const weft_unique_id *id, int rank,
                              int nranks);

/** Blocks until all ranks have joined and agreed. */
weft_status weft_comm_connect(struct weft_comm *comm);

/** Wait for every rank. */
weft_status weft_comm_meet(struct weft_comm *comm);

/** Release all that @p comm holds, but not the structure. */
void weft_comm_clear(struct weft_comm *comm);

#endif
