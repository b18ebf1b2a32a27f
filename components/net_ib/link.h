/* One end of a link over verbs. The files beside this one each do one job on it. */
#ifndef WEFT_VERBS_LINK_H
#define WEFT_VERBS_LINK_H

#include <time.h>

#include "net_ib/memory.h"
#include "net_ib/transport.h"
#include "net_ib/wire.h"

#define VERBS_STAGING_BYTES 16384 /* up to here a copy is cheaper than a registration */
#define VERBS_STAGING_SLOTS 16
#define VERBS_CONTROL_DEPTH 2 /* kept free in each send queue, for a look and a ring */

enum verbs_work_kind {
    VERBS_WORK_SILENT,    /* completes only if it fails */
    VERBS_WORK_PART,      /* ends a batch of a chunk; the value counts the batch */
    VERBS_WORK_CHUNK,     /* ends the last batch of a chunk; likewise */
    VERBS_WORK_ARRIVAL,   /* takes an immediate */
    VERBS_WORK_CLEARANCE, /* the value is the slot */
    VERBS_WORK_LOOK,      /* reads the peer's board */
    VERBS_WORK_RING,      /* sets the peer's bell */
    VERBS_WORK_FLUSH,     /* the lane is a member, and the value a request */
};

/** A work request's id. */
union verbs_work {
    uint64_t id;
    struct {
        uint16_t kind, lane, phase, value;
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
    int clearing_lane; /* that carries its clearance now, or -1 */
    bool must_clear;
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

struct verbs_lane {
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
    uint16_t phase, peer_phase;
    uint32_t peer_delivered;
    bool draining, settled;
    bool must_look, looking, must_ring, ringing;
    uint64_t retry_at;
};

struct verbs_link {
    const struct verbs_transport *transport;
    const struct weft_services *services;
    const struct verbs_config *config;
    bool sends;
    int socket; /* of the setup; its end tells that the peer has gone */
    struct verbs_card peer;
    uint8_t service_level, traffic_class;
    bool failover, adaptive;
    size_t max_write;

    int member_count, lane_count, rail_count;
    int depth; /* of each queue in the direction of data */
    struct verbs_member members[WEFT_NET_MAX_MEMBERS];
    struct verbs_lane *lanes;
    bool usable[VERBS_MAX_LANES];
    int next_lane;

    struct verbs_window *window;
    size_t window_bytes;
    struct verbs_region window_region;
    char *staging;
    struct verbs_region staging_region;
    unsigned staging_taken; /* a bit per slot */

    uint64_t sequence; /* messages sent, or receives cleared */
    struct verbs_slot slots[VERBS_SLOTS];
    unsigned matched; /* a bit per buffer of the oldest open receive */
    bool tag_refused;
    bool has_backlog; /* something waits for room, a slot or a lane */
    struct verbs_request *first_waiting, *last_waiting;
    void *schedule;

    /** Holds back or fails a chunk. Only fault injection sets it. */
    weft_status (*gate)(struct verbs_link *link, int lane, uint64_t queued_at);
    void *gate_state; /* freed with the link */

    uint64_t ticked_at;
    int quiet_ticks, ticks_since_close;
    bool peer_closed;
    uint64_t farewell[VERBS_MAX_LANES]; /* the receiver's last board */
    size_t farewell_bytes;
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

static inline uint64_t verbs_work_id(const struct verbs_link *link, enum verbs_work_kind kind,
                                     int lane, int value)
{
    union verbs_work work = { .kind = (uint16_t)kind,
                              .lane = (uint16_t)lane,
                              .phase = link->lanes[lane].phase,
                              .value = (uint16_t)value };
    return work.id;
}

/* link.c: the life of a link and of its requests. */

/** A link with no ports yet. It takes @p socket, also on failure. */
weft_status verbs_link_create(const struct verbs_transport *transport, bool sends, int socket,
                              struct verbs_link **link);
weft_status verbs_link_add_member(struct verbs_link *link, const struct verbs_port *port);

/** Make the queues and the window, once link->peer has its members. */
weft_status verbs_link_equip(struct verbs_link *link, int qps_per_member);
void verbs_link_close(void *link);

/** Stop all traffic for good. The first failure is the one that every later call reports. */
weft_status verbs_link_fail(struct verbs_link *link, weft_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
weft_status verbs_link_status(const struct verbs_link *link);

/** The next usable lane in turn. A link that has not failed has one. */
int verbs_link_next_lane(struct verbs_link *link);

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

/* lane.c: queue pairs. Those that return an int return an errno. */

struct ibv_qp *verbs_qp_create(struct verbs_link *link, int member, struct ibv_qp_cap *cap);
int verbs_qp_connect(const struct verbs_link *link, int member, struct ibv_qp *qp,
                     const struct verbs_endpoint *peer, uint32_t peer_qp, uint32_t psn);
void verbs_endpoint_of(const struct verbs_link *link, int member, struct verbs_endpoint *endpoint);
int verbs_lane_connect(struct verbs_link *link, int lane);
void verbs_lane_set_state(struct verbs_link *link, int lane, enum ibv_qp_state state);
int verbs_lane_expect(struct verbs_link *link, int lane, int count);
void verbs_lane_post(struct verbs_link *link, int lane, struct ibv_send_wr *first, int count);

/** Fill a request that moves @p bytes between this end's window and the peer's. */
void verbs_lane_address_window(const struct verbs_link *link, int lane, const void *local,
                               const void *as_at_peer, size_t bytes, struct ibv_send_wr *work);

/** "mlx5_0:1 (address) to mlx5_2:1 (address) on host" */
const char *verbs_lane_name(const struct verbs_link *link, int lane, char *text, size_t size);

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

/** The lane's oldest chunk has arrived. */
void verbs_send_delivered(struct verbs_link *link, int lane);

/** Move the lane's chunks to usable lanes. */
void verbs_send_elsewhere(struct verbs_link *link, int lane);

/* recv.c */

weft_status verbs_recv(void *link, int count, void *const data[], const size_t bytes[],
                       const int tags[], void *const regions[], void **request);
void verbs_recv_backlog(struct verbs_link *link);
void verbs_recv_arrived(struct verbs_link *link, uint32_t immediate, size_t bytes);

/** Clear again, on usable lanes, what this lane may not have got through. */
void verbs_recv_elsewhere(struct verbs_link *link, int lane);

/* flush.c */

weft_status verbs_flush(void *link, int count, void *const data[], const size_t bytes[],
                        void *const regions[], void **request);

/* progress.c */

void verbs_progress(struct verbs_link *link);
weft_status verbs_test(void *request, bool *done, size_t bytes[]);

/* failover.c */

void verbs_publish(struct verbs_link *link, int lane);
bool verbs_port_is_up(const struct verbs_member *member);

/** Take the rail of @p lane out of use, or fail the link if that cannot be done. */
void verbs_rail_failed(struct verbs_link *link, int lane, const char *cause);

/** As that, but the last rail is kept: its retries may outlast the outage. */
void verbs_port_failed(struct verbs_link *link, int member);

void verbs_lane_drained(struct verbs_link *link, int lane);
void verbs_board_arrived(struct verbs_link *link, int lane);
void verbs_take_farewell(struct verbs_link *link);

/** Move failed lanes on. With @p look, read the peer's board, which also tests every lane. */
void verbs_tend_lanes(struct verbs_link *link, bool look);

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
