/*
 * How long a loan (weft/accel.h) lasts: as long as the graph that has captured the buffer, or as
 * its registration. A buffer that cannot be lent is staged.
 */
#ifndef WEFT_MEMORY_LOANS_H
#define WEFT_MEMORY_LOANS_H

#include <weft/range_tree.h>

#include "base/hash_table.h"
#include "comm/comm.h"
#include "memory/graphs.h"

/** All zero lends nothing. */
struct weft_loans {
    bool is_open, lends;
    _Atomic bool has_had_registered;
    pthread_mutex_t lock;
    struct weft_range_node *registered;
    struct weft_hash_table handles; /* the same, by their own addresses */
};

/** Collective. */
weft_status weft_loans_open(struct weft_comm *comm);

/** After the graphs have been swept. */
void weft_loans_close(struct weft_comm *comm);

/** If the buffer is lent, *handle becomes one that stands for the loan too. */
void weft_lend_registered(struct weft_comm *comm, const void *buffer, size_t bytes, void **handle);

/** Gives back what *handle was before that. @p drain waits for the calls that use the loan. */
void *weft_recall_registered(struct weft_comm *comm, void *handle,
                             void (*drain)(struct weft_comm *comm));

/** A loan that @p graph holds or, if that is NULL, a registration's. NULL if there is none. */
const struct weft_window *weft_loan_for(struct weft_comm *comm, struct weft_graph *graph,
                                        const void *buffer, size_t bytes);

#endif
