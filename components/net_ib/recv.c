#include "net_ib/recv.h"

#include "net_ib/error.h"
#include "net_ib/qp.h"
#include "net_ib/rail.h"
#include "net_ib/request.h"
#include "net_ib/standby.h"

static uint32_t key_of(const struct verbs_part *part, int member)
{
    return part->region ? part->region->members[member]->mr->rkey : 0;
}

static bool lacks_standby_key(const struct verbs_link *link, int index)
{
    const struct verbs_slot *slot = &link->slots[index];

    return link->wants_standby_keys && slot->requests[0] &&
           !link->control->cts_fifo[index][slot->count - 1].has_standby_key;
}

static void add_standby_key(struct verbs_link *link, int index)
{
    const struct verbs_request *request = link->slots[index].requests[0];
    struct verbs_cts *entries = link->control->cts_fifo[index];
    int standby = link->own_member_count;

    for (int i = 0; i < request->count && verbs_standby_register(link, standby, &request->parts[i]);
         i++) {
        entries[i].keys[standby] = key_of(&request->parts[i], standby);
        entries[i].has_standby_key = true;
    }
}

static void post_cts(struct verbs_link *link, int index)
{
    struct verbs_slot *slot = &link->slots[index];
    const struct verbs_cts *entries = link->control->cts_fifo[index];
    size_t bytes = (size_t)slot->count * sizeof(*entries);
    struct ibv_sge sge;

    if (lacks_standby_key(link, index))
        add_standby_key(link, index);
    int qp = link->failure == WEFT_OK ? verbs_link_next_qp(link) : -1;
    slot->cts_due = qp < 0 || link->qps[qp].room == 0;
    link->has_backlog |= slot->cts_due;
    if (slot->cts_due)
        return;
    struct ibv_send_wr wr = {
        .wr_id = verbs_make_wr_id(link, VERBS_WR_CTS, qp, index),
        .sg_list = &sge,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = bytes <= link->qps[qp].max_inline ? IBV_SEND_INLINE : 0,
    };
    verbs_qp_address_control(link, qp, entries, entries, bytes, &wr);
    slot->cts_qp = qp;
    link->qps[qp].room--;
    verbs_rail_post(link, qp, &wr, 1);
}

/* A slot waits for its last CTS too, which could otherwise overtake and undo the next. */
static void post_waiting(struct verbs_link *link)
{
    while (link->first_waiting && link->failure == WEFT_OK) {
        struct verbs_request *request = link->first_waiting;
        int index = (int)(link->sequence % VERBS_SLOTS);
        struct verbs_slot *slot = &link->slots[index];

        if (slot->requests[0] || slot->cts_qp >= 0) {
            link->has_backlog = true;
            return;
        }
        link->first_waiting = request->next;
        link->sequence++;
        slot->requests[0] = request;
        slot->count = request->count;
        slot->arrived = 0;
        for (int i = 0; i < request->count; i++) {
            struct verbs_cts *entry = &link->control->cts_fifo[index][i];
            entry->address = (uintptr_t)request->parts[i].data;
            entry->bytes = request->parts[i].bytes;
            for (int member = 0; member < link->own_member_count; member++)
                entry->keys[member] = key_of(&request->parts[i], member);
            entry->tag = request->parts[i].tag;
            entry->count = (uint16_t)request->count;
            atomic_store_explicit(&entry->has_standby_key, false, memory_order_relaxed);
            atomic_store_explicit(&entry->sequence, link->sequence, memory_order_relaxed);
        }
        post_cts(link, index);
    }
}

void verbs_recv_backlog(struct verbs_link *link)
{
    for (uint64_t age = 0; age < VERBS_SLOTS && link->failure == WEFT_OK; age++) {
        int index = (int)((link->sequence + age) % VERBS_SLOTS);
        bool is_incomplete = lacks_standby_key(link, index);
        if (is_incomplete && link->slots[index].cts_qp >= 0)
            link->has_backlog = true;
        else if (is_incomplete || link->slots[index].cts_due)
            post_cts(link, index);
    }
    post_waiting(link);
}

weft_status verbs_try_recv(struct verbs_link *link, int count, void *const data[],
                           const size_t bytes[], const int tags[], void *const regions[],
                           void **request)
{
    struct verbs_request *made;

    weft_status status = verbs_request_take(link, &made);
    if (!made)
        return status;
    for (int i = 0; i < count && status == WEFT_OK; i++)
        status = verbs_request_add(made, data[i], bytes[i], tags[i], regions ? regions[i] : NULL);
    if (status != WEFT_OK) {
        verbs_request_release(made);
        return status;
    }
    *(link->first_waiting ? &link->last_waiting->next : &link->first_waiting) = made;
    *request = link->last_waiting = made;
    post_waiting(link);
    return WEFT_OK;
}

static bool take_sizes(const struct verbs_link *link, int index, struct verbs_request *request)
{
    const struct verbs_slot *slot = &link->slots[index];
    bool written = slot->immediate & VERBS_SIZES_WRITTEN;

    for (int i = 0; i < request->count; i++) {
        size_t bytes = written ? link->control->sizes[index][i] : slot->arrived;
        if (bytes > request->parts[i].bytes)
            return false;
        request->parts[i].bytes = bytes;
    }
    return written || request->count == 1;
}

void verbs_recv_arrived(struct verbs_link *link, uint32_t immediate, size_t bytes)
{
    int index = (int)(immediate >> VERBS_SLOT_SHIFT);
    struct verbs_slot *slot = &link->slots[index];
    struct verbs_request *request = slot->requests[0];

    if (!slot->chunks_left) {
        slot->immediate = immediate;
        slot->chunks_left = (int)(immediate >> VERBS_CHUNKS_SHIFT & UINT8_MAX);
    }
    slot->arrived += bytes;
    if (!request || !slot->chunks_left || immediate != slot->immediate ||
        (--slot->chunks_left == 0 && !take_sizes(link, index, request))) {
        verbs_link_fail(link, WEFT_REMOTE_ERROR, "%s sent a message that fits no open receive",
                        link->peer.host);
    } else if (!slot->chunks_left) {
        slot->requests[0] = NULL;
        slot->cts_due = false;
        verbs_request_finish(request);
    }
}

void verbs_recv_reroute(struct verbs_link *link, int qp)
{
    for (struct verbs_slot *slot = link->slots; slot < link->slots + VERBS_SLOTS; slot++) {
        if (slot->cts_qp != qp)
            continue;
        slot->cts_qp = -1;
        slot->cts_due = slot->requests[0] != NULL;
        link->has_backlog = true;
    }
}
