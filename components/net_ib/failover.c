/*
 * Moves traffic off failed QPs, and brings them back.
 *
 * Each end publishes in its QP status, for every QP, an epoch and the number of chunks that have
 * arrived. The epoch only rises: even while the queue pair works, odd once it is stopped and
 * drained. An end that sees the peer ahead of it follows. When both have stopped a QP, the
 * receiver's count is final, and since a QP delivers in order, it tells exactly which chunks to
 * send again. So no chunk arrives twice, and none is written to a buffer that its owner has got
 * back.
 *
 * The status is read by RDMA over the other QPs. That needs no help from a receiver that has all it
 * wants and polls no more: its count already covers the chunks in doubt.
 */
#include "net_ib/link.h"

#define RETRY_NS 200000000U

/* The check exposes a word that was read while it changed. */
union status_word {
    uint64_t word;
    struct {
        uint32_t delivered;
        uint16_t epoch, check;
    };
};

static uint16_t check_of(union status_word status_word)
{
    return (uint16_t)(((uint64_t)status_word.epoch << 32 | status_word.delivered) *
                          0x9e3779b97f4a7c15U >>
                      48) ^
           0x5a5aU;
}

static bool is_stopped(const struct verbs_qp *qp)
{
    return qp->epoch & 1;
}

static int peer_lead(const struct verbs_qp *qp)
{
    return (int16_t)(uint16_t)(qp->peer_epoch - qp->epoch);
}

void verbs_publish_status(struct verbs_link *link, int qp)
{
    union status_word status_word = { .delivered = link->qps[qp].delivered,
                                      .epoch = link->qps[qp].epoch };
    status_word.check = check_of(status_word);
    atomic_store_explicit(&link->control->qp_status[qp], status_word.word, memory_order_release);
}

bool verbs_port_is_up(const struct verbs_member *member)
{
    struct ibv_port_attr attr;
    return verbs_nic_query_port(member->nic, member->port->number, &attr, NULL) == 0 &&
           attr.state == IBV_PORT_ACTIVE;
}

static void announce(struct verbs_link *link, int qp)
{
    verbs_publish_status(link, qp);
    for (int i = 0; i < link->qp_count; i++)
        link->qps[i].doorbell_due = true;
}

static void set_usable(struct verbs_link *link, int qp, bool usable)
{
    if (link->schedule && link->usable[qp] != usable)
        link->transport->scheduler->set_usable(link->schedule, qp, usable);
    link->usable[qp] = usable;
}

void verbs_qp_drained(struct verbs_link *link, int qp)
{
    struct verbs_qp *self = &link->qps[qp];

    if (!self->draining)
        return;
    self->draining = self->rerouted = self->status_read_posted = self->doorbell_posted = false;
    self->epoch++;
    self->retry_at = verbs_clock(CLOCK_MONOTONIC_COARSE) + RETRY_NS;
    announce(link, qp);
}

/* A receiver's count is final once a receive has been flushed: all arrivals come before that. */
static void stop(struct verbs_link *link, int qp)
{
    struct verbs_qp *self = &link->qps[qp];
    bool has_recvs = !link->sends && self->qp->state == IBV_QPS_RTS;

    if (is_stopped(self) || self->draining)
        return;
    set_usable(link, qp, false);
    verbs_qp_set_state(link, qp, IBV_QPS_ERR);
    self->draining = true;
    if (!has_recvs)
        verbs_qp_drained(link, qp);
}

static bool on_one_rail(const struct verbs_qp *a, const struct verbs_qp *b)
{
    return a->member == b->member && a->peer_member == b->peer_member;
}

void verbs_rail_failed(struct verbs_link *link, int qp, const char *cause)
{
    bool has_other = false;
    char name[256];

    if (!link->usable[qp]) {
        stop(link, qp);
        return;
    }
    for (int i = 0; i < link->qp_count; i++)
        has_other |= link->usable[i] && !on_one_rail(&link->qps[i], &link->qps[qp]);
    verbs_qp_name(link, qp, name, sizeof(name));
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
    for (int i = 0; i < link->qp_count; i++)
        if (on_one_rail(&link->qps[i], &link->qps[qp]))
            stop(link, i);
}

void verbs_port_failed(struct verbs_link *link, int member)
{
    bool has_other = false;

    for (int i = 0; i < link->qp_count && !has_other; i++)
        has_other = link->usable[i] && verbs_port_is_up(&link->members[link->qps[i].member]);
    for (int i = 0; i < link->qp_count && has_other && link->failover; i++)
        if (link->usable[i] && link->qps[i].member == member)
            verbs_rail_failed(link, i, "the port is down");
}

/* Copies that came over different QPs may be out of order. */
static void apply_peer_status(struct verbs_link *link, const uint64_t qp_status[])
{
    for (int i = 0; i < link->qp_count; i++) {
        struct verbs_qp *qp = &link->qps[i];
        union status_word status_word = { .word = qp_status[i] };

        if (status_word.check != check_of(status_word) ||
            (int16_t)(uint16_t)(status_word.epoch - qp->peer_epoch) < 0)
            continue;
        qp->peer_epoch = status_word.epoch;
        if ((int32_t)(status_word.delivered - qp->peer_delivered) > 0 || (status_word.epoch & 1) ||
            (int32_t)(status_word.delivered - qp->delivered) >= 0)
            qp->peer_delivered = status_word.delivered;
    }
}

static void confirm_chunks(struct verbs_link *link, int index)
{
    const struct verbs_qp *qp = &link->qps[index];

    while (qp->first != qp->unposted && (int32_t)(qp->peer_delivered - qp->delivered) > 0)
        verbs_send_delivered(link, index);
}

void verbs_apply_final_status(struct verbs_link *link)
{
    if (!link->sends || link->final_status_bytes < (size_t)link->qp_count * sizeof(uint64_t))
        return;
    apply_peer_status(link, link->final_status);
    for (int i = 0; i < link->qp_count; i++)
        confirm_chunks(link, i);
}

static uint64_t *status_read_over(const struct verbs_link *link, int qp)
{
    return &link->control->peer_qp_status[(size_t)qp * (size_t)link->qp_count];
}

void verbs_status_arrived(struct verbs_link *link, int qp)
{
    char name[256];

    link->qps[qp].status_read_posted = false;
    apply_peer_status(link, status_read_over(link, qp));
    if (!link->usable[qp] && !link->qps[qp].draining) {
        set_usable(link, qp, true);
        if (qp < link->rail_count)
            link->services->log(WEFT_LOG_INFO, "the rail from %s is back in use",
                                verbs_qp_name(link, qp, name, sizeof(name)));
    }
    verbs_failover_progress(link, false);
}

/* The QP becomes usable when a status read over it comes back. */
static void restart(struct verbs_link *link, int index, uint64_t now)
{
    struct verbs_qp *qp = &link->qps[index];
    struct verbs_member *member = &link->members[qp->member];

    qp->retry_at = now + RETRY_NS;
    if (!verbs_port_is_up(member) ||
        !verbs_gid_relocate(member->nic, member->port->number, &member->port->attr, &member->gid))
        return;
    verbs_qp_set_state(link, index, IBV_QPS_RESET);
    qp->epoch++;
    if (verbs_qp_connect(link, index) == 0) {
        announce(link, index);
        return;
    }
    /* Finding a RoCE peer that is still away can block for seconds, so do that seldom. */
    uint64_t after = verbs_clock(CLOCK_MONOTONIC_COARSE);
    qp->epoch--;
    for (int i = 0; i < link->qp_count; i++)
        if (on_one_rail(&link->qps[i], qp))
            link->qps[i].retry_at = after + RETRY_NS + 10 * (after - now);
}

/* Returns whether the QP has traffic that waits for the peer's status. */
static bool progress_stopped(struct verbs_link *link, int index)
{
    struct verbs_qp *qp = &link->qps[index];

    if (!qp->rerouted) {
        if (link->sends)
            confirm_chunks(link, index);
        if (peer_lead(qp) < 0)
            return qp->first != NULL;
        (link->sends ? verbs_send_reroute : verbs_recv_reroute)(link, index);
        qp->rerouted = true;
    }
    /* The sender goes first, which tells the receiver that its count has been read. */
    uint64_t now = verbs_clock(CLOCK_MONOTONIC_COARSE);
    if (link->config->recovery && now >= qp->retry_at && (link->sends || peer_lead(qp) > 0))
        restart(link, index, now);
    return false;
}

static void post_control(struct verbs_link *link, int index, enum verbs_wr_kind kind)
{
    struct verbs_control *control = link->control;
    struct ibv_sge sge;
    struct ibv_send_wr wr = {
        .wr_id = verbs_make_wr_id(link, kind, index, 0),
        .sg_list = &sge,
        .opcode = kind == VERBS_WR_STATUS_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
    };

    if (kind == VERBS_WR_STATUS_READ)
        verbs_qp_address_control(link, index, status_read_over(link, index),
                                 (const void *)control->qp_status,
                                 (size_t)link->qp_count * sizeof(uint64_t), &wr);
    else
        verbs_qp_address_control(link, index, &control->doorbell_value,
                                 (const void *)&control->doorbell, sizeof(control->doorbell_value),
                                 &wr);
    verbs_qp_post(link, index, &wr, 1);
}

static void post_due_control(struct verbs_link *link, int index, bool read_status)
{
    struct verbs_qp *qp = &link->qps[index];
    bool is_probing = !link->usable[index] && !is_stopped(qp) && !qp->draining && !peer_lead(qp);

    qp->status_read_due |= read_status || is_probing;
    if (link->usable[index] && qp->doorbell_due && !qp->doorbell_posted) {
        qp->doorbell_due = false;
        qp->doorbell_posted = true;
        post_control(link, index, VERBS_WR_DOORBELL);
    }
    if ((link->usable[index] || is_probing) && qp->status_read_due && !qp->status_read_posted) {
        qp->status_read_due = false;
        qp->status_read_posted = true;
        post_control(link, index, VERBS_WR_STATUS_READ);
    }
}

void verbs_failover_progress(struct verbs_link *link, bool read_status)
{
    for (int i = 0; i < link->qp_count && link->failure == WEFT_OK; i++) {
        const struct verbs_qp *qp = &link->qps[i];
        if (!is_stopped(qp) && peer_lead(qp) > 0)
            verbs_rail_failed(link, i, "the peer has stopped it; see its log");
        if (is_stopped(qp) && link->failure == WEFT_OK)
            read_status |= progress_stopped(link, i);
    }
    for (int i = 0; i < link->qp_count && link->failure == WEFT_OK; i++)
        post_due_control(link, i, read_status);
}
