#include "net_ib/rail.h"

#include <errno.h>
#include <string.h>

#include "net_ib/error.h"
#include "net_ib/qp.h"
#include "net_ib/qp_status.h"

bool verbs_port_is_up(const struct verbs_member *member)
{
    struct ibv_port_attr attr;
    return verbs_nic_query_port(member->nic, member->port->number, &attr, NULL) == 0 &&
           attr.state == IBV_PORT_ACTIVE;
}

void verbs_set_usable(struct verbs_link *link, int qp, bool usable)
{
    if (link->schedule && link->usable[qp] != usable)
        link->transport->scheduler->set_usable(link->schedule, qp, usable);
    verbs_count(&link->qps[qp].failovers, link->usable[qp] && !usable);
    link->qps[qp].is_down = !usable;
    link->usable[qp] = usable;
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
    if (!has_recvs)
        verbs_qp_drained(link, qp);
}

bool verbs_on_one_rail(const struct verbs_qp *a, const struct verbs_qp *b)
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
        has_other |= link->usable[i] && !verbs_on_one_rail(&link->qps[i], &link->qps[qp]);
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
        if (verbs_on_one_rail(&link->qps[i], &link->qps[qp]))
            stop(link, i);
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
    for (int tried = 0; tried < link->qp_count; tried++) {
        link->next_qp = (link->next_qp + 1) % link->qp_count;
        if (link->usable[link->next_qp])
            break;
    }
    return link->next_qp;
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
