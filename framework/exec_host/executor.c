#include "exec_host/executor.h"

#include "base/clock.h"

#define POLL_SECONDS 100e-6

void weft_host_executor_drain(struct weft_comm *comm)
{
    while (comm->host->finished != comm->host->issued)
        weft_sleep(POLL_SECONDS);
}

void weft_host_executor_stop(struct weft_comm *comm)
{
    weft_p2p_cancel(&comm->host->p2p);
}

void weft_host_executor_free(struct weft_host_executor *host)
{
    weft_plan_runner_free(&host->plans);
    weft_p2p_free(&host->p2p);
}
