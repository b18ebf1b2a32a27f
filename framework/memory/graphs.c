#include "memory/graphs.h"

void weft_captures_release(void *captures)
{
    if (captures && atomic_fetch_sub(&((struct weft_captures *)captures)->references, 1) == 1)
        free(captures);
}

weft_status weft_note_capture(struct weft_comm *comm, weft_stream stream, uint64_t capture)
{
    const struct weft_accel *accel = &comm->accel;

    if (!capture || (comm->captures && comm->captures->latest == capture))
        return WEFT_OK;
    if (!comm->captures) {
        comm->captures = calloc(1, sizeof(*comm->captures));
        if (!comm->captures)
            return weft_fail_memory();
        comm->captures->references = 1;
    }
    comm->captures->latest = capture;
    comm->captures->references++;
    weft_status status =
        accel->gpu->on_graph_end(accel->context, stream, weft_captures_release, comm->captures);
    comm->captures->references -= status != WEFT_OK;
    return status;
}
