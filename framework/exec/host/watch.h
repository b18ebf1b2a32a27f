/*
 * Looks at every open call in turn. Each has a clock of its own, so its warning, its timeout and
 * the peer that it names do not depend on what else moves.
 */
#ifndef WEFT_EXEC_HOST_WATCH_H
#define WEFT_EXEC_HOST_WATCH_H

#include "exec/host/open_call.h"

/** All zero is ready for use. */
struct weft_watch {
    struct weft_list open; /* first those whose clocks have not started, then by turn */
    size_t left_in_round;
    double next_round_at;
    double ending_since; /* when the communicator's destruction began, or 0 */
};

/** An error if some call should wait no longer. Its cost does not grow with the open calls. */
weft_status weft_watch_look(struct weft_comm *comm, double now);

/** Something has happened that calls should hear of soon. */
static inline void weft_watch_hurry(struct weft_watch *watch)
{
    watch->next_round_at = 0;
}

/** Give @p call a timeout that counts from now, and its warnings. */
void weft_watch_restart(struct weft_open_call *call, double timeout);

/** What @p call is waiting for. False unless it is stalled. */
bool weft_watch_describe(struct weft_open_call *call, char text[WEFT_MESSAGE_BYTES]);

#endif
