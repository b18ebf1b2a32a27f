/* Some of a communicator's ranks agree to form another. */
#ifndef WEFT_COMM_SUBSET_H
#define WEFT_COMM_SUBSET_H

#include "comm/comm.h"

struct weft_subset {
    int rank, nranks; /* in the new communicator; 0 ranks if this one is in none */
    weft_unique_id id;
};

/** All ranks call. */
weft_status weft_subset_by_color(struct weft_comm *comm, int color, int key,
                                 struct weft_subset *subset);

/** Only the ranks that stay call, with the same ranks marked. @p comm may have failed. */
weft_status weft_subset_without(struct weft_comm *comm, const bool excluded[],
                                struct weft_subset *subset);

#endif
