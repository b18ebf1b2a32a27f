#ifndef WEFT_DIAGNOSIS_CHANNEL_FAULT_H
#define WEFT_DIAGNOSIS_CHANNEL_FAULT_H

#include "diagnosis/stall.h"
#include "diagnosis/status_page.h"
#include "transfer/channel.h"

/** As weft_channels_progress(), for a caller that runs no component's call. An error is explained.
 */
static inline weft_status weft_serve_channels(struct weft_comm *comm, double now, bool *moved)
{
    struct weft_channel_fault fault;

    weft_status status = weft_channels_progress(comm->channels, now, moved, &fault);
    if (status == WEFT_OK)
        return WEFT_OK;
    struct weft_task task = { .comm = comm };
    if (fault.sequence)
        weft_history_find_by_low_bits(&comm->status_page->history, fault.sequence, &task.record);
    else
        task = weft_task_with_peer(comm, WEFT_CLASS_PUT, fault.progress.peer, 0, WEFT_UINT8);
    return weft_explain_failure(&task, status, &fault.progress);
}

#endif
