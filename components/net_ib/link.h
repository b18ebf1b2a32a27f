/*
 * One end of a link over verbs. Each of these files does one job on it, and uses only those before
 * it: qp, qp_status, error, address, rail, standby, request, send, recv, flush, failover, progress,
 * lifecycle, connect, setup, path, ops.
 */
#ifndef WEFT_VERBS_LINK_H
#define WEFT_VERBS_LINK_H

#include <time.h>

#include "net_ib/memory.h"
#include "net_ib/transport.h"
#include "net_ib/wire.h"

#define VERBS_STAGING_BYTES 16384 /* up to here a copy is cheaper than a registration */
#define VERBS_STAGING_SLOTS 16
#define VERBS_CONTROL_DEPTH 2 /* kept free in each send queue, for a status read and a doorbell */

enum verbs_wr_kind {
    VERBS_WR_UNSIGNALED,  /* completes only if it fails */
    VERBS_WR_PART,        /* ends a batch of a chunk; the value counts the batch */
    VERBS_WR_CHUNK,       /* ends the last batch of a chunk; likewise */
    VERBS_WR_RECV,        /* takes an immediate */
    VERBS_WR_CTS,         /* the value is the slot */
    VERBS_WR_STATUS_READ, /* reads the peer's QP status */
    VERBS_WR_DOORBELL,    /* sets the peer's doorbell */
    VERBS_WR_FLUSH,       /* the QP is a member, and the value a request */
};

/** A work request's id. */
union verbs_wr_id {
    uint64_t id;
    struct {
        uint16_t kind, qp, epoch, value;
    };
};

struct verbs_part {
    char *data;
    size_t bytes;
    int tag;
    struct verbs_region *region; /* NULL if it has no bytes */
    char *unstaged;              /* the caller's buffer, if data is a staging slot */
};

struct verbs_request {
    struct verbs_request *next; /* free, or waiting to be cleared */
    struct verbs_link *link;
    bool done;
    int count;         /* of parts; 0 for a flush */
    unsigned flushing; /* a bit per member whose read is out */
    bool awaits_rail;  /* of a flush */
    struct verbs_part parts[WEFT_NET_MAX_RECVS];

    /* Of a put, whose second part is its note. */
    bool is_put;
    struct verbs_key target; /* just the bytes that it writes */
};

/** A message under way: the sends of a group, or one receive. */
struct verbs_slot {
    struct verbs_request *requests[WEFT_NET_MAX_RECVS];
    int count;
    int chunks_left;
    uint32_t immediate;
    size_t arrived;
    int cts_qp; /* that carries its CTS now, or -1 */
    bool cts_due;
};

struct verbs_chunk {
    struct verbs_chunk *next;
    int slot;
    bool is_first; /* so it carries the sizes, or a put's note */
    size_t bytes;
    uint64_t queued_at;
    struct {
        size_t offset, bytes;
    } shares[WEFT_NET_MAX_RECVS];
};

struct verbs_member {
    const struct verbs_port *port;
    struct verbs_nic *nic;
    struct ibv_gid_entry gid;
    uint16_t lid;
    enum ibv_mtu mtu;
    struct ibv_cq *cq;
    struct ibv_qp *flush_qp;
    int flush_reads; /* that are out */
    bool flush_failed;
    unsigned port_events; /* that have been acted on */
    bool is_unfit;        /* a standby that could not register a buffer */
};

struct verbs_qp {
    struct ibv_qp *qp;
    int member, peer_member;
    int room; /* in the send queue */
    uint32_t max_inline;

    /* A sender's undelivered chunks, oldest first, and how far posting has got. */
    struct verbs_chunk *first, *last, *unposted;
    int next_share;
    size_t next_offset;
    uint32_t delivered; /* chunks, ever */

    /* For failover. */
    uint16_t epoch, peer_epoch;
    uint32_t peer_delivered;
    uint16_t number_epoch, peer_number_epoch; /* for which each end's queue pair was made */
    uint32_t peer_number;
    struct verbs_address peer_address;
    struct ibv_qp *retired; /* that failed, until its successor works */
    bool draining, rerouted;
    bool status_read_due, status_read_posted, doorbell_due, doorbell_posted;
    uint64_t retry_at;

    /* For verbs_path(), on any thread. */
    _Atomic uint64_t bytes, resent, failovers;
    _Atomic double weight, mbit;
    _Atomic bool is_down;
};

struct verbs_link {
    const struct verbs_transport *transport;
    const struct weft_services *services;
    const struct verbs_config *config;
    bool sends;
    int socket; /* of the setup; it then carries QP status, and tells when the peer has gone */
    struct verbs_metadata peer;
    uint8_t service_level, traffic_class;
    bool failover, adaptive, relaxes_writes;
    size_t max_write;
    int connect_retries;
    uint64_t connect_at;

    /* A standby comes last among the members, and the QPs of its rails last among the QPs. */
    int member_count, own_member_count;
    int qp_count, own_qp_count;
    int rail_count;          /* without those */
    bool wants_standby_keys; /* a receiver's, once another rail has failed */
    int depth;               /* of each queue in the direction of data */
    struct verbs_member members[WEFT_NET_MAX_MEMBERS];
    struct verbs_qp *qps;
    bool usable[VERBS_MAX_QPS];
    int next_qp;

    struct verbs_control *control;
    size_t control_bytes;
    struct verbs_region control_region;
    char *staging;
    struct verbs_region staging_region;
    unsigned staging_taken; /* a bit per slot */

    uint64_t sequence; /* messages sent, or receives cleared */
    struct verbs_slot slots[VERBS_SLOTS];
    unsigned matched;    /* a bit per buffer of the oldest open receive */
    uint64_t oldest_put; /* no put of a lower sequence is under way */
    bool tag_refused;
    bool has_backlog; /* something waits for room, a slot or a QP */
    struct verbs_request *first_waiting, *last_waiting;
    struct verbs_chunk *first_stranded, *last_stranded; /* whose QP has failed */
    bool has_waiting_flush;
    void *schedule;

    /** Holds back or fails a chunk. Only fault injection sets it. */
    weft_status (*post_hook)(struct verbs_link *link, int qp, uint64_t queued_at);
    void *post_hook_state; /* freed with the link */

    uint64_t ticked_at;
    int quiet_ticks, ticks_since_close;
    bool peer_closed;
    bool status_is_due;                                /* on the socket */
    struct verbs_qp_status told_status[VERBS_MAX_QPS]; /* the last that came by the socket */
    size_t told_bytes;

    /* While no rail is usable, and one may return. */
    uint64_t outage_since;
    bool has_failed_to_return;
    char outage[576]; /* the last rail, and why it failed */

    _Atomic unsigned fatal_events;
    weft_status failure;
    char failure_text[640];

    /* Pools, whose ends have never been touched. */
    struct verbs_chunk *chunks, *free_chunks;
    struct verbs_request *free_requests;
    size_t chunks_used, requests_used;
    struct verbs_request requests[WEFT_NET_MAX_REQUESTS];
};

static inline bool verbs_has_several_rails(const struct verbs_link *link)
{
    return link->rail_count > 1 || link->qp_count > link->own_qp_count;
}

/* Only the link's own thread writes these counters. */
static inline void verbs_count(_Atomic uint64_t *counter, uint64_t more)
{
    atomic_store_explicit(counter, *counter + more, memory_order_relaxed);
}

static inline uint64_t verbs_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline uint64_t verbs_make_wr_id(const struct verbs_link *link, enum verbs_wr_kind kind,
                                        int qp, int value)
{
    union verbs_wr_id id = { .kind = (uint16_t)kind,
                             .qp = (uint16_t)qp,
                             .epoch = link->qps[qp].epoch,
                             .value = (uint16_t)value };
    return id.id;
}

#endif
