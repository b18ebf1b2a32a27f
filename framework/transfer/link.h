/* One-way links to peers, made on first use by the best net component that both ends have. */
#ifndef WEFT_TRANSFER_LINK_H
#define WEFT_TRANSFER_LINK_H

#include "comm/nets.h"
#include "comm/placement.h"
#include "memory/memory.h"

#define WEFT_MAX_CHANNELS WEFT_MAX_LISTED

/* Sends and receives have links of their own, so that they never queue behind a collective. */
enum weft_traffic {
    WEFT_TRAFFIC_COLLECTIVE,
    WEFT_TRAFFIC_P2P,
    WEFT_TRAFFIC_TAGGED,
    WEFT_TRAFFIC_TAGGED_REPLY,
    WEFT_TRAFFIC_PUT,
    WEFT_TRAFFIC_PUT_DATA,
    WEFT_TRAFFIC_CHANNEL, /* plus its number: a component's sends and receives */
    WEFT_TRAFFIC_KINDS = WEFT_TRAFFIC_CHANNEL + WEFT_MAX_CHANNELS
};

#define WEFT_LINKS_PER_PEER (2 * (size_t)WEFT_TRAFFIC_KINDS)

/**
 * A connection between one of this rank's NICs and one of the peer's. A link has one, on the device
 * that the net has made of all the rank's NICs, unless the net could not make one.
 */
struct weft_rail {
    void *connection; /* NULL until connected */
    const struct weft_nic *nic;
    _Atomic uint64_t bytes;
};

/** What a receiver mails to the sender for each rail, and the sender's answer to the first. */
struct weft_link_offer {
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES];
    char host[64];
    bool wants_answer;
};

struct weft_link {
    struct weft_module *net;
    struct weft_mr_cache *mr_cache;
    int peer;
    enum weft_traffic traffic;
    bool sends;
    bool flushes; /* what it receives into GPU memory */

    _Atomic uint64_t *shown_bytes; /* on the status page */

    /* Messages are posted in the order of their tickets. */
    uint64_t next_ticket, turn;
    size_t in_flight;

    /* Rails are connected in order, before the first message. Messages take turns on them. */
    int nrails, connected;
    bool crosses_rails; /* the NICs of its two ends are on different ones */
    bool needs_answer;  /* of a receiving link: it lacks the peer's name */
    char peer_host[64]; /* empty until known */
    void *listener;
    bool has_offer;
    struct weft_link_offer offer;
    struct weft_rail rails[];
};

weft_status weft_links_create(struct weft_comm *comm);

/** The link, perhaps not connected yet. NULL if memory is short. */
struct weft_link *weft_link_to(struct weft_comm *comm, int peer, enum weft_traffic traffic,
                               bool sends);

/** The WEFT_MEMORY_* of the GPU that all NICs for @p peer take in that direction. */
unsigned weft_memory_of_nics(const struct weft_comm *comm, int peer, bool sends);

/** Whether NICs that take such @p memory can use a registered range of the GPU where it lies. */
bool weft_nics_reach(struct weft_comm *comm, unsigned memory, const void *data, size_t bytes);

/** Connect the next rail. Never blocks: WEFT_IN_PROGRESS until the peer has done its part. */
weft_status weft_link_connect(struct weft_comm *comm, struct weft_link *link);

/**
 * Add the link's two ends to the thread's error, which has @p status, unless the net names them.
 */
weft_status weft_link_blame(const struct weft_link *link, weft_status status);

typedef void weft_path_visitor(void *context, const struct weft_link *link,
                               const struct weft_net_path *path);

/**
 * Visit each path of each connected link. Any thread may, at any time before the communicator is
 * freed. A rail of a net that describes no paths is one path. It may cost a system call per path.
 */
void weft_links_visit_paths(const struct weft_comm *comm, weft_path_visitor *visit, void *context);

/** Close every link, after which no net component touches a buffer. */
void weft_links_free(struct weft_comm *comm);

#endif
