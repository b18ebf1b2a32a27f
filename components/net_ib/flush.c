/*
 * A completion does not mean that a GPU sees the data. A read cannot pass earlier writes on the
 * bus, so each port reads a byte back, over a queue pair that is connected to itself.
 */
#include "net_ib/flush.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "net_ib/error.h"
#include "net_ib/qp.h"
#include "net_ib/rail.h"
#include "net_ib/request.h"
#include "net_ib/standby.h"

static int connect_to_self(struct verbs_link *link, int index)
{
    struct verbs_member *member = &link->members[index];
    struct ibv_qp_cap cap = { .max_send_wr = WEFT_NET_MAX_REQUESTS, .max_recv_wr = 1 };
    struct verbs_endpoint self;

    member->flush_qp = verbs_rc_create(link, index, &cap);
    if (!member->flush_qp)
        return errno;
    verbs_endpoint_of(link, index, &self);
    return verbs_rc_connect(link, index, member->flush_qp, &self, member->flush_qp->qp_num, 0,
                            NULL);
}

static bool is_in_use(const struct verbs_link *link, int member)
{
    if (member == link->own_member_count && !link->wants_standby_keys)
        return false;
    for (int i = 0; i < link->qp_count; i++)
        if (link->usable[i] && link->qps[i].member == member)
            return true;
    return false;
}

static int read_back(struct verbs_link *link, int member, const struct verbs_request *request)
{
    union verbs_wr_id id = { .kind = VERBS_WR_FLUSH,
                             .qp = (uint16_t)member,
                             .value = (uint16_t)(request - link->requests) };
    struct ibv_sge sink = { (uintptr_t)&link->control->flushed, 1,
                            link->control_region.members[member]->mr->lkey };
    struct ibv_send_wr wr = {
        .wr_id = id.id,
        .sg_list = &sink,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = { (uintptr_t)request->parts[0].data,
                     request->parts[0].region->members[member]->mr->rkey },
    };
    struct ibv_send_wr *bad_wr;

    int error = link->members[member].flush_qp ? 0 : connect_to_self(link, member);
    return error ? error : ibv_post_send(link->members[member].flush_qp, &wr, &bad_wr);
}

/* The next flush through the member makes a new one. */
static void drop_failed_qp(struct verbs_link *link, struct verbs_member *member)
{
    if (!member->flush_failed || member->flush_reads)
        return;
    verbs_rc_destroy(link, &member->flush_qp);
    member->flush_failed = false;
}

void verbs_flush_start_over(struct verbs_link *link, int member)
{
    struct verbs_member *self = &link->members[member];

    if (!self->flush_qp)
        return;
    self->nic->verbs.modify_qp(self->flush_qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
                               IBV_QP_STATE);
    self->flush_failed = true;
    drop_failed_qp(link, self);
}

/* Any member in use may have written the data. */
static void read_through_each(struct verbs_link *link, struct verbs_request *request)
{
    char cause[128];

    for (int i = 0; i < link->member_count && link->failure == WEFT_OK; i++) {
        if (request->flushing >> i & 1 || !is_in_use(link, i) ||
            !verbs_standby_register(link, i, request->parts))
            continue;
        int error = read_back(link, i, request);
        if (!error) {
            request->flushing |= 1U << i;
            link->members[i].flush_reads++;
            continue;
        }
        snprintf(cause, sizeof(cause), "cannot flush (%s); see the kernel's log", strerror(error));
        verbs_member_failed(link, i, cause);
        link->members[i].flush_failed = true;
        drop_failed_qp(link, &link->members[i]);
    }
    request->awaits_rail = !request->flushing;
    link->has_waiting_flush |= request->awaits_rail;
    link->has_backlog |= request->awaits_rail;
}

void verbs_flush_backlog(struct verbs_link *link)
{
    if (!link->has_waiting_flush)
        return;
    link->has_waiting_flush = false;
    for (size_t i = 0; i < link->requests_used; i++)
        if (link->requests[i].awaits_rail)
            read_through_each(link, &link->requests[i]);
}

void verbs_flush_completed(struct verbs_link *link, int member, struct verbs_request *request,
                           bool failed)
{
    request->flushing &= ~(1U << member);
    link->members[member].flush_reads--;
    link->members[member].flush_failed |= failed;
    drop_failed_qp(link, &link->members[member]);
    if (failed)
        read_through_each(link, request);
    request->done = !request->flushing && !request->awaits_rail && link->failure == WEFT_OK;
}

weft_status verbs_flush(void *link, int count, void *const data[], const size_t bytes[],
                        void *const regions[], void **request)
{
    struct verbs_link *self = link;
    struct verbs_request *made;
    int last = count - 1;

    *request = NULL;
    while (last >= 0 && !bytes[last])
        last--;
    if (last < 0 || self->config->flush_disable || !regions || !regions[last])
        return WEFT_OK;
    weft_status status = verbs_request_take(self, &made);
    if (!made)
        return status;
    status = verbs_request_add(made, data[last], 1, 0, regions[last]);
    made->count = 0;
    made->flushing = 0;
    if (status == WEFT_OK) {
        read_through_each(self, made);
        status = verbs_link_status(self);
    }
    if (status == WEFT_OK)
        *request = made;
    else
        verbs_request_release(made);
    return status;
}
