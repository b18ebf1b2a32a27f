/*
 * Connections whose work is done as it is posted, with every key, range and path checked. On a wire
 * of limited speed, its completions show only once it would have got through.
 */
#include <sys/param.h>

#include "doubles/verbs/internal.h"

struct cqe {
    struct ibv_wc wc;
    unsigned sends; /* whose places in the send queue are free once this is polled */
    int device;     /* on whose wire it waits for the mark */
    double mark;    /* 0 is at once */
};

struct cq {
    struct ibv_cq cq;
    struct cqe *entries;
    unsigned head, tail;
};

struct qp {
    struct ibv_qp qp;
    enum ibv_qp_state state;
    struct ibv_qp_cap cap;
    struct ibv_ah_attr path;
    union ibv_gid source; /* at the path's index, when the path was set */
    uint32_t peer, send_psn, recv_psn;
    uint32_t ece, next_ece;
    unsigned sends, unsignaled; /* in the send queue, and of those the ones since a completion */
    double mark;                /* of the last that it sent */
    uint64_t *receives;
    unsigned head, tail;
};

static void *qps[DOUBLE_OBJECTS];

VERB(ibv_create_cq, struct ibv_cq *, (struct ibv_context * context, int entries, void *owner))
{
    struct cq *cq =
        double_fails("create_cq") ? NULL : calloc(1, sizeof(*cq) + entries * sizeof(struct cqe));

    if (!cq)
        return NULL;
    cq->cq = (struct ibv_cq){ .context = context, .cq_context = owner, .cqe = entries };
    cq->entries = (struct cqe *)(cq + 1);
    pthread_mutex_lock(&double_lock);
    verbs_double.cqs++;
    pthread_mutex_unlock(&double_lock);
    return &cq->cq;
}

VERB(ibv_destroy_cq, int, (struct ibv_cq * cq))
{
    return double_leave(NULL, 0, cq, &verbs_double.cqs);
}

VERB(ibv_create_qp, struct ibv_qp *, (struct ibv_pd * pd, struct ibv_qp_init_attr *attr))
{
    errno = EINVAL;
    if (attr->cap.max_inline_data > 200 || double_fails("create_qp"))
        return NULL;
    struct qp *qp = calloc(1, sizeof(*qp) + attr->cap.max_recv_wr * sizeof(uint64_t));
    if (!qp)
        return NULL;
    qp->qp = (struct ibv_qp){ .context = pd->context,
                              .qp_context = attr->qp_context,
                              .pd = pd,
                              .send_cq = attr->send_cq,
                              .recv_cq = attr->recv_cq };
    qp->cap = attr->cap;
    qp->ece = verbs_double.devices[double_device_of(pd->context)].ece_options;
    qp->receives = (uint64_t *)(qp + 1);
    qp->qp.qp_num = double_enter(qps, qp, &verbs_double.qps);
    return &qp->qp;
}

VERB(ibv_destroy_qp, int, (struct ibv_qp * qp))
{
    struct double_device *device = &verbs_double.devices[double_device_of(qp->context)];

    pthread_mutex_lock(&double_lock);
    if (device->event_qp == qp) {
        device->has_event = false;
        device->event_qp = NULL;
    }
    pthread_mutex_unlock(&double_lock);
    return double_leave(qps, qp->qp_num, qp, &verbs_double.qps);
}

static void complete(struct ibv_cq *queue, struct ibv_wc completion, unsigned sends,
                     const struct qp *sender)
{
    struct cq *cq = (struct cq *)queue;

    if (cq->tail - cq->head == (unsigned)queue->cqe)
        abort(); /* an overrun, which a real device reports as a fatal event */
    cq->entries[cq->tail++ % queue->cqe] =
        (struct cqe){ completion, sends, sender ? double_device_of(sender->qp.context) : 0,
                      sender ? sender->mark : 0 };
}

static void stop(struct qp *qp)
{
    qp->state = IBV_QPS_ERR;
    while (qp->head != qp->tail)
        complete(qp->qp.recv_cq,
                 (struct ibv_wc){ .wr_id = qp->receives[qp->head++ % qp->cap.max_recv_wr],
                                  .status = IBV_WC_WR_FLUSH_ERR },
                 0, NULL);
}

/* The steps of a reliable connection, and what each needs, from ibv_modify_qp(3). */
static bool is_allowed(enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
    static const int needs[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
                        IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
    };

    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
        return mask == IBV_QP_STATE;
    return to <= IBV_QPS_RTS && (mask & needs[to]) == needs[to] &&
           (to == from + 1 || (to == IBV_QPS_INIT && from == to));
}

static int modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct double_device *device = &verbs_double.devices[double_device_of(qp->qp.context)];

    if (!is_allowed(qp->state, attr->qp_state, mask))
        return EINVAL;
    if (attr->qp_state == IBV_QPS_RTR) {
        /* iWARP connects only through the connection manager. */
        if (device->is_iwarp || attr->path_mtu > device->port.active_mtu)
            return EINVAL;
        if (device->neighbour_timeouts > 0) {
            device->neighbour_timeouts--;
            return ETIMEDOUT;
        }
        verbs_double.last_path = qp->path = attr->ah_attr;
        qp->source = device->gids[qp->path.grh.sgid_index % DOUBLE_GIDS].gid;
        qp->peer = attr->dest_qp_num;
        qp->recv_psn = attr->rq_psn;
        verbs_double.last_ece_options = qp->ece = qp->next_ece & device->ece_options;
    }
    qp->next_ece = 0; /* as in mlx5, what was set holds for one move */
    qp->qp.state = qp->state = attr->qp_state;
    qp->send_psn = mask & IBV_QP_SQ_PSN ? attr->sq_psn : qp->send_psn;
    if (qp->state == IBV_QPS_ERR || (qp->state == IBV_QPS_RESET && verbs_double.like_irdma))
        stop(qp);
    if (qp->state == IBV_QPS_RESET)
        qp->head = qp->tail = qp->sends = qp->unsignaled = 0;
    return 0;
}

VERB(ibv_modify_qp, int, (struct ibv_qp * qp, struct ibv_qp_attr *attr, int mask))
{
    if (attr->qp_state == IBV_QPS_RTR && double_fails("modify_qp"))
        return errno;
    pthread_mutex_lock(&double_lock);
    int error = modify((struct qp *)qp, attr, mask);
    pthread_mutex_unlock(&double_lock);
    return error;
}

VERB(ibv_query_ece, int, (struct ibv_qp * qp, struct ibv_ece *ece))
{
    *ece = (struct ibv_ece){ .vendor_id = 1, .options = ((struct qp *)qp)->ece };
    return verbs_double.devices[double_device_of(qp->context)].ece_options ? 0 : EOPNOTSUPP;
}

VERB(ibv_set_ece, int, (struct ibv_qp * qp, struct ibv_ece *ece))
{
    ((struct qp *)qp)->next_ece = ece->options;
    return 0;
}

/* The kernel clears a deleted GID's entry in the device, also while a queue pair refers to it. */
static bool has_its_gid(const struct qp *qp)
{
    const struct double_device *device = &verbs_double.devices[double_device_of(qp->qp.context)];

    return !qp->path.is_global ||
           memcmp(&device->gids[qp->path.grh.sgid_index % DOUBLE_GIDS].gid, &qp->source, 16) == 0;
}

static bool reaches(const struct qp *qp, const struct qp *peer)
{
    const struct double_device *here = &verbs_double.devices[double_device_of(qp->qp.context)];
    const struct double_device *there = &verbs_double.devices[double_device_of(peer->qp.context)];
    bool addressed = !qp->path.is_global && qp->path.dlid == there->port.lid &&
                     there->port.link_layer == IBV_LINK_LAYER_INFINIBAND;

    for (int i = 0; qp->path.is_global && i < DOUBLE_GIDS; i++)
        addressed |= memcmp(&there->gids[i].gid, &qp->path.grh.dgid, 16) == 0;
    return addressed && has_its_gid(qp) && has_its_gid(peer) &&
           here->port.state == IBV_PORT_ACTIVE && there->port.state == IBV_PORT_ACTIVE &&
           (peer->state == IBV_QPS_RTR || peer->state == IBV_QPS_RTS) &&
           peer->recv_psn == qp->send_psn;
}

static enum ibv_wc_status execute(struct qp *qp, const struct ibv_send_wr *wr)
{
    struct qp *peer = qps[qp->peer % DOUBLE_OBJECTS];
    bool reads = wr->opcode == IBV_WR_RDMA_READ;
    struct ibv_sge sge = wr->num_sge ? *wr->sg_list : (struct ibv_sge){ 0 };
    uint64_t ends[2] = { sge.addr, wr->wr.rdma.remote_addr };

    if (qp->state != IBV_QPS_RTS)
        return IBV_WC_WR_FLUSH_ERR;
    if (!peer || !reaches(qp, peer))
        return IBV_WC_RETRY_EXC_ERR;
    if (verbs_double.has_separate_rails &&
        double_device_of(qp->qp.context) != double_device_of(peer->qp.context))
        return IBV_WC_RETRY_EXC_ERR;
    if (sge.length > (wr->send_flags & IBV_SEND_INLINE ? qp->cap.max_inline_data : 1 << 22))
        return IBV_WC_LOC_LEN_ERR;
    if (!double_may_access(qp->qp.pd, sge.lkey, sge.addr, sge.length,
                           reads ? IBV_ACCESS_LOCAL_WRITE : 0))
        return IBV_WC_LOC_PROT_ERR;
    if (!double_may_access(peer->qp.pd, wr->wr.rdma.rkey, ends[1], sge.length,
                           reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
        return IBV_WC_REM_ACCESS_ERR;
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && verbs_double.next_completion)
        return __atomic_exchange_n(&verbs_double.next_completion, IBV_WC_SUCCESS, __ATOMIC_RELAXED);
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && peer->head == peer->tail)
        return IBV_WC_RNR_RETRY_EXC_ERR;

    char *to = (char *)ends[!reads];  /* NOLINT(performance-no-int-to-ptr) */
    char *from = (char *)ends[reads]; /* NOLINT(performance-no-int-to-ptr) */
    if (sge.length && reads)
        double_dma_read(wr->wr.rdma.rkey);
    if (sge.length)
        double_dma_write(reads ? sge.lkey : wr->wr.rdma.rkey, to, from, sge.length);
    qp->mark = double_wire_send(double_device_of(qp->qp.context), qp->qp.qp_num, sge.length);
    verbs_double.reads += reads;
    verbs_double.inline_writes += !!(wr->send_flags & IBV_SEND_INLINE);
    verbs_double.bytes_written[double_device_of(qp->qp.context)] += reads ? 0 : sge.length;
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        complete(peer->qp.recv_cq,
                 (struct ibv_wc){ .wr_id = peer->receives[peer->head++ % peer->cap.max_recv_wr],
                                  .byte_len = sge.length,
                                  .imm_data = wr->imm_data },
                 0, qp);
    return IBV_WC_SUCCESS;
}

static int post_one(struct qp *qp, const struct ibv_send_wr *wr)
{
    struct double_device *device = &verbs_double.devices[double_device_of(qp->qp.context)];

    if (qp->state < IBV_QPS_RTS)
        return EINVAL;
    if (qp->sends == qp->cap.max_send_wr)
        return ENOMEM;
    qp->sends++;
    qp->unsignaled++;
    enum ibv_wc_status status = execute(qp, wr);
    if (status != IBV_WC_SUCCESS || wr->send_flags & IBV_SEND_SIGNALED) {
        complete(qp->qp.send_cq,
                 (struct ibv_wc){ .wr_id = wr->wr_id, .status = status, .qp_num = qp->qp.qp_num },
                 qp->unsignaled, qp);
        qp->unsignaled = 0;
    }
    if (status != IBV_WC_SUCCESS)
        stop(qp);
    if (status == IBV_WC_RETRY_EXC_ERR && verbs_double.like_irdma) {
        device->has_event = true;
        device->event = IBV_EVENT_QP_FATAL;
        device->event_qp = &qp->qp;
    }
    return 0;
}

int double_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    int error = 0;

    *bad_wr = wr;
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && double_fails("post_send"))
        return errno;
    pthread_mutex_lock(&double_lock);
    for (; wr && !error; wr = wr->next) {
        *bad_wr = wr;
        error = post_one((struct qp *)qp, wr);
    }
    pthread_mutex_unlock(&double_lock);
    return error;
}

int double_post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct qp *qp = (struct qp *)public;

    pthread_mutex_lock(&double_lock);
    for (; wr && qp->tail - qp->head < qp->cap.max_recv_wr; wr = wr->next)
        qp->receives[qp->tail++ % qp->cap.max_recv_wr] = wr->wr_id;
    if (qp->state == IBV_QPS_ERR)
        stop(qp);
    pthread_mutex_unlock(&double_lock);
    *bad_wr = wr;
    return wr ? ENOMEM : 0;
}

int double_poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *completions)
{
    struct cq *cq = (struct cq *)queue;
    int count = 0;

    pthread_mutex_lock(&double_lock);
    while (count < most && cq->head != cq->tail) {
        const struct cqe *entry = &cq->entries[cq->head % queue->cqe];
        if (!double_wire_has_passed(entry->device, entry->mark))
            break;
        cq->head++;
        struct qp *qp = qps[entry->wc.qp_num];
        if (qp && qp->sends >= entry->sends)
            qp->sends -= entry->sends;
        completions[count++] = entry->wc;
    }
    pthread_mutex_unlock(&double_lock);
    return count;
}
