/*
 * A flow is the queue of work for one link: messages of any length, which it cuts into pieces and
 * keeps several of in flight. They start and end in order. Flows do not wait for each other.
 */
#ifndef WEFT_TRANSFER_FLOW_H
#define WEFT_TRANSFER_FLOW_H

#include "base/list.h"
#include "transfer/transfer.h"

#define WEFT_FLOW_PIECES 16

/** One message to send or receive. It stays where it is until it has ended or been cancelled. */
struct weft_work {
    struct weft_work *next;
    void *data;
    size_t bytes;
    int tag;
    bool on_device;                 /* as in struct weft_transfer */
    bool may_be_shorter;            /* at both ends: it is one piece, and `bytes` gets its length */
    bool is_followed;               /* as in struct weft_transfer */
    const struct weft_net_put *put; /* likewise; only its last piece has the note */
    const _Atomic bool *is_held;    /* unless NULL, it does not start while that is true */
    struct weft_registration *regions; /* of its call, or NULL */

    /** May post more work, and may free this. An error is the flow's. May be NULL. */
    weft_status (*on_end)(struct weft_work *work);
};

/** When a queue last moved, and what it has waited for since. */
struct weft_motion {
    double moved_at;
    int peer;
    const char *awaited; /* as in struct weft_progress */
};

struct weft_flow {
    struct weft_list_node among_active;
    struct weft_link *link;
    struct weft_motion motion;
    char *closed_by; /* the error after which it takes no more work, or NULL */
    bool is_active;

    struct weft_work *first, *last;
    struct weft_work *to_start; /* the first that has pieces left */
    size_t started_bytes;       /* of that one */

    size_t oldest, count, bytes; /* of the pieces in flight */
    struct weft_piece {
        struct weft_work *work;
        bool is_last;
        struct weft_transfer transfer;
        struct weft_net_put put;
    } pieces[WEFT_FLOW_PIECES];
};

/** The flows of one kind of traffic. All zero has none. */
struct weft_flows {
    struct weft_comm *comm;
    enum weft_traffic traffic;
    size_t piece_bytes; /* the same at both ends */

    struct weft_flow **all; /* by peer and whether it sends; made on first use */
    struct weft_list active;
};

/** Where an error was met. */
struct weft_flow_fault {
    struct weft_flow *flow;
    const struct weft_work *work;
    struct weft_progress progress;
};

static inline struct weft_flows weft_flows_of(struct weft_comm *comm, enum weft_traffic traffic)
{
    return (struct weft_flows){ .comm = comm,
                                .traffic = traffic,
                                .piece_bytes = comm->runtime->core.message_bytes };
}

/** The flow, which is made unless it exists. NULL if memory is short. */
struct weft_flow *weft_flow_make(struct weft_flows *flows, int peer, bool sends);

/** NULL if it has not been made. */
static inline struct weft_flow *weft_flow_of(const struct weft_flows *flows, int peer, bool sends)
{
    return flows->all ? flows->all[2 * peer + sends] : NULL;
}

/** A closed flow drops the work. */
weft_status weft_flow_post(struct weft_flows *flows, int peer, bool sends, struct weft_work *work);

/** Never blocks. Flows that move get @p now as their time of motion. */
weft_status weft_flows_progress(struct weft_flows *flows, double now, bool *moved,
                                struct weft_flow_fault *fault);

/** Drop the work of a flow whose link has failed, and keep this thread's error as the reason. */
weft_status weft_flow_close(struct weft_flows *flows, struct weft_flow *flow);

/** Drop all work. The links must be closed next. */
void weft_flows_cancel(struct weft_flows *flows);

void weft_flows_free(struct weft_flows *flows);

#endif
