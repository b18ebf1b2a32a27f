/* What the files that write a program's events share. */
#ifndef WEFT_PROGRAMS_EVENTS_H
#define WEFT_PROGRAMS_EVENTS_H

#include "programs/dice.h"
#include "programs/program.h"

struct generator {
    struct program *program;
    struct dice dice;
    int event;
    bool has_flooded;

    enum {
        RUNNING,
        SUSPENDED,
        DESTROYED
    } states[MOST_COMMS];
    struct call
        unreceived[MOST_COMMS]; /* a receive that follows the resumption, if it has a count */

    bool is_open[MOST_WINDOWS];
    bool is_awaited[MOST_VOLLEYS];

    unsigned capturing, with_graph; /* a bit for each rank */
    bool is_in_graph;
};

/** Add a call of @p member to the current event. */
struct call *add_call(struct generator *self, enum call_kind kind, int comm, int member);

/** An open window of @p comm, or NONE. */
int pick_window(struct generator *self, int comm);

/* Each of these adds one or more events that move data on a running communicator. */
void add_collective(struct generator *self, int comm);
void add_message(struct generator *self, int comm);
void add_exchange(struct generator *self, int comm);
void add_tagged_message(struct generator *self, int comm);
void add_train(struct generator *self, int comm);
void add_fan_in(struct generator *self, int comm);
void add_stray(struct generator *self, int comm);
void add_volley(struct generator *self, int comm);

/** Wait for the oldest volley of @p comm that is left. False if there is none. */
bool add_wait(struct generator *self, int comm);

/** Add a short send, and keep its receive for later. */
void add_unreceived_message(struct generator *self, int comm);

#endif
