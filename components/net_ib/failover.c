/*
 * Each end publishes in its QP status, for every QP, an epoch and the number of chunks that have
 * arrived. The epoch only rises: even while the queue pair works, odd once it is stopped and
 * drained. An end that sees the peer ahead of it follows. When both have stopped a QP, the
 * receiver's count is final, and since a QP delivers in order, it tells exactly which chunks to
 * send again. So no chunk arrives twice, and none is written to a buffer that its owner has got
 * back.
 *
 * Not every driver can reset a queue pair, so for the next epoch each end makes a new one, and
 * publishes its number, with the address that its port has by then.
 *
 * The status is read by RDMA over the other QPs. That needs no help from a receiver that has all it
 * wants and polls no more: its count already covers the chunks in doubt. Each end also sends its
 * news over the socket of the setup, by which a link's only rail can come back.
 */
#include "net_ib/failover.h"

#include "net_ib/address.h"
#include "net_ib/qp.h"
#include "net_ib/qp_status.h"
#include "net_ib/rail.h"
#include "net_ib/recv.h"
#include "net_ib/send.h"

static void confirm_chunks(struct verbs_link *link, int index)
{
    const struct verbs_qp *qp = &link->qps[index];

    while (qp->first != qp->unposted && (int32_t)(qp->peer_delivered - qp->delivered) > 0)
        verbs_send_delivered(link, index);
}

void verbs_apply_final_status(struct verbs_link *link)
{
    if (!link->sends || link->told_bytes < verbs_status_bytes(link))
        return;
    verbs_apply_peer_status(link, link->told_status);
    for (int i = 0; i < link->qp_count; i++)
        confirm_chunks(link, i);
}

static struct verbs_qp_status *status_read_over(const struct verbs_link *link, int qp)
{
    return &link->control->peer_qp_status[(size_t)qp * (size_t)link->qp_count];
}

void verbs_status_arrived(struct verbs_link *link, int qp)
{
    char name[256];

    link->qps[qp].status_read_posted = false;
    verbs_apply_peer_status(link, status_read_over(link, qp));
    if (!link->usable[qp] && !link->qps[qp].draining) {
        verbs_set_usable(link, qp, true);
        verbs_rc_destroy(link, &link->qps[qp].retired);
        if (qp < link->rail_count || qp >= link->own_qp_count)
            link->services->log(WEFT_LOG_INFO, "the rail from %s is back in use",
                                verbs_qp_name(link, qp, name, sizeof(name)));
    }
    verbs_failover_progress(link, false);
}

/* Soft-RoCE cannot destroy a queue pair while a dead wire holds its packets, so that one waits. */
static void replace(struct verbs_link *link, int index, uint64_t now)
{
    struct verbs_qp *qp = &link->qps[index];
    bool can_work = !link->members[qp->member].is_unfit && verbs_address_renew(link, qp->member);
    struct ibv_qp *made = can_work ? verbs_qp_create(link, index) : NULL;

    if (!made) {
        qp->retry_at = now + VERBS_RECOVERY_NS;
        return;
    }
    if (qp->retired)
        verbs_rc_destroy(link, &qp->qp);
    else
        qp->retired = qp->qp;
    qp->qp = made;
    qp->number_epoch = (uint16_t)(qp->epoch + 1);
    verbs_announce_status(link, index);
}

/* The QP becomes usable when a status read over it comes back. */
static void restart(struct verbs_link *link, int index, uint64_t now)
{
    struct verbs_qp *qp = &link->qps[index];
    struct verbs_endpoint *peer = &link->peer.members[qp->peer_member];

    qp->retry_at = now + VERBS_RECOVERY_NS;
    if (!verbs_address_renew(link, qp->member))
        return;
    peer->gid = qp->peer_address.gid;
    peer->lid = (uint16_t)qp->peer_address.lid;
    qp->epoch++;
    if (verbs_qp_connect(link, index, qp->peer_number) == 0) {
        verbs_announce_status(link, index);
        return;
    }
    /* Finding a RoCE peer that is still away can block for seconds, so do that seldom. */
    uint64_t after = verbs_clock(CLOCK_MONOTONIC_COARSE);
    uint64_t pause = (after - now) * (index < link->own_qp_count || link->outage_since ? 10 : 100);
    qp->epoch--;
    link->has_failed_to_return = true;
    for (int i = 0; i < link->qp_count; i++)
        if (verbs_on_one_rail(&link->qps[i], qp))
            link->qps[i].retry_at = after + VERBS_RECOVERY_NS + pause;
}

/* Returns whether the QP has traffic that waits for the peer's status. */
static bool progress_stopped(struct verbs_link *link, int index)
{
    struct verbs_qp *qp = &link->qps[index];

    if (!qp->rerouted) {
        if (link->sends)
            confirm_chunks(link, index);
        if (verbs_peer_lead(qp) < 0)
            return qp->first != NULL;
        (link->sends ? verbs_send_reroute : verbs_recv_reroute)(link, index);
        qp->rerouted = true;
    }
    uint64_t now = verbs_clock(CLOCK_MONOTONIC_COARSE);
    if (!link->config->recovery || now < qp->retry_at)
        return false;
    /* The sender connects first, which tells the receiver that its count has been read. */
    if (verbs_epochs_since(qp->number_epoch, qp->epoch) < 0)
        replace(link, index, now);
    else if (verbs_epochs_since(qp->peer_number_epoch, qp->epoch) > 0 &&
             (link->sends || verbs_peer_lead(qp) > 0))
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
                                 (const void *)control->qp_status, verbs_status_bytes(link), &wr);
    else
        verbs_qp_address_control(link, index, &control->doorbell_value,
                                 (const void *)&control->doorbell, sizeof(control->doorbell_value),
                                 &wr);
    verbs_rail_post(link, index, &wr, 1);
}

static void post_due_control(struct verbs_link *link, int index, bool read_status)
{
    struct verbs_qp *qp = &link->qps[index];
    bool is_probing =
        !link->usable[index] && !verbs_qp_is_stopped(qp) && !qp->draining && !verbs_peer_lead(qp);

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
        if (!verbs_qp_is_stopped(qp) && verbs_peer_lead(qp) > 0)
            verbs_rail_failed(link, i, "the peer has stopped it; see its log");
        if (verbs_qp_is_stopped(qp) && link->failure == WEFT_OK)
            read_status |= progress_stopped(link, i);
    }
    for (int i = 0; i < link->qp_count && link->failure == WEFT_OK; i++)
        post_due_control(link, i, read_status);
}
