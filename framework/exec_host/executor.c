#include "exec_host/executor.h"

#include "base/clock.h"
#include "exec_host/progress_thread.h"

#define POLL_SECONDS 100e-6

void weft_host_executor_drain(struct weft_comm *comm)
{
    while (comm->host->tasks)
        weft_sleep(POLL_SECONDS);
}

void weft_host_executor_stop(struct weft_comm *comm)
{
    weft_progress_thread_stop(comm);
    weft_p2p_cancel(&comm->host->p2p,
                    &(struct weft_task_queue){ 0 }); /* envelopes may be awaited */
}

void weft_host_executor_free(struct weft_host_executor *host)
{
    weft_plan_runner_free(&host->collectives.plans);
    weft_p2p_free(&host->p2p);
    weft_tagged_free(&host->tagged);
}
