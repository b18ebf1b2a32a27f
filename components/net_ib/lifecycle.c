#include "net_ib/lifecycle.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "net_ib/error.h"
#include "net_ib/qp.h"
#include "net_ib/qp_status.h"
#include "net_ib/standby.h"

#define MIN_DEPTH 4

weft_status verbs_link_create(const struct verbs_transport *transport, bool sends, int socket,
                              struct verbs_link **link)
{
    struct verbs_link *made = calloc(1, sizeof(*made));

    *link = made;
    if (!made) {
        close(socket);
        return transport->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    }
    made->transport = transport;
    made->services = transport->services;
    made->config = transport->config;
    made->sends = sends;
    made->socket = socket;
    for (int i = 0; i < VERBS_SLOTS; i++)
        made->slots[i].cts_qp = -1;
    return WEFT_OK;
}

weft_status verbs_link_add_member(struct verbs_link *link, const struct verbs_port *port)
{
    struct verbs_member *member = &link->members[link->member_count++];
    struct ibv_port_attr attr;

    *member = (struct verbs_member){
        .port = port, .nic = port->nic, .gid = port->gid, .port_events = port->nic->port_events
    };
    if (port->nic->is_dead && link->config->async_errors)
        return verbs_link_fail(link, WEFT_SYSTEM_ERROR,
                               "%s has had a fatal error; see the kernel's log", port->nic->name);
    /* Addresses may have changed since discovery. A port that is down may get its old ones back. */
    if (verbs_nic_query_port(port->nic, port->number, &attr, NULL) != 0 ||
        attr.state != IBV_PORT_ACTIVE)
        attr = port->attr;
    else if (!verbs_gid_relocate(port->nic, port->number, &attr, link->config, &member->gid))
        verbs_gid_choose(port->nic, port->number, &attr, link->config, &member->gid);
    member->lid = attr.lid;
    member->mtu = attr.active_mtu;
    return WEFT_OK;
}

static weft_status fail_to_make(struct verbs_link *link, int member, const char *what)
{
    int error = errno;
    char advice[160];

    return verbs_link_fail(link, WEFT_SYSTEM_ERROR, "cannot make %s on %s (%s): %s", what,
                           link->members[member].nic->name, strerror(error),
                           verbs_locked_memory_advice(advice, sizeof(advice)));
}

static weft_status make_control_block(struct verbs_link *link)
{
    size_t qps = (size_t)link->qp_count;
    size_t bytes = sizeof(struct verbs_control) + qps * verbs_status_bytes(link);
    weft_status status = WEFT_OK;

    void *control = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (control == MAP_FAILED)
        return link->services->fail(WEFT_SYSTEM_ERROR, errno, "cannot map a link's ring");
    link->control = control;
    link->control_bytes = bytes;
    link->control->doorbell_value = 1;
    link->control_region.buffer =
        (struct verbs_buffer){ .data = control, .bytes = bytes, .memory = WEFT_MEMORY_HOST };
    for (int i = 0; i < link->member_count && status == WEFT_OK; i++)
        status = verbs_region_add(link->services, &link->control_region, link->members[i].nic);
    return status;
}

/* When a QP fails, all of its work requests complete, so the CQ has room for every one. */
static weft_status make_completion_queues(struct verbs_link *link)
{
    int qps_each =
        link->own_qp_count / link->rail_count * howmany(link->rail_count, link->own_member_count) +
        link->qp_count - link->own_qp_count;
    int queues = link->sends ? qps_each : 2 * qps_each;
    int flushes = link->sends ? 0 : WEFT_NET_MAX_REQUESTS;

    link->depth = (link->sends ? 2 * VERBS_SLOTS : VERBS_SLOTS) + VERBS_CONTROL_DEPTH;
    for (int i = 0; i < link->member_count; i++) {
        const struct ibv_device_attr *attr = &link->members[i].nic->attr;
        link->depth = MIN(link->depth, MIN(attr->max_qp_wr, (attr->max_cqe - flushes) / queues));
    }
    link->depth = MAX(link->depth, MIN_DEPTH);
    for (int i = 0; i < link->member_count; i++) {
        struct verbs_member *member = &link->members[i];
        member->cq = member->nic->verbs.create_cq(
            member->nic->context, queues * link->depth + flushes, &link->fatal_events, NULL, 0);
        if (!member->cq)
            return fail_to_make(link, i, "a completion queue");
    }
    return WEFT_OK;
}

static weft_status make_qp(struct verbs_link *link, int index, struct verbs_rail rail)
{
    struct verbs_qp *qp = &link->qps[index];

    qp->member = rail.member;
    qp->peer_member = rail.peer_member;
    qp->qp = verbs_qp_create(link, index);
    link->usable[index] = true;
    verbs_publish_status(link, index);
    return qp->qp ? WEFT_OK : fail_to_make(link, qp->member, "a queue pair");
}

/* Where one end has fewer ports, some of them serve several rails. */
static int rails_on_ports_of(const struct verbs_link *link, int index)
{
    const struct verbs_qp *qp = &link->qps[index];
    int count = 0;

    for (const struct verbs_qp *rail = link->qps; rail < link->qps + link->rail_count; rail++)
        count += rail->member == qp->member || rail->peer_member == qp->peer_member;
    return MAX(count, 1);
}

static weft_status prepare_to_send(struct verbs_link *link)
{
    const struct verbs_scheduler *scheduler = link->transport->scheduler;
    int speeds[VERBS_MAX_QPS];

    link->adaptive = link->config->adaptive_routing != 0;
    link->max_write = (size_t)1 << 30;
    for (int i = 0; i < link->qp_count; i++) {
        const struct verbs_port *port = link->members[link->qps[i].member].port;
        const struct verbs_endpoint *peer = &link->peer.members[link->qps[i].peer_member];
        speeds[i] = port->speed / (i < link->own_qp_count ? rails_on_ports_of(link, i) : 1);
        link->max_write = MIN(link->max_write, MIN(port->attr.max_msg_sz, peer->max_write));
        if (link->config->adaptive_routing < 0 && peer->is_ethernet)
            link->adaptive = false;
    }
    link->chunks = calloc(VERBS_SLOTS * (size_t)link->qp_count, sizeof(*link->chunks));
    bool is_scheduled = link->rail_count > 1 || !scheduler->needs_several_rails;
    if (link->chunks && is_scheduled)
        link->schedule = scheduler->create(link->services, link->config, link->own_qp_count,
                                           link->rail_count, speeds);
    if (!link->chunks || (is_scheduled && !link->schedule))
        return link->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    return WEFT_OK;
}

weft_status verbs_link_create_queues(struct verbs_link *link, int qps_per_member)
{
    struct verbs_rail standby_rails[2];
    int standby_rail_count = verbs_standby_rails(link, standby_rails);
    int peer_count = (int)(link->peer.member_count - link->peer.has_standby);

    link->rail_count = MAX(link->own_member_count, peer_count);
    if (qps_per_member * link->rail_count + standby_rail_count > VERBS_MAX_QPS) {
        qps_per_member = (VERBS_MAX_QPS - standby_rail_count) / link->rail_count;
        link->services->log(WEFT_LOG_WARN,
                            "a link has at most %d queue pairs, so qps_per_connection is cut to %d",
                            VERBS_MAX_QPS, qps_per_member);
    }
    link->own_qp_count = qps_per_member * link->rail_count;
    link->qps = calloc((size_t)link->own_qp_count + (size_t)standby_rail_count, sizeof(*link->qps));
    if (!link->qps)
        return link->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a link");
    link->qp_count = link->own_qp_count + standby_rail_count;

    weft_status status = make_control_block(link);
    if (status == WEFT_OK)
        status = make_completion_queues(link);
    for (int i = 0; i < link->own_qp_count && status == WEFT_OK; i++) {
        int rail = i % link->rail_count;
        status = make_qp(link, i,
                         (struct verbs_rail){ .member = rail % link->own_member_count,
                                              .peer_member = rail % peer_count });
    }
    for (int i = 0; i < standby_rail_count && status == WEFT_OK; i++)
        status = make_qp(link, link->own_qp_count + i, standby_rails[i]);
    return status == WEFT_OK && link->sends ? prepare_to_send(link) : status;
}

void verbs_link_close(void *link)
{
    struct verbs_link *self = link;

    if (!self)
        return;
    const struct verbs_library *verbs = &self->transport->verbs;
    verbs_send_final_status(self);
    for (int i = 0; i < self->qp_count; i++) {
        verbs_rc_destroy(self, &self->qps[i].qp);
        verbs_rc_destroy(self, &self->qps[i].retired);
    }
    for (int i = 0; i < self->member_count; i++) {
        verbs_rc_destroy(self, &self->members[i].flush_qp);
        if (self->members[i].cq)
            verbs->destroy_cq(self->members[i].cq);
    }
    verbs_region_release(&self->control_region);
    verbs_region_release(&self->staging_region);
    if (self->control)
        munmap(self->control, self->control_bytes);
    if (self->schedule)
        self->transport->scheduler->destroy(self->schedule);
    free(self->post_hook_state);
    free(self->staging);
    free(self->chunks);
    free(self->qps);
    free(self);
}
