/*
 * Brings puts into a GPU's windows where no NIC can write to those. Pieces are received into pinned
 * buffers, and a kernel copies them on: one that waits for a signal, or else one that a thread of
 * this file launches. That thread may be kept waiting by the driver, so pieces that find no pinned
 * buffer are parked in ordinary memory, up to 1 GiB. Beyond that, the senders wait.
 */
#ifndef WEFT_TRANSFER_LANDING_H
#define WEFT_TRANSFER_LANDING_H

#include <weft/memory.h>

#include "base/semaphore.h"
#include "transfer/flow.h"

#define WEFT_LANDING_BYTES ((size_t)256 << 10) /* of a piece */

struct weft_landing_work {
    struct weft_list_node in_list;
    struct weft_work work; /* its data is the buffer */
    bool is_parked;
    uint64_t number; /* in the ring, from 1; 0 until it is there */

    /* The caller's. */
    void *sender;
    struct weft_window *window; /* held, unless it has no bytes */
    char *to;
    uint64_t *signal; /* or NULL */
    bool ends_put;
};

struct weft_lander {
    struct weft_comm *comm;
    struct weft_landing for_kernels;
    char *pinned;
    struct weft_registration *registration;
    char *spare[WEFT_LANDING_DEPTH];
    size_t spares, parked_bytes;

    struct weft_list receiving, received;
    struct weft_list_node *to_show; /* the first of those received that is not in the ring */

    pthread_t thread;
    struct weft_semaphore wake;
    bool has_thread;
    _Atomic bool is_awake, must_stop;
};

/** @p lock is a zeroed word on the GPU. Free it after a failure too. */
weft_status weft_lander_open(struct weft_lander *self, struct weft_comm *comm, uint64_t *lock);

/** Room for a piece of @p bytes, which may be 0. WEFT_IN_PROGRESS at the bound. */
weft_status weft_lander_take(struct weft_lander *self, size_t bytes,
                             struct weft_landing_work **piece);

/** Its buffer is full. Pieces land in the order of these calls. */
void weft_lander_add(struct weft_lander *self, struct weft_landing_work *piece);

/** Show pieces to the kernels. */
weft_status weft_lander_progress(struct weft_lander *self);

/** The oldest piece, if it has landed. */
struct weft_landing_work *weft_lander_landed(const struct weft_lander *self);

/** Free a piece that has landed, and let go of its window. */
void weft_lander_retire(struct weft_lander *self, struct weft_landing_work *piece);

/** Likewise all, once the links have closed. */
void weft_lander_drop(struct weft_lander *self);

/** End the thread, while the control is still open. */
void weft_lander_stop(struct weft_lander *self);

void weft_lander_free(struct weft_lander *self);

#endif
