/*
 * Puts between ranks that cannot store to each other. A header says where the data goes, and a
 * short put travels in it. The target does not know that a put is coming, so the sender asks it by
 * mail to take the link.
 */
#ifndef WEFT_TRANSFER_PUTS_H
#define WEFT_TRANSFER_PUTS_H

#include "transfer/landing.h"

#define WEFT_PUT_INLINE_BYTES 992

struct weft_put_header {
    uint64_t offset, bytes;
    uint32_t window, channel;
    int32_t signal, unused;
    char data[WEFT_PUT_INLINE_BYTES]; /* only as much is sent as is used */
};

/** A put on its way out. The caller sets work.on_end. */
struct weft_put {
    struct weft_work work; /* the last that it posts */
    struct weft_work header_work;
    struct weft_put_header header;
};

/** Where a channel's signals are counted. */
struct weft_signal_table {
    _Atomic(uint64_t *) counters; /* NULL until the channel is open */
    size_t per_peer;
};

struct weft_puts {
    struct weft_comm *comm;
    struct weft_flows outgoing, incoming;
    struct weft_lander lander; /* only on a GPU */
    struct weft_signal_table signals[WEFT_MAX_CHANNELS];

    struct weft_put_peer {
        struct weft_put_inbox *inbox; /* NULL until it has asked */
        _Atomic uint64_t counts[2];   /* that have come from it, and gone to it */
    } * peers;
    struct weft_list blocked; /* inboxes whose put cannot be taken yet */
    double asked_at;          /* when requests for links were last looked for */
    uint64_t seen_events;     /* of the control, by then */
};

weft_status weft_puts_open(struct weft_puts *self, struct weft_comm *comm);

weft_status weft_put_start(struct weft_puts *self, struct weft_put *put,
                           const struct weft_descriptor *descriptor, unsigned channel);

/** Take the puts that come. Never blocks. */
weft_status weft_puts_receive(struct weft_puts *self, double now, bool *moved,
                              struct weft_flow_fault *fault);

/** Once the links have closed, let go of all windows. */
void weft_puts_drop(struct weft_puts *self);

void weft_puts_free(struct weft_puts *self);

#endif
