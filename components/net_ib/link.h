/* One end of a link over verbs. The files beside this one each do one job on it. */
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
    int count; /* of parts; 0 for a flush */
    int flushes_left;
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
    struct ibv_cq *cq;
    struct ibv_qp *flush_qp;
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

    /* For failover.c. */
    uint16_t epoch, peer_epoch;
    uint32_t peer_delivered;
    bool draining, rerouted;
    bool status_read_due, status_read_posted, doorbell_due, doorbell_posted;
    uint64_t retry_at;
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
    uint64_t final_status[VERBS_MAX_QPS]; /* the receiver's final QP status */
    size_t final_status_bytes;
    _Atomic int fatal_event;
    weft_status failure;
    char failure_text[640];

    /* Pools, whose ends have never been touched. */
    struct verbs_chunk *chunks, *free_chunks;
    struct verbs_request *free_requests;
    size_t chunks_used, requests_used;
    struct verbs_request requests[WEFT_NET_MAX_REQUESTS];
};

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

/* link.c: the life of a link and of its requests. */

/** A link with no ports yet. It takes @p socket, also on failure. */
weft_status verbs_link_create(const struct verbs_transport *transport, bool sends, int socket,
                              struct verbs_link **link);
weft_status verbs_link_add_member(struct verbs_link *link, const struct verbs_port *port);

/** Make the queues and the control block, once link->peer has its members. */
weft_status verbs_link_create_queues(struct verbs_link *link, int qps_per_member);
void verbs_link_close(void *link);

/** Stop all traffic for good. The first failure is the one that every later call reports. */
weft_status verbs_link_fail(struct verbs_link *link, weft_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
weft_status verbs_link_status(const struct verbs_link *link);

/** The next usable QP in turn. A link that has not failed has one. */
int verbs_link_next_qp(struct verbs_link *link);

weft_status verbs_register(void *link, void *data, size_t bytes, unsigned memory, void **region);
weft_status verbs_register_dmabuf(void *link, void *data, size_t bytes, uint64_t offset, int fd,
                                  void **region);
weft_status verbs_deregister(void *link, void *region);

/* request.c */

weft_status verbs_request_take(struct verbs_link *link, struct verbs_request **request);
void verbs_request_release(struct verbs_request *request);

/** Append a buffer, staged if it has no region. WEFT_IN_PROGRESS if staging is full. */
weft_status verbs_request_add(struct verbs_request *request, const void *data, size_t bytes,
                              int tag, const struct verbs_region *region);

/** Free the staging slots, having copied out what a receive got. */
void verbs_request_finish(struct verbs_request *request);

/* qp.c: queue pairs. Those that return an int return an errno. */

struct ibv_qp *verbs_rc_create(struct verbs_link *link, int member, struct ibv_qp_cap *cap);
int verbs_rc_connect(const struct verbs_link *link, int member, struct ibv_qp *qp,
                     const struct verbs_endpoint *peer, uint32_t peer_qp, uint32_t psn);
void verbs_endpoint_of(const struct verbs_link *link, int member, struct verbs_endpoint *endpoint);
int verbs_qp_connect(struct verbs_link *link, int qp);
void verbs_qp_set_state(struct verbs_link *link, int qp, enum ibv_qp_state state);
int verbs_qp_post_recvs(struct verbs_link *link, int qp, int count);
void verbs_qp_post(struct verbs_link *link, int qp, struct ibv_send_wr *first, int count);

/** Fill a request that moves @p bytes between this end's control block and the peer's. */
void verbs_qp_address_control(const struct verbs_link *link, int qp, const void *local,
                              const void *as_at_peer, size_t bytes, struct ibv_send_wr *wr);

/** "mlx5_0:1 (address) to mlx5_2:1 (address) on host" */
const char *verbs_qp_name(const struct verbs_link *link, int qp, char *text, size_t size);

/* setup.c */

weft_status verbs_listen(void *context, int device, void *handle, void **listener);
weft_status verbs_connect(void *context, int device, void *handle, void **link);
weft_status verbs_connect_in_class(void *context, int device, int traffic_class, void *handle,
                                   void **link);
void verbs_cancel_connect(void *context, void *handle);
weft_status verbs_accept(void *listener, void **link);
void verbs_close_listen(void *listener);

/* send.c */

weft_status verbs_send(void *link, const void *data, size_t bytes, int tag, void *region,
                       void **request);
bool verbs_tag_was_refused(void *link);
void verbs_send_backlog(struct verbs_link *link);

/** The QP's oldest chunk has arrived. */
void verbs_send_delivered(struct verbs_link *link, int qp);

/** Move the QP's chunks to usable QPs. */
void verbs_send_reroute(struct verbs_link *link, int qp);

/* recv.c */

weft_status verbs_recv(void *link, int count, void *const data[], const size_t bytes[],
                       const int tags[], void *const regions[], void **request);
void verbs_recv_backlog(struct verbs_link *link);
void verbs_recv_arrived(struct verbs_link *link, uint32_t immediate, size_t bytes);

/** Clear again, on usable QPs, what this QP may not have got through. */
void verbs_recv_reroute(struct verbs_link *link, int qp);

/* flush.c */

weft_status verbs_flush(void *link, int count, void *const data[], const size_t bytes[],
                        void *const regions[], void **request);

/* progress.c */

void verbs_progress(struct verbs_link *link);
weft_status verbs_test(void *request, bool *done, size_t bytes[]);

/* failover.c */

void verbs_publish_status(struct verbs_link *link, int qp);
bool verbs_port_is_up(const struct verbs_member *member);

/** Take the rail of @p qp out of use, or fail the link if that cannot be done. */
void verbs_rail_failed(struct verbs_link *link, int qp, const char *cause);

/** As that, but the last rail is kept: its retries may outlast the outage. */
void verbs_port_failed(struct verbs_link *link, int member);

void verbs_qp_drained(struct verbs_link *link, int qp);
void verbs_status_arrived(struct verbs_link *link, int qp);
void verbs_apply_final_status(struct verbs_link *link);

/** Move failed QPs on. With @p read_status, read the peer's QP status, which also tests every QP.
 */
void verbs_failover_progress(struct verbs_link *link, bool read_status);

/* clang-format off */
#define VERBS_OPS                                                                                  \
    .size = sizeof(struct weft_net_ops), .devices = verbs_devices, .properties = verbs_properties, \
    .listen = verbs_listen, .connect = verbs_connect, .cancel_connect = verbs_cancel_connect,      \
    .accept = verbs_accept, .register_memory = verbs_register,                                     \
    .deregister_memory = verbs_deregister, .send = verbs_send, .recv = verbs_recv,                 \
    .test = verbs_test, .close_send = verbs_link_close, .close_recv = verbs_link_close,            \
    .close_listen = verbs_close_listen, .fuse = verbs_fuse,                                        \
    .unregistered_bytes = VERBS_STAGING_BYTES, .tag_was_refused = verbs_tag_was_refused,           \
    .connect_in_class = verbs_connect_in_class, .register_dmabuf = verbs_register_dmabuf,          \
    .flush = verbs_flush
/* clang-format on */

#endif
