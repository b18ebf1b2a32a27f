/*
 * What the two ends of a link exchange. Both have the same byte order, as the magic checks.
 *
 * The receiver sends a clear-to-send (CTS) for each receive, by writing its buffers into a slot of
 * the sender's CTS FIFO. The sender cuts the message into chunks, at most one per QP, and writes
 * them straight into those buffers. Each chunk ends with an immediate that names the slot and the
 * number of chunks.
 *
 * A put's chunks go to the range of a key instead, and the write that has the first chunk's
 * immediate carries the note to the receive's buffer.
 */
#ifndef WEFT_VERBS_WIRE_H
#define WEFT_VERBS_WIRE_H

#include <stdatomic.h>
#include <weft/net.h>

#include "net_ib/config.h"
#include "net_ib/library.h"

#define VERBS_MAGIC 0x3262726576667755U
#define VERBS_SLOTS 256

/* The immediate. Without the flag, a message's size is the sum of its chunks' lengths. */
#define VERBS_SLOT_SHIFT 24
#define VERBS_CHUNKS_SHIFT 16
#define VERBS_SIZES_WRITTEN 1U

/** One buffer of a receive. It fills a cache line, so the sequence arrives with the rest. */
struct verbs_cts {
    _Alignas(64) uint64_t address;
    uint64_t bytes;
    uint32_t keys[WEFT_NET_MAX_MEMBERS];
    int32_t tag;
    uint16_t count;
    _Atomic uint16_t has_standby_key; /* which is left out until a rail has failed */
    _Atomic uint64_t sequence;        /* of the receive, from 1 */
};

_Static_assert(sizeof(struct verbs_cts) == 64, "a CTS entry is one cache line");

/** The contents of a struct weft_net_key. */
struct verbs_key {
    uint64_t address, bytes;
    uint32_t keys[WEFT_NET_MAX_MEMBERS];
};

_Static_assert(sizeof(struct verbs_key) <= sizeof(struct weft_net_key), "a key fits");

/** Where a port is reached. It may change while a link is open. */
struct verbs_address {
    union ibv_gid gid;
    uint64_t lid;
};

/** Each word holds an epoch and a value; qp_status.c packs them. */
struct verbs_qp_status {
    _Atomic uint64_t delivered;   /* chunks, and the present epoch */
    _Atomic uint64_t number;      /* of the queue pair that serves in the epoch given */
    struct verbs_address address; /* of that queue pair */
};

/** Registered at both ends. A write goes from a member to the same member of the peer. */
struct verbs_control {
    struct verbs_cts cts_fifo[VERBS_SLOTS][WEFT_NET_MAX_RECVS];
    uint64_t sizes[VERBS_SLOTS][WEFT_NET_MAX_RECVS];
    struct verbs_qp_status qp_status[VERBS_MAX_QPS]; /* this end's QPs, for the peer to read */
    _Atomic uint64_t doorbell; /* the peer sets it when its QP status has news */
    uint64_t doorbell_value;   /* what sets the peer's doorbell */
    uint64_t flushed;
    struct verbs_qp_status peer_qp_status[]; /* a copy per QP, read over that QP */
};

struct verbs_endpoint {
    char name[32];
    union ibv_gid gid;
    uint32_t control_rkey;
    uint32_t max_write;
    uint16_t lid;
    uint8_t port, mtu, is_ethernet;
};

/** Setup sends these over TCP, filled as far as their sender has got. */
struct verbs_metadata {
    uint64_t magic;
    uint32_t refusal; /* a weft_status */
    char reason[256];
    char host[64];

    uint32_t member_count, has_standby; /* which is the last member */
    struct verbs_endpoint members[WEFT_NET_MAX_MEMBERS];
    uint32_t qps_per_member;
    uint8_t service_level, traffic_class, failover;

    uint64_t control;
    struct {
        uint32_t number;
        uint16_t is_usable, has_ece;
        struct ibv_ece ece;
    } qps[VERBS_MAX_QPS];
};

#endif
