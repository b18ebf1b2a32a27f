/*
 * Links for one-sided calls. The sender asks for one, since the receiver does not know that it is
 * coming. They are made in contexts of their own, so they share nothing with other threads' links.
 */
#ifndef WEFT_RMA_LINK_H
#define WEFT_RMA_LINK_H

#include "rma/state.h"

/* The two mail tags just below the links'. */
#define WEFT_TAG_RMA_REQUEST (WEFT_TAG_LINK - 2)
#define WEFT_TAG_RMA_HANDLE (WEFT_TAG_LINK - 1)

#define WEFT_RMA_RECEIVES 4 /* that a link has posted */

struct weft_rma_link {
    const struct weft_net_ops *ops;
    void *context;
    int device, peer;
    bool sends;

    void *listener;
    bool has_handle;
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES];
    void *connection; /* NULL until connected */
    void *region;     /* of the slots that it sends from or receives into */

    uint64_t posted, received, delivered;
    void *requests[WEFT_RMA_RECEIVES];
    struct weft_rma_slot slots[]; /* of one that receives */
};

/** Start the link, or take it a step on. Never blocks: WEFT_IN_PROGRESS until it is connected. */
weft_status weft_rma_link_connect(struct weft_rma *rma, int peer, bool sends);

void weft_rma_link_close(struct weft_rma *rma, int peer, bool sends);

/** Close all links, and their contexts. */
void weft_rma_links_close(struct weft_rma *rma);

#endif
