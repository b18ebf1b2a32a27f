/* A rank with a stream, a window and a send buffer, on the host or on a GPU. */
#ifndef WEFT_TESTS_RMA_RANK_H
#define WEFT_TESTS_RMA_RANK_H

#include <weft/one_sided.h>

#include "harness/gpu.h"

struct rma_layout {
    const char *name;
    int nranks, hosts;
    const char *gpu; /* the double's make, or NULL for the host */
    bool as_threads;
    bool from_malloc; /* on the host, the window is of memory that no other process can map */
    const char *settings;
};

struct rma_rank {
    struct rank *job;
    const struct rma_layout *layout;
    int rank, nranks;
    weft_comm *comm;
    weft_stream stream;
    weft_window *window;
    size_t bytes; /* of each buffer */
    char *inbox, *outbox;
    char *mirror; /* on the host, for filling and checking those two */
};

/** Run @p body on every rank. The window is the inbox. */
void rma_run(const struct rma_layout *layout, size_t bytes, void (*body)(struct rma_rank *self));

/** Between the mirror and a buffer; it returns when that is done. */
void rma_copy(const struct rma_rank *self, void *to, const void *from, size_t bytes);

/** Wait for the stream. Gives the communicator's error, if it has one. */
weft_status rma_finish(const struct rma_rank *self);

/** An all-reduce whose result is checked. It overwrites the start of the outbox. */
void rma_check_sum(const struct rma_rank *self);

#endif
