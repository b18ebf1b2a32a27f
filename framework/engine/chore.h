/*
 * Calls that wait for other ranks outside the data path, such as creation. Alone and blocking, a
 * chore runs on the caller's thread. In a group, or on a non-blocking communicator, it gets its
 * own.
 */
#ifndef WEFT_ENGINE_CHORE_H
#define WEFT_ENGINE_CHORE_H

#include "engine/engine.h"

struct weft_chore {
    struct weft_chore *next;
    weft_status (*run)(struct weft_chore *chore);
    struct weft_comm *comm; /* that it works on, or NULL */
    struct weft_comm *made; /* that it creates, or NULL */
    struct weft_comm **result;
    bool blocking;

    union {
        struct {
            weft_unique_id id;
            int rank, nranks;
        } init;
        struct {
            int color, key;
        } split;
        struct {
            void *buffer;
            size_t bytes;
            struct weft_window **result;
        } window;
    };

    struct weft_chore *follower; /* the next on the same communicator */
    bool follows;
    pthread_t thread;
    bool has_thread;
    weft_status status;
    char error[WEFT_MESSAGE_BYTES];
    bool excluded[]; /* a shrink's, by rank */
};

/** Count a new chore on its communicators. It must then be run or dropped. */
void weft_chore_begin(struct weft_chore *chore);

/** Run and free a list. The first error, or WEFT_IN_PROGRESS if some go on in the background. */
weft_status weft_chores_run(struct weft_chore *chores);

/** Free a list without running it. */
void weft_chores_drop(struct weft_chore *chores);

#endif
