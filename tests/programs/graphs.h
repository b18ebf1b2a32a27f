/* A rank's graph, from its capture to its end. */
#ifndef WEFT_PROGRAMS_GRAPHS_H
#define WEFT_PROGRAMS_GRAPHS_H

#include "programs/units.h"

struct graph {
    struct run *run;
    int rank;
    void *instance;
    struct call *const *calls;
    int count;
    bool is_broken; /* a call was refused, or the capture has failed */
    int round;      /* of the last replay; ranks that have not captured are in round 0 */
    bool is_running;
};

void begin_capture(struct graph *graph, struct run *run, int rank);
void add_to_graph(struct graph *graph, struct unit_state *unit);
void end_capture(struct graph *graph);

/* These first wait for the last replay, and check it. */
void replay_graph(struct graph *graph);
void drop_graph(struct graph *graph);

#endif
