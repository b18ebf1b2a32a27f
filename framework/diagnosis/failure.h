/* How a communicator fails, and how its callers come to hear of it. */
#ifndef WEFT_DIAGNOSIS_FAILURE_H
#define WEFT_DIAGNOSIS_FAILURE_H

#include "comm/comm.h"

/** Fail every rank with this thread's error, unless this one has failed already, and log why. */
void weft_comm_fail(struct weft_comm *comm, weft_status status);

/** Make the communicator's failure this thread's error. */
weft_status weft_comm_raise(struct weft_comm *comm);

static inline bool weft_comm_has_failed(const struct weft_comm *comm)
{
    return weft_error_status(&comm->health.failure) != WEFT_OK;
}

#endif
