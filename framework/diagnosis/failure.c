#include "diagnosis/failure.h"

#include "diagnosis/status_page.h"
#include "diagnosis/timeline.h"
#include "diagnosis/writer.h"

static void log_once(struct weft_comm *comm)
{
    const struct weft_error_state *failure = &comm->health.failure;

    if (atomic_exchange(&comm->failure_logged, true))
        return;
    weft_log(WEFT_LOG_ERROR, "rank %d%s%s: %s", comm->layout.rank, *comm->name ? " of " : "",
             comm->name, failure->text);
    if (!comm->status_page)
        return;
    memcpy(comm->status_page->failure, failure->text, sizeof(failure->text));
    if (weft_page_is_waiting(comm->status_page))
        comm->status_page->failed_in_stall = WEFT_FAILED_WAITING;
    if (comm->control)
        comm->status_page->first_failed = weft_control_first_failed(comm->control);
    weft_timeline_flush(comm->timeline);
    if (comm->recorder || comm->timeline) /* the program may well abort on hearing of this */
        weft_writer_sync();
}

void weft_comm_fail(struct weft_comm *comm, weft_status status)
{
    weft_control_fail(comm->control, status);
    if (!comm->layout.host_memory)
        comm->accel.gpu->abort(comm->accel.context);
    log_once(comm);
}

weft_status weft_comm_raise(struct weft_comm *comm)
{
    log_once(comm);
    return weft_error_adopt(weft_error_status(&comm->health.failure), comm->health.failure.text);
}
