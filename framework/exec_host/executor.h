/* The part of a communicator that runs calls on the CPU. */
#ifndef WEFT_EXEC_HOST_EXECUTOR_H
#define WEFT_EXEC_HOST_EXECUTOR_H

#include "exec_host/p2p.h"
#include "exec_host/plan_runner.h"

/** All zero is ready for use. */
struct weft_host_executor {
    /*
     * Batches take tickets as they are issued, and one runs when `finished` reaches its ticket. Its
     * release of `finished` hands all that is below to the next batch, on whichever thread.
     */
    uint64_t issued;
    _Atomic uint64_t finished;

    struct weft_plan_runner plans;
    struct weft_p2p p2p;
};

/** Wait until the calls issued so far have ended. */
void weft_host_executor_drain(struct weft_comm *comm);

/** The first step of freeing a communicator, and the last, after its links have closed. */
void weft_host_executor_stop(struct weft_comm *comm);
void weft_host_executor_free(struct weft_host_executor *host);

#endif
