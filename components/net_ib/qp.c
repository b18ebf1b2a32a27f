#include "net_ib/qp.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define RNR_TIMER 12   /* 0.64 ms */
#define RNR_FOR_EVER 7 /* a slow receiver is no error */
#define HOP_LIMIT 255
#define PSN_MASK 0xffffffU
#define PSN_STRIDE 0x4f1bbdU /* so that a late packet of an earlier epoch is out of sequence */
#define RECVS_PER_POST 32

struct ibv_qp *verbs_rc_create(struct verbs_link *link, int member, struct ibv_qp_cap *cap)
{
    const struct verbs_member *on = &link->members[member];

    cap->max_send_sge = cap->max_recv_sge = 1;
    struct ibv_qp_init_attr attr = { .qp_context = &link->fatal_events,
                                     .send_cq = on->cq,
                                     .recv_cq = on->cq,
                                     .cap = *cap,
                                     .qp_type = IBV_QPT_RC };
    return on->nic->verbs.create_qp(on->nic->pd, &attr);
}

void verbs_rc_destroy(const struct verbs_link *link, struct ibv_qp **qp)
{
    if (*qp)
        link->transport->verbs.destroy_qp(*qp);
    *qp = NULL;
}

void verbs_endpoint_of(const struct verbs_link *link, int member, struct verbs_endpoint *endpoint)
{
    const struct verbs_port *port = link->members[member].port;

    snprintf(endpoint->name, sizeof(endpoint->name), "%s", port->nic->name);
    endpoint->gid = link->members[member].gid.gid;
    endpoint->control_rkey =
        link->control_region.count ? link->control_region.members[member]->mr->rkey : 0;
    endpoint->max_write = port->attr.max_msg_sz;
    endpoint->lid = link->members[member].lid;
    endpoint->port = port->number;
    endpoint->mtu = (uint8_t)link->members[member].mtu;
    endpoint->is_ethernet = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/* An InfiniBand GID names its subnet in bytes 6 and 7. */
static struct ibv_ah_attr path_to(const struct verbs_link *link, const struct verbs_member *from,
                                  const struct verbs_endpoint *peer)
{
    bool leaves_subnet =
        !peer->is_ethernet && memcmp(from->gid.gid.raw + 6, peer->gid.raw + 6, 2) != 0;
    uint16_t flid = leaves_subnet ? verbs_gid_flid(&peer->gid) : 0;
    struct ibv_ah_attr path = {
        .dlid = flid ? flid : peer->lid,
        .sl = link->service_level,
        .port_num = from->port->number,
        .is_global =
            peer->is_ethernet || leaves_subnet || (from->port->attr.flags & IBV_QPF_GRH_REQUIRED),
    };
    if (path.is_global)
        path.grh = (struct ibv_global_route){ .dgid = peer->gid,
                                              .sgid_index = (uint8_t)from->gid.gid_index,
                                              .hop_limit = HOP_LIMIT,
                                              .traffic_class = link->traffic_class };
    return path;
}

int verbs_rc_connect(const struct verbs_link *link, int member, struct ibv_qp *qp,
                     const struct verbs_endpoint *peer, uint32_t peer_qp, uint32_t psn,
                     struct ibv_ece *ece)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        { IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
        { IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
        { IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC },
    };
    const struct verbs_member *from = &link->members[member];
    struct ibv_qp_attr attr = {
        .pkey_index = (uint16_t)link->config->pkey_index,
        .port_num = from->port->number,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
        .ah_attr = path_to(link, from, peer),
        .path_mtu = MIN(from->mtu, (enum ibv_mtu)peer->mtu),
        .dest_qp_num = peer_qp,
        .rq_psn = psn,
        .sq_psn = psn,
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
        .min_rnr_timer = RNR_TIMER,
        .timeout = (uint8_t)link->config->timeout,
        .retry_cnt = (uint8_t)link->config->retry_count,
        .rnr_retry = RNR_FOR_EVER,
    };
    int error = 0;

    for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]) && !error; i++) {
        if (qp->state >= steps[i].state && qp->state != IBV_QPS_ERR)
            continue; /* an earlier try got this far */
        attr.qp_state = steps[i].state;
        /* mlx5 spends the options on the next move. A device that refuses them still connects. */
        if (ece && attr.qp_state == IBV_QPS_RTR)
            from->nic->verbs.set_ece(qp, ece);
        error = from->nic->verbs.modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask);
    }
    return error;
}

struct ibv_qp *verbs_qp_create(struct verbs_link *link, int qp)
{
    struct verbs_qp *self = &link->qps[qp];
    uint32_t inline_bytes =
        !link->sends && link->config->inline_cts ? sizeof(link->control->cts_fifo[0]) : 0;

    /* Devices do not tell how much they can inline, so ask for less until they agree. */
    for (;; inline_bytes = inline_bytes > sizeof(struct verbs_cts) ? inline_bytes / 2 : 0) {
        struct ibv_qp_cap cap = { .max_send_wr = (uint32_t)link->depth,
                                  .max_recv_wr = link->sends ? 1 : (uint32_t)link->depth,
                                  .max_inline_data = inline_bytes };
        struct ibv_qp *made = verbs_rc_create(link, self->member, &cap);
        self->max_inline = inline_bytes;
        if (made || !inline_bytes)
            return made;
    }
}

int verbs_qp_connect(struct verbs_link *link, int qp, uint32_t peer_qp)
{
    const struct verbs_library *verbs = &link->transport->verbs;
    struct verbs_qp *self = &link->qps[qp];
    struct ibv_ece ece = link->peer.qps[qp].ece;
    bool has_ece = link->config->ece && link->peer.qps[qp].has_ece && verbs->set_ece;

    self->room = link->depth - VERBS_CONTROL_DEPTH;
    int error =
        verbs_rc_connect(link, self->member, self->qp, &link->peer.members[self->peer_member],
                         peer_qp, self->epoch * PSN_STRIDE & PSN_MASK, has_ece ? &ece : NULL);
    return error || link->sends ? error : verbs_qp_post_recvs(link, qp, link->depth);
}

void verbs_qp_set_state(struct verbs_link *link, int qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = { .qp_state = state };
    link->transport->verbs.modify_qp(link->qps[qp].qp, &attr, IBV_QP_STATE);
}

int verbs_qp_post_recvs(struct verbs_link *link, int qp, int count)
{
    struct ibv_recv_wr wrs[RECVS_PER_POST];
    struct ibv_recv_wr *bad_wr;
    int error = 0;

    for (; count > 0 && !error; count -= RECVS_PER_POST) {
        int batch = MIN(count, RECVS_PER_POST);
        for (int i = 0; i < batch; i++)
            wrs[i] = (struct ibv_recv_wr){
                .wr_id = verbs_make_wr_id(link, VERBS_WR_RECV, qp, 0),
                .next = i + 1 < batch ? &wrs[i + 1] : NULL,
            };
        error = ibv_post_recv(link->qps[qp].qp, wrs, &bad_wr);
    }
    return error;
}

void verbs_qp_address_control(const struct verbs_link *link, int qp, const void *local,
                              const void *as_at_peer, size_t bytes, struct ibv_send_wr *wr)
{
    const struct verbs_qp *self = &link->qps[qp];

    *wr->sg_list = (struct ibv_sge){ (uintptr_t)local, (uint32_t)bytes,
                                     link->control_region.members[self->member]->mr->lkey };
    wr->num_sge = bytes != 0;
    wr->wr.rdma.remote_addr =
        link->peer.control + ((uintptr_t)as_at_peer - (uintptr_t)link->control);
    wr->wr.rdma.rkey = link->peer.members[self->peer_member].control_rkey;
}

int verbs_qp_of_member(const struct verbs_link *link, int member)
{
    for (int i = 0; i < link->qp_count; i++)
        if (link->qps[i].member == member)
            return i;
    return 0;
}

const char *verbs_qp_name(const struct verbs_link *link, int qp, char *text, size_t size)
{
    const struct verbs_member *here = &link->members[link->qps[qp].member];
    const struct verbs_endpoint *there = &link->peer.members[link->qps[qp].peer_member];
    char ours[INET6_ADDRSTRLEN];
    char theirs[INET6_ADDRSTRLEN];
    char host[sizeof(link->peer.host)] = "";

    gethostname(host, sizeof(host) - 1);
    snprintf(text, size, "%s:%d (%s) on %s to %s:%d (%s) on %s", here->nic->name,
             here->port->number, verbs_gid_text(&here->gid.gid, ours), host, there->name,
             there->port, verbs_gid_text(&there->gid, theirs), link->peer.host);
    return text;
}
