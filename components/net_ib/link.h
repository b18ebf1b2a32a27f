/*
 * One end of a link over verbs. Each of these files does one job on it, and uses only those before
 * it: qp, qp_status, error, rail, request, send, recv, flush, failover, progress, lifecycle,
 * connect, setup, path, ops.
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
    uint32_t keys[WEFT_NET_MAX_MEMBERS];
    char *unstaged; /* the caller's buffer, if data is a staging slot */
};

struct verbs_request {
    struct verbs_request *next; /* free, or waiting to be cleared */
    struct verbs_link *link;
    bool done;
    int count;         /* of parts; 0 for a flush */
    unsigned flushing; /* a bit per member whose read is out */
    struct verbs_part parts[WEFT_NET_MAX_RECVS];
    uint64_t target; /* of a send, with the keys below */
    uint32_t target_keys[WEFT_NET_MAX_MEMBERS];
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
    bool carries_sizes;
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
    int socket; /* of the setup; its end tells that the peer has gone */
    struct verbs_metadata peer;
    uint8_t service_level, traffic_class;
    bool failover, adaptive;
    size_t max_write;
    int connect_retries;
    uint64_t connect_at;

    int member_count, qp_count, rail_count;
    int depth; /* of each queue in the direction of data */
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
    unsigned matched; /* a bit per buffer of the oldest open receive */
    bool tag_refused;
    bool has_backlog; /* something waits for room, a slot or a QP */
    struct verbs_request *first_waiting, *last_waiting;
    void *schedule;

    /** Holds back or fails a chunk. Only fault injection sets it. */
    weft_status (*post_hook)(struct verbs_link *link, int qp, uint64_t queued_at);
    void *post_hook_state; /* freed with the link */

    uint64_t ticked_at;
    int quiet_ticks, ticks_since_close;
    bool peer_closed;
    struct verbs_qp_status final_status[VERBS_MAX_QPS]; /* the receiver's final QP status */
    size_t final_status_bytes;
    _Atomic unsigned fatal_events;
    weft_status failure;
    char failure_text[640];

    /* Pools, whose ends have never been touched. */
    struct verbs_chunk *chunks, *free_chunks;
    struct verbs_request *free_requests;
    size_t chunks_used, requests_used;
    struct verbs_request requests[WEFT_NET_MAX_REQUESTS];
};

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
