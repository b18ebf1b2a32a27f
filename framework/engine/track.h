/* One communicator's share of a batch: its collectives in order, beside its sends and receives. */
#ifndef WEFT_ENGINE_TRACK_H
#define WEFT_ENGINE_TRACK_H

#include "engine/engine.h"
#include "engine/watch.h"

struct weft_track {
    struct weft_comm *comm;
    uint64_t ticket;
    struct weft_task *next, *end; /* the batch's tasks, other communicators' among them */
    bool has_p2p;

    bool started, finished;
    struct weft_task *running; /* the collective */
    int peer;                  /* that it waits for */
    struct weft_stall stall;
    double running_since, p2p_since; /* only for a timeline */

    /* While it is put on a GPU. */
    weft_stream stream;
    uint64_t capture;
};

/**
 * Never blocks, except briefly to explain a failure. @p stalled_seconds is how long the batch has
 * made no progress. WEFT_IN_PROGRESS until the track ends; an error has failed the communicator.
 */
weft_status weft_track_progress(struct weft_track *track, double stalled_seconds, bool *moved);

#endif
