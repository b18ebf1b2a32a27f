/*
 * Puts between ranks that cannot store to each other. The target does not know that a put is
 * coming, so the sender asks it by mail to take the link. Each put has a header, which says where
 * its data goes, and the target takes the headers in order. The data takes one of three ways:
 *
 * - If the net can put, straight into the window, with the header as its note. Before its first
 * such put into a window, the sender asks for the key and waits. The target answers when all
 * earlier puts have landed, so none of those can undo a later one.
 * - Otherwise inside the header, if it is short.
 * - Or else as a message of its own, which the target receives once it has read the header.
 */
#ifndef WEFT_TRANSFER_PUTS_H
#define WEFT_TRANSFER_PUTS_H

#include "transfer/landing.h"

#define WEFT_PUT_INLINE_BYTES 992

/* The tags of the links' own messages. */
enum {
    WEFT_PUT_HEADER_TAG = 1,
    WEFT_PUT_DATA_TAG
};

enum weft_put_way {
    WEFT_PUT_INLINE,
    WEFT_PUT_AS_MESSAGE,
    WEFT_PUT_BY_NET,
    WEFT_PUT_ASKS_FOR_KEY, /* and is no put */
};

struct weft_put_header {
    uint64_t offset, bytes;
    uint32_t window, channel;
    int32_t signal;
    uint32_t way;
    char data[WEFT_PUT_INLINE_BYTES]; /* only as much is sent as is used */
};

/** A put on its way out. The caller sets the work's data, bytes, on_device and on_end. */
struct weft_put {
    struct weft_work work; /* the last that it posts */
    struct weft_work header_work;
    struct weft_list_node among_waiting;
    struct weft_net_put by_net;
    struct weft_put_header header;
};

/** Where a channel's signals are counted. */
struct weft_signal_table {
    _Atomic(uint64_t *) counters; /* NULL until the channel is open */
    size_t per_peer;
};

enum {
    WEFT_PUTS_OUT,
    WEFT_PUTS_IN,
    WEFT_PUT_DATA_OUT,
    WEFT_PUT_DATA_IN,
    WEFT_PUT_FLOWS
};

struct weft_puts {
    struct weft_comm *comm;
    struct weft_flows flows[WEFT_PUT_FLOWS];
    struct weft_lander lander; /* only on a GPU */
    struct weft_signal_table signals[WEFT_MAX_CHANNELS];

    struct weft_put_peer {
        struct weft_put_inbox *inbox;   /* NULL until it has asked for the link */
        struct weft_put_outbox *outbox; /* NULL until it is asked for a key */
        _Atomic uint64_t counts[2];     /* that have landed from it, and gone to it */
        _Atomic double landed_at;       /* the last of the first */
    } * peers;
    struct weft_list asking;  /* outboxes that wait for a key */
    struct weft_list blocked; /* inboxes whose put cannot be taken yet */
    double now;               /* of the latest weft_puts_receive() */
    double asked_at;          /* when requests for links were last looked for */
    uint64_t seen_events;     /* of the control, by then */
};

/**
 * On such a link the target keeps many receives for headers open, so data that is a message of its
 * own needs a second link.
 */
static inline bool weft_link_can_put(const struct weft_link *link)
{
    return link->net->ops.net.put && link->nrails == 1;
}

weft_status weft_put_start(struct weft_puts *self, struct weft_put *put,
                           const struct weft_descriptor *descriptor, unsigned channel);

/** Move the puts that go, and take those that come. Neither blocks. */
weft_status weft_puts_send(struct weft_puts *self, double now, bool *moved,
                           struct weft_flow_fault *fault);
weft_status weft_puts_receive(struct weft_puts *self, double now, bool *moved,
                              struct weft_flow_fault *fault);

/** Once the links have closed. The second lets go of all windows. */
void weft_puts_drop_outboxes(struct weft_puts *self);
void weft_puts_drop_inboxes(struct weft_puts *self);

#endif
