#ifndef WEFT_API_EXPLAIN_H
#define WEFT_API_EXPLAIN_H

#include <weft/inspect.h>

#include "comm/comm.h"

/** A communicator with a layout and a table, but no ranks. */
struct weft_simulated_job {
    struct weft_question question;
    struct weft_comm comm;
    struct weft_topo_seat *seats;
    char arch[64];
};

/** @p self must be zeroed. The caller clears its comm and frees its seats, also after a failure. */
weft_status weft_simulated_job_open(struct weft_simulated_job *self,
                                    const struct weft_question *question);

#endif
