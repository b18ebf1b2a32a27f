/* Some of a communicator's ranks agree to form another, and tell each other where they listen. */
#ifndef WEFT_COMM_SUBSET_H
#define WEFT_COMM_SUBSET_H

#include "comm/comm.h"

/** All zero is empty. Free it after any result. */
struct weft_subset {
    int rank, nranks; /* in the new communicator; 0 ranks if this one is in none */
    int *old_ranks;
    struct weft_member *table;
};

/* In each of these, @p made is the new communicator, which starts to listen; NULL with no color. */

/** All ranks call. */
weft_status weft_subset_by_color(struct weft_comm *comm, int color, int key, struct weft_comm *made,
                                 struct weft_subset *subset);

/** Only the ranks that stay call, with the same ranks marked. @p comm may have failed. */
weft_status weft_subset_without(struct weft_comm *comm, const bool excluded[],
                                struct weft_comm *made, struct weft_subset *subset);

/** Every rank that is left calls. */
weft_status weft_subset_of_survivors(struct weft_comm *comm, struct weft_comm *made,
                                     struct weft_subset *subset);

void weft_subset_free(struct weft_subset *subset);

#endif
