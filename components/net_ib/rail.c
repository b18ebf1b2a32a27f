#include "net_ib/rail.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "net_ib/address.h"
#include "net_ib/error.h"
#include "net_ib/qp.h"
#include "net_ib/qp_status.h"

void verbs_set_usable(struct verbs_link *link, int qp, bool usable)
{
    if (verbs_is_scheduled(link, qp) && link->usable[qp] != usable)
        link->transport->scheduler->set_usable(link->schedule, qp, usable);
    verbs_count(&link->qps[qp].failovers, link->usable[qp] && !usable);
    link->qps[qp].is_down = !usable;
    link->usable[qp] = usable;
    if (usable)
        link->outage_since = 0;
}

void verbs_qp_drained(struct verbs_link *link, int qp)
{
    struct verbs_qp *self = &link->qps[qp];

    if (!self->draining)
        return;
    self->draining = self->rerouted = self->status_read_posted = self->doorbell_posted = false;
    self->epoch++;
    self->retry_at = verbs_clock(CLOCK_MONOTONIC_COARSE) + VERBS_RECOVERY_NS;
    verbs_announce_status(link, qp);
}

/* A receiver's count is final once a receive has been flushed: all arrivals come before that. */
static void stop(struct verbs_link *link, int qp)
{
    struct verbs_qp *self = &link->qps[qp];
    bool has_recvs = !link->sends && self->qp->state == IBV_QPS_RTS;

    if (verbs_qp_is_stopped(self) || self->draining)
        return;
    verbs_set_usable(link, qp, false);
    verbs_qp_set_state(link, qp, IBV_QPS_ERR);
    self->draining = true;
    /* The sender may turn to the standby at any time from now on, unseen by this end. */
    if (!link->sends && qp < link->own_qp_count && link->member_count > link->own_member_count &&
        !link->members[link->own_member_count].is_unfit)
        link->has_backlog = link->wants_standby_keys = true;
    if (!has_recvs)
        verbs_qp_drained(link, qp);
}

bool verbs_on_one_rail(const struct verbs_qp *a, const struct verbs_qp *b)
{
    return a->member == b->member && a->peer_member == b->peer_member;
}

/* A rail whose port has lost its address, here or at the peer, may be back with the next one. */
static bool is_worth_waiting_for(struct verbs_link *link, const struct verbs_qp *qp)
{
    if (!link->config->recovery || !link->ticked_at) /* the socket still serves the setup */
        return false;
    verbs_hear_status(link);
    return link->socket >= 0 && !link->peer_closed &&
           (verbs_peer_lead(qp) > 0 || verbs_address_is_stale(&link->members[qp->member]));
}

static void begin_outage(struct verbs_link *link, const char *name, const char *cause)
{
    int limit_ms = (int)(link->services->host_timeout * 1000);

    link->outage_since = verbs_clock(CLOCK_MONOTONIC_COARSE);
    link->has_failed_to_return = false;
    snprintf(link->outage, sizeof(link->outage), "%s: %s", name, cause);
    setsockopt(link->socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &limit_ms, sizeof(limit_ms));
}

/* The peer has its part in bringing a rail back, and may be busy: that alone is no failure. */
void verbs_check_outage(struct verbs_link *link, uint64_t now)
{
    double timeout = link->services->host_timeout;

    if (!link->outage_since || (double)now < (double)link->outage_since + timeout * 1e9)
        return;
    bool is_hopeless = link->has_failed_to_return || link->socket < 0;
    for (int i = 0; i < link->member_count && !is_hopeless; i++)
        is_hopeless = link->members[i].is_unfit || !verbs_address_renew(link, i);
    if (is_hopeless)
        verbs_link_fail(link, WEFT_REMOTE_ERROR,
                        "no rail is left after %g s (wait.host_timeout); the last was from %s",
                        timeout, link->outage);
}

void verbs_rail_failed(struct verbs_link *link, int qp, const char *cause)
{
    bool has_other = false;
    char name[256];

    if (!link->usable[qp]) {
        link->has_failed_to_return = true;
        stop(link, qp);
        return;
    }
    for (int i = 0; i < link->qp_count; i++)
        has_other |= link->usable[i] && !verbs_on_one_rail(&link->qps[i], &link->qps[qp]);
    verbs_qp_name(link, qp, name, sizeof(name));
    if (!link->failover || (!has_other && !is_worth_waiting_for(link, &link->qps[qp]))) {
        verbs_link_fail(
            link, WEFT_REMOTE_ERROR, "%sfrom %s: %s",
            link->failover && verbs_has_several_rails(link) ? "no rail is left; the last was " : "",
            name, cause);
        return;
    }
    if (link->ticked_at)
        verbs_hear_status(link);
    /* A receive that is posted ahead may find the sender gone in good order. */
    link->services->log(link->peer_closed ? WEFT_LOG_INFO : WEFT_LOG_WARN,
                        "the rail from %s has failed, %s", name,
                        has_other ? "so the others take over" : "and is waited for");
    link->services->log(WEFT_LOG_INFO, "from %s: %s", name, cause);
    for (int i = 0; i < link->qp_count; i++)
        if (verbs_on_one_rail(&link->qps[i], &link->qps[qp]))
            stop(link, i);
    if (!has_other)
        begin_outage(link, name, cause);
}

void verbs_member_failed(struct verbs_link *link, int member, const char *cause)
{
    for (int i = 0; i < link->qp_count && link->failure == WEFT_OK; i++)
        if (link->usable[i] && link->qps[i].member == member)
            verbs_rail_failed(link, i, cause);
}

void verbs_port_failed(struct verbs_link *link, int member)
{
    bool has_other = false;

    for (int i = 0; i < link->qp_count && !has_other; i++)
        has_other = link->usable[i] && verbs_port_is_up(&link->members[link->qps[i].member]);
    if (has_other && link->failover)
        verbs_member_failed(link, member, "the port is down");
}

int verbs_link_next_qp(struct verbs_link *link)
{
    for (int tried = 0; tried < link->own_qp_count; tried++) {
        link->next_qp = (link->next_qp + 1) % link->own_qp_count;
        if (link->usable[link->next_qp])
            return link->next_qp;
    }
    for (int qp = link->own_qp_count; qp < link->qp_count; qp++)
        if (link->usable[qp])
            return qp;
    return -1;
}

void verbs_rail_post(struct verbs_link *link, int qp, struct ibv_send_wr *first, int count)
{
    struct ibv_send_wr *bad_wr;
    char name[256];

    for (int i = 0; i < count; i++)
        first[i].next = i + 1 < count ? &first[i + 1] : NULL;
    first[count - 1].send_flags |= IBV_SEND_SIGNALED;
    int error = ibv_post_send(link->qps[qp].qp, first, &bad_wr);

    /* Some drivers refuse work for a queue pair that has just failed; its completion tells why. */
    if (error == EINVAL && link->failover)
        verbs_rail_failed(link, qp, "its queue pair takes no more work");
    else if (error)
        verbs_link_fail(link, WEFT_SYSTEM_ERROR, "cannot post from %s (%s); see the kernel's log",
                        verbs_qp_name(link, qp, name, sizeof(name)), strerror(error));
}
