/* Clears receives to send, and counts their chunks in. */
#include <string.h>

#include "net_ib/link.h"

static void clear_to_send(struct verbs_link *link, int index)
{
    struct verbs_slot *slot = &link->slots[index];
    const struct verbs_clearance *entries = link->window->ring[index];
    size_t bytes = (size_t)slot->count * sizeof(*entries);
    int lane = verbs_link_next_lane(link);
    struct ibv_sge piece;

    slot->must_clear = link->lanes[lane].room == 0;
    link->has_backlog |= slot->must_clear;
    if (slot->must_clear)
        return;
    struct ibv_send_wr work = {
        .wr_id = verbs_work_id(link, VERBS_WORK_CLEARANCE, lane, index),
        .sg_list = &piece,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = bytes <= link->lanes[lane].max_inline ? IBV_SEND_INLINE : 0,
    };
    verbs_lane_address_window(link, lane, entries, entries, bytes, &work);
    slot->clearing_lane = lane;
    link->lanes[lane].room--;
    verbs_lane_post(link, lane, &work, 1);
}

/* A slot waits for its last clearance too, which could otherwise overtake and undo the next. */
static void clear_waiting(struct verbs_link *link)
{
    while (link->first_waiting && link->failure == WEFT_OK) {
        struct verbs_request *request = link->first_waiting;
        int index = (int)(link->sequence % VERBS_SLOTS);
        struct verbs_slot *slot = &link->slots[index];

        if (slot->requests[0] || slot->clearing_lane >= 0) {
            link->has_backlog = true;
            return;
        }
        link->first_waiting = request->next;
        link->sequence++;
        slot->requests[0] = request;
        slot->count = request->count;
        slot->arrived = 0;
        for (int i = 0; i < request->count; i++) {
            struct verbs_clearance *entry = &link->window->ring[index][i];
            entry->address = (uintptr_t)request->parts[i].data;
            entry->bytes = request->parts[i].bytes;
            memcpy(entry->keys, request->parts[i].keys, sizeof(entry->keys));
            entry->tag = request->parts[i].tag;
            entry->count = (uint32_t)request->count;
            atomic_store_explicit(&entry->sequence, link->sequence, memory_order_relaxed);
        }
        clear_to_send(link, index);
    }
}

void verbs_recv_backlog(struct verbs_link *link)
{
    for (uint64_t age = 0; age < VERBS_SLOTS && link->failure == WEFT_OK; age++) {
        int index = (int)((link->sequence + age) % VERBS_SLOTS);
        if (link->slots[index].must_clear)
            clear_to_send(link, index);
    }
    clear_waiting(link);
}

weft_status verbs_recv(void *link, int count, void *const data[], const size_t bytes[],
                       const int tags[], void *const regions[], void **request)
{
    struct verbs_link *self = link;
    struct verbs_request *made = NULL;

    *request = NULL;
    if (count < 1 || count > WEFT_NET_MAX_RECVS)
        return self->services->fail(WEFT_INTERNAL_ERROR, 0,
                                    "a receive has 1 to %d buffers, and this one %d",
                                    WEFT_NET_MAX_RECVS, count);
    weft_status status = verbs_link_status(self);
    if (status == WEFT_OK)
        status = verbs_request_take(self, &made);
    if (!made)
        return status;
    for (int i = 0; i < count && status == WEFT_OK; i++)
        status = verbs_request_add(made, data[i], bytes[i], tags[i], regions ? regions[i] : NULL);
    if (status != WEFT_OK) {
        verbs_request_release(made);
        if (status != WEFT_IN_PROGRESS)
            return status;
        verbs_progress(self);
        return verbs_link_status(self);
    }
    *(self->first_waiting ? &self->last_waiting->next : &self->first_waiting) = made;
    *request = self->last_waiting = made;
    clear_waiting(self);
    return verbs_link_status(self);
}

static bool take_sizes(const struct verbs_link *link, int index, struct verbs_request *request)
{
    const struct verbs_slot *slot = &link->slots[index];
    bool written = slot->immediate & VERBS_SIZES_WRITTEN;

    for (int i = 0; i < request->count; i++) {
        size_t bytes = written ? link->window->sizes[index][i] : slot->arrived;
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
        slot->must_clear = false;
        verbs_request_finish(request);
    }
}

void verbs_recv_elsewhere(struct verbs_link *link, int lane)
{
    for (struct verbs_slot *slot = link->slots; slot < link->slots + VERBS_SLOTS; slot++) {
        if (slot->clearing_lane != lane)
            continue;
        slot->clearing_lane = -1;
        slot->must_clear = slot->requests[0] != NULL;
        link->has_backlog = true;
    }
}
