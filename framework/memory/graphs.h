/* Counts the graphs that hold a communicator's kernels, and so the addresses of its buffers. */
#ifndef WEFT_MEMORY_GRAPHS_H
#define WEFT_MEMORY_GRAPHS_H

#include "comm/comm.h"

/** The last of the graphs and the communicator to go frees it. */
struct weft_captures {
    _Atomic size_t references;
    uint64_t latest;
};

/** A call of @p comm is being put on @p stream. @p capture is 0 unless that is being captured. */
weft_status weft_note_capture(struct weft_comm *comm, weft_stream stream, uint64_t capture);

static inline bool weft_is_in_a_graph(const struct weft_comm *comm)
{
    return comm->captures && comm->captures->references > 1;
}

/** Accepts NULL. */
void weft_captures_release(void *captures);

#endif
