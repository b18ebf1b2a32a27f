/* Starts a driver's units in the ways that its script says, and checks them when they have ended.
 */
#ifndef WEFT_PROGRAMS_UNITS_H
#define WEFT_PROGRAMS_UNITS_H

#include <semaphore.h>

#include "programs/run.h"

struct unit_state {
    struct run *run;
    const struct unit *unit;
    struct call *const *calls;
    struct unit_state *follower; /* that its callback starts, or NULL */

    bool has_started_well;
    weft_request *request;
    pthread_t thread;
    _Atomic int endings;
    sem_t ended; /* if that happens on another thread */
};

void start_unit(struct unit_state *state);
void finish_unit(struct unit_state *state);

/** Make the calls, but leave their buffers to the graph. Returns whether all were taken. */
bool capture_unit(struct unit_state *state);

#endif
