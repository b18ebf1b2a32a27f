/*
 * Moves traffic off failed lanes, and brings them back.
 *
 * Each end posts on its board, for every lane, a phase and the number of chunks that have arrived.
 * The phase only rises: even while the queue pair works, odd once it is stopped and drained. An end
 * that sees the peer ahead of it follows. When both have stopped a lane, the receiver's count is
 * final, and since a lane delivers in order, it tells exactly which chunks to send again. So no
 * chunk arrives twice, and none is written to a buffer that its owner has got back.
 *
 * Boards are read by RDMA over the other lanes. That needs no help from a receiver that has all it
 * wants and polls no more: its count already covers the chunks in doubt.
 */
#include "net_ib/link.h"

#define RETRY_NS 200000000U

/* The check exposes a word that was read while it changed. */
union notice {
    uint64_t word;
    struct {
        uint32_t delivered;
        uint16_t phase, check;
    };
};

static uint16_t check_of(union notice notice)
{
    return (uint16_t)(((uint64_t)notice.phase << 32 | notice.delivered) * 0x9e3779b97f4a7c15U >>
                      48) ^
           0x5a5aU;
}

static bool is_stopped(const struct verbs_lane *lane)
{
    return lane->phase & 1;
}

static int peer_lead(const struct verbs_lane *lane)
{
    return (int16_t)(uint16_t)(lane->peer_phase - lane->phase);
}

void verbs_publish(struct verbs_link *link, int lane)
{
    union notice notice = { .delivered = link->lanes[lane].delivered,
                            .phase = link->lanes[lane].phase };
    notice.check = check_of(notice);
    atomic_store_explicit(&link->window->board[lane], notice.word, memory_order_release);
}

bool verbs_port_is_up(const struct verbs_member *member)
{
    struct ibv_port_attr attr;
    return verbs_nic_query_port(member->nic, member->port->number, &attr, NULL) == 0 &&
           attr.state == IBV_PORT_ACTIVE;
}

static void announce(struct verbs_link *link, int lane)
{
    verbs_publish(link, lane);
    for (int i = 0; i < link->lane_count; i++)
        link->lanes[i].must_ring = true;
}

static void set_usable(struct verbs_link *link, int lane, bool usable)
{
    if (link->schedule && link->usable[lane] != usable)
        link->transport->scheduler->set_usable(link->schedule, lane, usable);
    link->usable[lane] = usable;
}

void verbs_lane_drained(struct verbs_link *link, int lane)
{
    struct verbs_lane *self = &link->lanes[lane];

    if (!self->draining)
        return;
    self->draining = self->settled = self->looking = self->ringing = false;
    self->phase++;
    self->retry_at = verbs_clock(CLOCK_MONOTONIC_COARSE) + RETRY_NS;
    announce(link, lane);
}

/* A receiver's count is final once a receive has been flushed: all arrivals come before that. */
static void stop(struct verbs_link *link, int lane)
{
    struct verbs_lane *self = &link->lanes[lane];
    bool expects_arrivals = !link->sends && self->qp->state == IBV_QPS_RTS;

    if (is_stopped(self) || self->draining)
        return;
    set_usable(link, lane, false);
    verbs_lane_set_state(link, lane, IBV_QPS_ERR);
    self->draining = true;
    if (!expects_arrivals)
        verbs_lane_drained(link, lane);
}

static bool on_one_rail(const struct verbs_lane *a, const struct verbs_lane *b)
{
    return a->member == b->member && a->peer_member == b->peer_member;
}

void verbs_rail_failed(struct verbs_link *link, int lane, const char *cause)
{
    bool has_other = false;
    char name[256];

    if (!link->usable[lane]) {
        stop(link, lane);
        return;
    }
    for (int i = 0; i < link->lane_count; i++)
        has_other |= link->usable[i] && !on_one_rail(&link->lanes[i], &link->lanes[lane]);
    verbs_lane_name(link, lane, name, sizeof(name));
    if (!has_other || !link->failover) {
        verbs_link_fail(link, WEFT_REMOTE_ERROR, "%sfrom %s: %s",
                        link->failover && link->rail_count > 1 ? "no rail is left; the last was "
                                                               : "",
                        name, cause);
        return;
    }
    link->services->log(WEFT_LOG_WARN, "the rail from %s has failed, so the others take over",
                        name);
    link->services->log(WEFT_LOG_INFO, "from %s: %s", name, cause);
    for (int i = 0; i < link->lane_count; i++)
        if (on_one_rail(&link->lanes[i], &link->lanes[lane]))
            stop(link, i);
}

void verbs_port_failed(struct verbs_link *link, int member)
{
    bool has_other = false;

    for (int i = 0; i < link->lane_count && !has_other; i++)
        has_other = link->usable[i] && verbs_port_is_up(&link->members[link->lanes[i].member]);
    for (int i = 0; i < link->lane_count && has_other && link->failover; i++)
        if (link->usable[i] && link->lanes[i].member == member)
            verbs_rail_failed(link, i, "the port is down");
}

/* Copies that came over different lanes may be out of order. */
static void read_board(struct verbs_link *link, const uint64_t board[])
{
    for (int i = 0; i < link->lane_count; i++) {
        struct verbs_lane *lane = &link->lanes[i];
        union notice notice = { .word = board[i] };

        if (notice.check != check_of(notice) ||
            (int16_t)(uint16_t)(notice.phase - lane->peer_phase) < 0)
            continue;
        lane->peer_phase = notice.phase;
        if ((int32_t)(notice.delivered - lane->peer_delivered) > 0 || (notice.phase & 1) ||
            (int32_t)(notice.delivered - lane->delivered) >= 0)
            lane->peer_delivered = notice.delivered;
    }
}

static void confirm_chunks(struct verbs_link *link, int index)
{
    const struct verbs_lane *lane = &link->lanes[index];

    while (lane->first != lane->unposted && (int32_t)(lane->peer_delivered - lane->delivered) > 0)
        verbs_send_delivered(link, index);
}

void verbs_take_farewell(struct verbs_link *link)
{
    if (!link->sends || link->farewell_bytes < (size_t)link->lane_count * sizeof(uint64_t))
        return;
    read_board(link, link->farewell);
    for (int i = 0; i < link->lane_count; i++)
        confirm_chunks(link, i);
}

static uint64_t *board_read_over(const struct verbs_link *link, int lane)
{
    return &link->window->peer_boards[(size_t)lane * (size_t)link->lane_count];
}

void verbs_board_arrived(struct verbs_link *link, int lane)
{
    char name[256];

    link->lanes[lane].looking = false;
    read_board(link, board_read_over(link, lane));
    if (!link->usable[lane] && !link->lanes[lane].draining) {
        set_usable(link, lane, true);
        if (lane < link->rail_count)
            link->services->log(WEFT_LOG_INFO, "the rail from %s is back in use",
                                verbs_lane_name(link, lane, name, sizeof(name)));
    }
    verbs_tend_lanes(link, false);
}

/* The lane becomes usable when a look over it comes back. */
static void restart(struct verbs_link *link, int index, uint64_t now)
{
    struct verbs_lane *lane = &link->lanes[index];
    struct verbs_member *member = &link->members[lane->member];

    lane->retry_at = now + RETRY_NS;
    if (!verbs_port_is_up(member) ||
        !verbs_gid_relocate(member->nic, member->port->number, &member->port->attr, &member->gid))
        return;
    verbs_lane_set_state(link, index, IBV_QPS_RESET);
    lane->phase++;
    if (verbs_lane_connect(link, index) == 0) {
        announce(link, index);
        return;
    }
    /* Finding a RoCE peer that is still away can block for seconds, so do that seldom. */
    uint64_t after = verbs_clock(CLOCK_MONOTONIC_COARSE);
    lane->phase--;
    for (int i = 0; i < link->lane_count; i++)
        if (on_one_rail(&link->lanes[i], lane))
            link->lanes[i].retry_at = after + RETRY_NS + 10 * (after - now);
}

/* Returns whether the lane has traffic that waits for the peer's word. */
static bool tend_stopped(struct verbs_link *link, int index)
{
    struct verbs_lane *lane = &link->lanes[index];

    if (!lane->settled) {
        if (link->sends)
            confirm_chunks(link, index);
        if (peer_lead(lane) < 0)
            return lane->first != NULL;
        (link->sends ? verbs_send_elsewhere : verbs_recv_elsewhere)(link, index);
        lane->settled = true;
    }
    /* The sender goes first, which tells the receiver that its count has been read. */
    uint64_t now = verbs_clock(CLOCK_MONOTONIC_COARSE);
    if (link->config->recovery && now >= lane->retry_at && (link->sends || peer_lead(lane) > 0))
        restart(link, index, now);
    return false;
}

static void post_control(struct verbs_link *link, int index, enum verbs_work_kind kind)
{
    struct verbs_window *window = link->window;
    struct ibv_sge piece;
    struct ibv_send_wr work = {
        .wr_id = verbs_work_id(link, kind, index, 0),
        .sg_list = &piece,
        .opcode = kind == VERBS_WORK_LOOK ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
    };

    if (kind == VERBS_WORK_LOOK)
        verbs_lane_address_window(link, index, board_read_over(link, index),
                                  (const void *)window->board,
                                  (size_t)link->lane_count * sizeof(uint64_t), &work);
    else
        verbs_lane_address_window(link, index, &window->clapper, (const void *)&window->bell,
                                  sizeof(window->clapper), &work);
    verbs_lane_post(link, index, &work, 1);
}

static void signal_over(struct verbs_link *link, int index, bool look)
{
    struct verbs_lane *lane = &link->lanes[index];
    bool on_trial =
        !link->usable[index] && !is_stopped(lane) && !lane->draining && !peer_lead(lane);

    lane->must_look |= look || on_trial;
    if (link->usable[index] && lane->must_ring && !lane->ringing) {
        lane->must_ring = false;
        lane->ringing = true;
        post_control(link, index, VERBS_WORK_RING);
    }
    if ((link->usable[index] || on_trial) && lane->must_look && !lane->looking) {
        lane->must_look = false;
        lane->looking = true;
        post_control(link, index, VERBS_WORK_LOOK);
    }
}

void verbs_tend_lanes(struct verbs_link *link, bool look)
{
    for (int i = 0; i < link->lane_count && link->failure == WEFT_OK; i++) {
        const struct verbs_lane *lane = &link->lanes[i];
        if (!is_stopped(lane) && peer_lead(lane) > 0)
            verbs_rail_failed(link, i, "the peer has stopped it; see its log");
        if (is_stopped(lane) && link->failure == WEFT_OK)
            look |= tend_stopped(link, i);
    }
    for (int i = 0; i < link->lane_count && link->failure == WEFT_OK; i++)
        signal_over(link, i, look);
}
