/* Connections whose work is done as it is posted, with every key, range and path checked. */
#include "doubles/verbs/internal.h"

#define MAX_OBJECTS 65536

struct cq {
    struct ibv_cq cq;
    struct ibv_wc *entries;
    unsigned head, tail;
};

struct mr {
    struct ibv_mr mr;
    unsigned access;
};

struct qp {
    struct ibv_qp qp;
    enum ibv_qp_state state;
    struct ibv_qp_cap cap;
    struct ibv_ah_attr path;
    uint32_t peer, send_psn, recv_psn;
    uint64_t *receives;
    unsigned head, tail;
};

/* Numbers are not reused soon, so that a stale one is caught. */
static void *objects[2][MAX_OBJECTS];
#define MRS objects[0]
#define QPS objects[1]

static uint32_t enter(void **table, void *object, int *count)
{
    static uint32_t next;

    pthread_mutex_lock(&double_lock);
    while (!(next = (next + 1) % MAX_OBJECTS) || table[next])
        continue;
    uint32_t number = next;
    table[number] = object;
    ++*count;
    pthread_mutex_unlock(&double_lock);
    return number;
}

static int leave(void **table, uint32_t number, void *object, int *count)
{
    pthread_mutex_lock(&double_lock);
    if (table)
        table[number] = NULL;
    --*count;
    pthread_mutex_unlock(&double_lock);
    free(object);
    return 0;
}

VERB(ibv_alloc_pd, struct ibv_pd *, (struct ibv_context * context))
{
    struct ibv_pd *pd = double_fails("alloc_pd") ? NULL : calloc(1, sizeof(*pd));

    if (pd) {
        pd->context = context;
        pd->handle = enter(MRS, pd, &verbs_double.pds);
        MRS[pd->handle] = NULL;
    }
    return pd;
}

VERB(ibv_dealloc_pd, int, (struct ibv_pd * pd))
{
    return leave(NULL, 0, pd, &verbs_double.pds);
}

VERB(ibv_reg_mr_iova2, struct ibv_mr *,
     (struct ibv_pd * pd, void *address, size_t bytes, uint64_t iova, unsigned access))
{
    bool too_large = verbs_double.max_mr_bytes && bytes > verbs_double.max_mr_bytes;

    errno = ENOMEM;
    struct mr *mr = too_large || iova != (uintptr_t)address || double_fails("reg_mr")
                        ? NULL
                        : malloc(sizeof(*mr));
    if (!mr)
        return NULL;
    *mr = (struct mr){ { pd->context, pd, address, bytes, 0, 0, 0 }, access };
    mr->mr.lkey = mr->mr.rkey = enter(MRS, mr, &verbs_double.mrs);
    __atomic_add_fetch(&verbs_double.registrations, 1, __ATOMIC_RELAXED);
    return &mr->mr;
}

VERB(ibv_reg_dmabuf_mr, struct ibv_mr *,
     (struct ibv_pd * pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access))
{
    errno = fd < 0 ? EBADF : EINVAL;
    if (fd < 0 || offset % 4096 || iova % 4096)
        return NULL;
    __atomic_add_fetch(&verbs_double.dmabuf_registrations, 1, __ATOMIC_RELAXED);
    return double_ibv_reg_mr_iova2(pd, (void *)iova, bytes, iova, (unsigned)access); /* NOLINT */
}

VERB(ibv_dereg_mr, int, (struct ibv_mr * mr))
{
    return leave(MRS, mr->lkey, mr, &verbs_double.mrs);
}

VERB(ibv_create_cq, struct ibv_cq *, (struct ibv_context * context, int entries, void *owner))
{
    struct cq *cq =
        double_fails("create_cq") ? NULL : calloc(1, sizeof(*cq) + entries * sizeof(struct ibv_wc));

    if (!cq)
        return NULL;
    cq->cq = (struct ibv_cq){ .context = context, .cq_context = owner, .cqe = entries };
    cq->entries = (struct ibv_wc *)(cq + 1);
    pthread_mutex_lock(&double_lock);
    verbs_double.cqs++;
    pthread_mutex_unlock(&double_lock);
    return &cq->cq;
}

VERB(ibv_destroy_cq, int, (struct ibv_cq * cq))
{
    return leave(NULL, 0, cq, &verbs_double.cqs);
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
    qp->receives = (uint64_t *)(qp + 1);
    qp->qp.qp_num = enter(QPS, qp, &verbs_double.qps);
    return &qp->qp;
}

VERB(ibv_destroy_qp, int, (struct ibv_qp * qp))
{
    return leave(QPS, qp->qp_num, qp, &verbs_double.qps);
}

static void complete(struct ibv_cq *queue, struct ibv_wc completion)
{
    struct cq *cq = (struct cq *)queue;

    if (cq->tail - cq->head == (unsigned)queue->cqe)
        abort(); /* an overrun, which a real device reports as a fatal event */
    cq->entries[cq->tail++ % queue->cqe] = completion;
}

static void stop(struct qp *qp)
{
    qp->state = IBV_QPS_ERR;
    while (qp->head != qp->tail)
        complete(qp->qp.recv_cq,
                 (struct ibv_wc){ .wr_id = qp->receives[qp->head++ % qp->cap.max_recv_wr],
                                  .status = IBV_WC_WR_FLUSH_ERR });
}

VERB(ibv_modify_qp, int, (struct ibv_qp * public, struct ibv_qp_attr *attr, int mask))
{
    struct qp *qp = (struct qp *)public;

    if (attr->qp_state == IBV_QPS_RTR && double_fails("modify_qp"))
        return errno;
    pthread_mutex_lock(&double_lock);
    public->state = qp->state = attr->qp_state;
    if (mask & IBV_QP_AV) {
        verbs_double.last_path = qp->path = attr->ah_attr;
        qp->peer = attr->dest_qp_num;
        qp->recv_psn = attr->rq_psn;
    }
    qp->send_psn = mask & IBV_QP_SQ_PSN ? attr->sq_psn : qp->send_psn;
    if (qp->state == IBV_QPS_ERR)
        stop(qp);
    pthread_mutex_unlock(&double_lock);
    return 0;
}

static bool may_access(const struct qp *qp, uint32_t key, uint64_t address, size_t bytes,
                       unsigned access)
{
    const struct mr *mr = MRS[key % MAX_OBJECTS];

    return !bytes || (mr && mr->mr.pd == qp->qp.pd && (mr->access & access) == access &&
                      address >= (uintptr_t)mr->mr.addr &&
                      address + bytes <= (uintptr_t)mr->mr.addr + mr->mr.length);
}

static bool reaches(const struct qp *qp, const struct qp *peer)
{
    const struct double_device *here = &verbs_double.devices[double_device_of(qp->qp.context)];
    const struct double_device *there = &verbs_double.devices[double_device_of(peer->qp.context)];
    bool addressed = !qp->path.is_global && qp->path.dlid == there->port.lid &&
                     there->port.link_layer == IBV_LINK_LAYER_INFINIBAND;

    for (int i = 0; qp->path.is_global && i < DOUBLE_GIDS; i++)
        addressed |= memcmp(&there->gids[i].gid, &qp->path.grh.dgid, 16) == 0;
    return addressed && here->port.state == IBV_PORT_ACTIVE &&
           there->port.state == IBV_PORT_ACTIVE &&
           (peer->state == IBV_QPS_RTR || peer->state == IBV_QPS_RTS) &&
           peer->recv_psn == qp->send_psn;
}

static enum ibv_wc_status execute(struct qp *qp, const struct ibv_send_wr *wr)
{
    struct qp *peer = QPS[qp->peer % MAX_OBJECTS];
    bool reads = wr->opcode == IBV_WR_RDMA_READ;
    struct ibv_sge sge = wr->num_sge ? *wr->sg_list : (struct ibv_sge){ 0 };
    uint64_t ends[2] = { sge.addr, wr->wr.rdma.remote_addr };

    if (qp->state != IBV_QPS_RTS)
        return IBV_WC_WR_FLUSH_ERR;
    if (!peer || !reaches(qp, peer))
        return IBV_WC_RETRY_EXC_ERR;
    if (sge.length > (wr->send_flags & IBV_SEND_INLINE ? qp->cap.max_inline_data : 1 << 22))
        return IBV_WC_LOC_LEN_ERR;
    if (!may_access(qp, sge.lkey, sge.addr, sge.length, reads ? IBV_ACCESS_LOCAL_WRITE : 0))
        return IBV_WC_LOC_PROT_ERR;
    if (!may_access(peer, wr->wr.rdma.rkey, ends[1], sge.length,
                    reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
        return IBV_WC_REM_ACCESS_ERR;
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && verbs_double.next_completion)
        return __atomic_exchange_n(&verbs_double.next_completion, IBV_WC_SUCCESS, __ATOMIC_RELAXED);
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && peer->head == peer->tail)
        return IBV_WC_RNR_RETRY_EXC_ERR;

    /* In order of address, as devices write: the last word of a message says that all is there. */
    char *to = (char *)ends[!reads];  /* NOLINT(performance-no-int-to-ptr) */
    char *from = (char *)ends[reads]; /* NOLINT(performance-no-int-to-ptr) */
    for (size_t at = 0; at < sge.length; at += sge.length <= 512 ? 8 : sge.length) {
        memcpy(to + at, from + at, sge.length <= 512 && sge.length - at > 8 ? 8 : sge.length - at);
        __atomic_thread_fence(__ATOMIC_RELEASE);
    }
    verbs_double.reads += reads;
    verbs_double.inline_writes += !!(wr->send_flags & IBV_SEND_INLINE);
    verbs_double.bytes_written[double_device_of(qp->qp.context)] += reads ? 0 : sge.length;
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        complete(peer->qp.recv_cq,
                 (struct ibv_wc){ .wr_id = peer->receives[peer->head++ % peer->cap.max_recv_wr],
                                  .byte_len = sge.length,
                                  .imm_data = wr->imm_data });
    return IBV_WC_SUCCESS;
}

int double_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    *bad_wr = wr;
    if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && double_fails("post_send"))
        return errno;
    pthread_mutex_lock(&double_lock);
    for (; wr; wr = wr->next) {
        enum ibv_wc_status status = execute((struct qp *)qp, wr);
        if (status != IBV_WC_SUCCESS || wr->send_flags & IBV_SEND_SIGNALED)
            complete(qp->send_cq, (struct ibv_wc){ .wr_id = wr->wr_id, .status = status });
        if (status != IBV_WC_SUCCESS)
            stop((struct qp *)qp);
    }
    pthread_mutex_unlock(&double_lock);
    return 0;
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
    while (count < most && cq->head != cq->tail)
        completions[count++] = cq->entries[cq->head++ % queue->cqe];
    pthread_mutex_unlock(&double_lock);
    return count;
}
