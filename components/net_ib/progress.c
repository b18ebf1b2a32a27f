#include "net_ib/progress.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "net_ib/address.h"
#include "net_ib/error.h"
#include "net_ib/failover.h"
#include "net_ib/flush.h"
#include "net_ib/qp.h"
#include "net_ib/qp_status.h"
#include "net_ib/rail.h"
#include "net_ib/recv.h"
#include "net_ib/send.h"
#include "net_ib/standby.h"

#define COMPLETIONS_PER_POLL 16
#define CAUSE_BYTES 320
#define TICK_NS 10000000U
#define QUIET_TICKS 100 /* without a completion, after which the QPs are tested */
#define CLOSING_TICKS 5 /* for what the peer sent before it closed to come in */

static const char *likely_cause(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
        return "the peer does not answer: it has died, a link is down, the GIDs are on networks "
               "that do not meet, or congestion needs a higher timeout (NCCL_IB_TIMEOUT)";
    case IBV_WC_WR_FLUSH_ERR:
        return "the queue pair was stopped; see the peer's log and the kernel's";
    case IBV_WC_REM_ACCESS_ERR:
        return "the peer's buffer is no longer registered, or PCI access control (ACS, IOMMU) "
               "blocks its NIC";
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
        return "the buffer was deregistered too early, or PCI access control (ACS, IOMMU) blocks "
               "the NIC";
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
        return "the two ports may disagree on the MTU";
    case IBV_WC_LOC_QP_OP_ERR:
        return "the port may have lost its link, address or route";
    default:
        return "see the kernel's log at both ends";
    }
}

/* Soft-RoCE can garble what it sends again after a timeout, and the peer then refuses it. */
static bool is_fault_of_path(enum ibv_wc_status status)
{
    return status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_WR_FLUSH_ERR ||
           status == IBV_WC_LOC_QP_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR;
}

static void describe(const struct verbs_link *link, const char *what, const struct ibv_wc *wc,
                     char cause[CAUSE_BYTES])
{
    snprintf(cause, CAUSE_BYTES, "%s%s (status %d, vendor error %#x); %s", what,
             link->transport->verbs.wc_status_str(wc->status), wc->status, wc->vendor_err,
             likely_cause(wc->status));
}

static void take_error(struct verbs_link *link, union verbs_wr_id id, const struct ibv_wc *wc)
{
    char cause[CAUSE_BYTES];
    char name[256];

    if (link->failure != WEFT_OK)
        return;
    describe(link, "", wc, cause);
    if (!is_fault_of_path(wc->status))
        verbs_link_fail(link, WEFT_REMOTE_ERROR, "from %s: %s",
                        verbs_qp_name(link, id.qp, name, sizeof(name)), cause);
    else if (!link->qps[id.qp].draining)
        verbs_rail_failed(link, id.qp, cause);
    if (id.kind == VERBS_WR_RECV)
        verbs_qp_drained(link, id.qp);
}

static void take_recv(struct verbs_link *link, int qp, const struct ibv_wc *wc)
{
    link->qps[qp].delivered++;
    verbs_count(&link->qps[qp].bytes, wc->byte_len);
    verbs_publish_status(link, qp);
    verbs_recv_arrived(link, ntohl(wc->imm_data), wc->byte_len);
    if (link->failure != WEFT_OK || link->qps[qp].draining)
        return;
    int error = verbs_qp_post_recvs(link, qp, 1);
    if (error)
        verbs_rail_failed(link, qp, strerror(error));
}

static void take_flush(struct verbs_link *link, union verbs_wr_id id, const struct ibv_wc *wc)
{
    bool failed = wc->status != IBV_WC_SUCCESS;
    char cause[CAUSE_BYTES];
    char name[256];

    if (failed) {
        describe(link, "a flush failed: ", wc, cause);
        if (is_fault_of_path(wc->status) && !link->members[id.qp].flush_failed)
            verbs_member_failed(link, id.qp, cause);
        else if (!is_fault_of_path(wc->status))
            verbs_link_fail(
                link, WEFT_REMOTE_ERROR, "from %s: %s",
                verbs_qp_name(link, verbs_qp_of_member(link, id.qp), name, sizeof(name)), cause);
    }
    if (link->failure == WEFT_OK)
        verbs_flush_completed(link, id.qp, &link->requests[id.value], failed);
}

static void take_success(struct verbs_link *link, union verbs_wr_id id)
{
    struct verbs_qp *qp = &link->qps[id.qp];

    switch (id.kind) {
    case VERBS_WR_CHUNK:
        verbs_send_delivered(link, id.qp);
        qp->room += id.value;
        break;
    case VERBS_WR_PART:
        qp->room += id.value;
        break;
    case VERBS_WR_CTS:
        link->slots[id.value].cts_qp = -1;
        qp->room++;
        break;
    case VERBS_WR_STATUS_READ:
        verbs_status_arrived(link, id.qp);
        break;
    default:
        qp->doorbell_posted = false;
    }
}

static void take_completion(struct verbs_link *link, const struct ibv_wc *wc)
{
    union verbs_wr_id id = { .id = wc->wr_id };

    if (id.kind == VERBS_WR_FLUSH)
        take_flush(link, id, wc);
    else if (id.epoch != link->qps[id.qp].epoch)
        return; /* from before the QP failed */
    else if (wc->status != IBV_WC_SUCCESS)
        take_error(link, id, wc);
    else if (id.kind == VERBS_WR_RECV)
        take_recv(link, id.qp, wc);
    else if (link->failure == WEFT_OK)
        take_success(link, id);
}

static void poll_member(struct verbs_link *link, const struct verbs_member *member)
{
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    int count;

    do {
        count = ibv_poll_cq(member->cq, COMPLETIONS_PER_POLL, completions);
        for (int i = 0; i < count; i++)
            take_completion(link, &completions[i]);
        if (count > 0)
            link->quiet_ticks = 0;
    } while (count == COMPLETIONS_PER_POLL);
    if (count < 0)
        verbs_link_fail(link, WEFT_SYSTEM_ERROR, "cannot poll %s; see the kernel's log",
                        member->nic->name);
}

static void watch_peer(struct verbs_link *link)
{
    char name[256];

    verbs_hear_status(link);
    if (!link->peer_closed || ++link->ticks_since_close < CLOSING_TICKS)
        return;
    verbs_apply_final_status(link);
    verbs_link_fail(link, WEFT_REMOTE_ERROR, "from %s: the peer has closed the link; see its log",
                    verbs_qp_name(link, 0, name, sizeof(name)));
}

static void watch_device(struct verbs_link *link, int index, uint64_t now)
{
    struct verbs_member *member = &link->members[index];
    char name[256];

    verbs_nic_read_events(link->services, member->nic, now);
    unsigned events = member->nic->is_dead ? 1U << IBV_EVENT_DEVICE_FATAL : link->fatal_events;
    if (member->nic->is_dead && index == link->own_member_count && verbs_standby_is_idle(link)) {
        verbs_member_failed(link, index, "the device has had a fatal error");
        return;
    }
    /* irdma reports a lost rail so too. The queue pair's completions tell whether it is that. */
    if (link->failover && verbs_has_several_rails(link))
        events &= ~(1U << IBV_EVENT_QP_FATAL);
    if (events && link->config->async_errors)
        verbs_link_fail(
            link, WEFT_SYSTEM_ERROR,
            "the link from %s had a fatal event (%s); see the kernel's log",
            verbs_qp_name(link, verbs_qp_of_member(link, index), name, sizeof(name)),
            link->transport->verbs.event_type_str((enum ibv_event_type)__builtin_ctz(events)));
    unsigned port_events = member->nic->port_events;
    if (port_events == member->port_events)
        return;
    member->port_events = port_events;
    if (link->failover && link->config->recovery && verbs_address_is_stale(member)) {
        verbs_member_failed(link, index, "the port has lost its address");
        verbs_flush_start_over(link, index);
    } else if (!verbs_port_is_up(member)) {
        verbs_port_failed(link, index);
    }
}

static void tick(struct verbs_link *link, uint64_t now)
{
    link->ticked_at = now;
    for (int i = 0; i < link->member_count; i++)
        watch_device(link, i, now);
    for (int i = 0; verbs_is_scheduled(link, i); i++) {
        double weight;
        double mbit;
        link->transport->scheduler->figures(link->schedule, i, &weight, &mbit);
        link->qps[i].weight = weight;
        link->qps[i].mbit = mbit;
    }
    watch_peer(link);
    verbs_failover_progress(link, ++link->quiet_ticks % QUIET_TICKS == 0);
    verbs_tell_status(link);
    verbs_check_outage(link, now);
}

void verbs_progress(struct verbs_link *link)
{
    for (int i = 0; i < link->member_count; i++)
        poll_member(link, &link->members[i]);
    if (link->failure != WEFT_OK)
        return;
    if (atomic_load_explicit(&link->control->doorbell, memory_order_relaxed)) {
        link->control->doorbell = 0;
        verbs_failover_progress(link, true);
    }
    uint64_t now = verbs_clock(CLOCK_MONOTONIC_COARSE);
    if (now - link->ticked_at >= TICK_NS)
        tick(link, now);
    if (link->has_backlog) {
        link->has_backlog = false;
        (link->sends ? verbs_send_backlog : verbs_recv_backlog)(link);
        verbs_flush_backlog(link);
    }
}
