#include "net_ib/send.h"

#include <arpa/inet.h>
#include <sys/param.h>

#include "net_ib/error.h"
#include "net_ib/qp.h"
#include "net_ib/rail.h"
#include "net_ib/request.h"
#include "net_ib/standby.h"

#define WRS_PER_POST 16

static void address_part(const struct verbs_qp *qp, const struct verbs_part *part, uint64_t address,
                         const uint32_t keys[], size_t offset, size_t bytes, struct ibv_send_wr *wr)
{
    *wr->sg_list = (struct ibv_sge){ (uintptr_t)part->data + offset, (uint32_t)bytes,
                                     part->region->members[qp->member]->mr->lkey };
    wr->num_sge = 1;
    wr->wr.rdma.remote_addr = address + offset;
    wr->wr.rdma.rkey = keys[qp->peer_member];
}

/* What ends a chunk whose data has gone in writes of their own. */
static void address_ending(struct verbs_link *link, int index, struct ibv_send_wr *wr)
{
    const struct verbs_qp *qp = &link->qps[index];
    const struct verbs_chunk *chunk = qp->unposted;
    const struct verbs_slot *slot = &link->slots[chunk->slot];
    const struct verbs_cts *cts = link->control->cts_fifo[chunk->slot];
    const struct verbs_part *note = &slot->requests[0]->parts[1];
    const uint64_t *sizes = link->control->sizes[chunk->slot];
    bool is_put = slot->requests[0]->is_put;

    if (is_put && chunk->is_first && note->bytes)
        address_part(qp, note, cts->address, cts->keys, 0, note->bytes, wr);
    else
        verbs_qp_address_control(
            link, index, sizes, sizes,
            chunk->is_first && !is_put ? (size_t)slot->count * sizeof(*sizes) : 0, wr);
}

/* Fill in the next write of the QP's unposted chunk. Returns whether that ends the chunk. */
static bool next_write(struct verbs_link *link, int index, struct ibv_send_wr *wr)
{
    struct verbs_qp *qp = &link->qps[index];
    const struct verbs_chunk *chunk = qp->unposted;
    const struct verbs_slot *slot = &link->slots[chunk->slot];

    while (qp->next_share < slot->count && qp->next_offset == chunk->shares[qp->next_share].bytes) {
        qp->next_share++;
        qp->next_offset = 0;
    }
    if (qp->next_share < slot->count) {
        const struct verbs_request *request = slot->requests[qp->next_share];
        /* The CTS stays in its slot for as long as any of the message has yet to arrive. */
        const struct verbs_cts *cts = &link->control->cts_fifo[chunk->slot][qp->next_share];
        size_t offset = chunk->shares[qp->next_share].offset + qp->next_offset;
        size_t bytes = MIN(chunk->shares[qp->next_share].bytes - qp->next_offset, link->max_write);
        if (request->is_put)
            address_part(qp, request->parts, request->target.address, request->target.keys, offset,
                         bytes, wr);
        else
            address_part(qp, request->parts, cts->address, cts->keys, offset, bytes, wr);
        qp->next_offset += bytes;
        if (request->is_put || slot->immediate & VERBS_SIZES_WRITTEN)
            return false;
    } else {
        address_ending(link, index, wr);
    }
    wr->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    wr->imm_data = htonl(slot->immediate);
    return true;
}

static void post_batch(struct verbs_link *link, int index)
{
    struct verbs_qp *qp = &link->qps[index];
    struct ibv_send_wr wrs[WRS_PER_POST];
    struct ibv_sge sges[WRS_PER_POST];
    bool ended = false;
    int count = 0;

    do {
        wrs[count] = (struct ibv_send_wr){
            .wr_id = verbs_make_wr_id(link, VERBS_WR_UNSIGNALED, index, 0),
            .sg_list = &sges[count],
            .opcode = IBV_WR_RDMA_WRITE,
        };
        ended = next_write(link, index, &wrs[count++]);
    } while (!ended && count < MIN(qp->room, WRS_PER_POST));
    wrs[count - 1].wr_id =
        verbs_make_wr_id(link, ended ? VERBS_WR_CHUNK : VERBS_WR_PART, index, count);
    qp->room -= count;
    if (ended) {
        qp->unposted = qp->unposted->next;
        qp->next_share = 0;
        qp->next_offset = 0;
    }
    verbs_rail_post(link, index, wrs, count);
}

/* Whether both ends have registered the next chunk's buffers on the QP's ports. */
static bool has_keys(struct verbs_link *link, int index)
{
    const struct verbs_qp *qp = &link->qps[index];

    if (index < link->own_qp_count)
        return true;
    const struct verbs_slot *slot = &link->slots[qp->unposted->slot];
    const struct verbs_cts *cts = link->control->cts_fifo[qp->unposted->slot];
    bool goes_to_standby =
        qp->peer_member == (int)(link->peer.member_count - link->peer.has_standby);
    for (int i = 0; i < slot->count; i++)
        if ((goes_to_standby &&
             !atomic_load_explicit(&cts[i].has_standby_key, memory_order_acquire)) ||
            !verbs_standby_register(link, qp->member, slot->requests[i]->parts))
            return false;
    return !slot->requests[0]->is_put ||
           verbs_standby_register(link, qp->member, &slot->requests[0]->parts[1]);
}

static void post_qp(struct verbs_link *link, int index)
{
    const struct verbs_qp *qp = &link->qps[index];

    while (qp->unposted && qp->room > 0 && link->usable[index] && link->failure == WEFT_OK &&
           has_keys(link, index) &&
           (!link->post_hook || link->post_hook(link, index, qp->unposted->queued_at) == WEFT_OK))
        post_batch(link, index);
    link->has_backlog |= qp->unposted != NULL;
}

static void queue_chunk(struct verbs_link *link, int index, struct verbs_chunk *chunk, uint64_t now)
{
    struct verbs_qp *qp = &link->qps[index];

    chunk->next = NULL;
    chunk->queued_at = now;
    *(qp->first ? &qp->last->next : &qp->first) = chunk;
    qp->last = chunk;
    if (!qp->unposted)
        qp->unposted = chunk;
    if (verbs_is_scheduled(link, index))
        link->transport->scheduler->queued(link->schedule, index, chunk->bytes);
}

void verbs_send_backlog(struct verbs_link *link)
{
    for (int qp; link->first_stranded && (qp = verbs_link_next_qp(link)) >= 0;) {
        struct verbs_chunk *chunk = link->first_stranded;
        link->first_stranded = chunk->next;
        queue_chunk(link, qp, chunk, verbs_clock(CLOCK_MONOTONIC));
    }
    link->has_backlog |= link->first_stranded != NULL;
    for (int i = 0; i < link->qp_count; i++)
        post_qp(link, i);
}

/* Returns how many of the route's QPs got a chunk, and leaves only those in the route. */
static int cut(struct verbs_link *link, int slot_index, struct route *route, uint64_t now)
{
    const struct verbs_slot *slot = &link->slots[slot_index];
    size_t offsets[WEFT_NET_MAX_RECVS] = { 0 };
    int chunks = 0;

    for (int i = 0; i < route->count; i++) {
        struct verbs_chunk *chunk =
            link->free_chunks ? link->free_chunks : &link->chunks[link->chunks_used];
        chunk->bytes = 0;
        for (int j = 0; j < slot->count; j++) {
            size_t bytes = route_share(route, i, slot->requests[j]->parts[0].bytes, offsets[j]);
            chunk->shares[j].offset = offsets[j];
            chunk->shares[j].bytes = bytes;
            offsets[j] += bytes;
            chunk->bytes += bytes;
        }
        if (!chunk->bytes && (chunks || i + 1 < route->count))
            continue;
        if (link->free_chunks)
            link->free_chunks = chunk->next;
        else
            link->chunks_used++;
        chunk->slot = slot_index;
        chunk->is_first = chunks == 0;
        queue_chunk(link, route->qps[i], chunk, now);
        route->qps[chunks++] = route->qps[i];
    }
    return chunks;
}

static bool choose_route(struct verbs_link *link, size_t bytes, uint64_t now, struct route *route)
{
    if (!verbs_has_own_rail(link)) {
        route_evenly(route, link->usable, link->qp_count, link->own_qp_count, 1);
        return route->count > 0;
    }
    if (link->schedule)
        return link->transport->scheduler->route(link->schedule, link->sequence, bytes, now, route);
    bool splits = link->config->split_data && bytes >= link->config->split_threshold;
    route_evenly(route, link->usable, link->own_qp_count,
                 splits ? 0 : (int)(link->sequence % (uint64_t)link->own_qp_count),
                 splits ? link->own_qp_count : 1);
    return true;
}

/* False if the message must wait, for the scheduler or for a rail. */
static bool launch(struct verbs_link *link, int index)
{
    struct verbs_slot *slot = &link->slots[index];
    uint64_t now = link->schedule ? verbs_clock(CLOCK_MONOTONIC) : 0;
    struct route route;
    size_t total = 0;

    for (int i = 0; i < slot->count; i++)
        total += link->control->sizes[index][i] = slot->requests[i]->parts[0].bytes;
    if (!choose_route(link, total, now, &route))
        return false;

    /* The fabric may reorder plain writes, but not one with an immediate past them. */
    bool ends_apart = slot->count > 1 || total > link->max_write ||
                      (link->adaptive && total > link->config->adaptive_threshold);
    bool writes_sizes = (ends_apart || !total) && !slot->requests[0]->is_put;
    slot->chunks_left = cut(link, index, &route, now);
    slot->immediate = (uint32_t)index << VERBS_SLOT_SHIFT |
                      (uint32_t)slot->chunks_left << VERBS_CHUNKS_SHIFT |
                      (writes_sizes ? VERBS_SIZES_WRITTEN : 0);
    link->sequence++;
    link->matched = 0;
    for (int i = 0; i < slot->chunks_left; i++)
        post_qp(link, route.qps[i]);
    if (link->schedule)
        link->transport->scheduler->posted(link->schedule, now);
    return true;
}

static bool has_arrived(const struct verbs_link *link, const struct verbs_cts *cts)
{
    return atomic_load_explicit(&cts->sequence, memory_order_acquire) == link->sequence + 1;
}

/* The buffer of the oldest open receive that takes @p tag, or -1. */
static int match(struct verbs_link *link, int index, int tag)
{
    const struct verbs_cts *cts = link->control->cts_fifo[index];
    struct verbs_slot *slot = &link->slots[index];

    link->tag_refused = false;
    if (slot->chunks_left || !has_arrived(link, cts))
        return -1;
    uint32_t count = link->matched ? (uint32_t)slot->count : cts->count;
    if (count < 1 || count > WEFT_NET_MAX_RECVS) {
        verbs_link_fail(link, WEFT_REMOTE_ERROR, "%s cleared a receive of %u buffers",
                        link->peer.host, count);
        return -1;
    }
    slot->count = (int)count;
    for (int i = 0; i < slot->count; i++) {
        if (!has_arrived(link, &cts[i]))
            return -1;
        if (!(link->matched >> i & 1) && cts[i].tag == tag)
            return i;
    }
    link->tag_refused = true;
    return -1;
}

weft_status verbs_try_send(struct verbs_link *link, const void *data, size_t bytes, int tag,
                           void *region, void **request)
{
    int index = (int)(link->sequence % VERBS_SLOTS);
    struct verbs_slot *slot = &link->slots[index];
    struct verbs_request *made;

    weft_status status = verbs_request_take(link, &made);
    if (!made)
        return status;
    int buffer = match(link, index, tag);
    const struct verbs_cts *cts = &link->control->cts_fifo[index][MAX(buffer, 0)];
    status = buffer < 0 ? WEFT_IN_PROGRESS
                        : verbs_request_add(made, data, MIN(bytes, cts->bytes), tag, region);
    if (status == WEFT_OK) {
        slot->requests[buffer] = made;
        if ((link->matched | 1U << buffer) != (1U << slot->count) - 1)
            link->matched |= 1U << buffer;
        else if (!launch(link, index))
            status = WEFT_IN_PROGRESS;
    }
    if (status == WEFT_OK)
        *request = made;
    else
        verbs_request_release(made);
    return status;
}

/* Chunks on different QPs may pass each other, so such a put has to wait. */
static bool overlaps_earlier_put(struct verbs_link *link, const struct verbs_key *target)
{
    bool are_all_over = true;

    link->oldest_put = MAX(link->oldest_put, link->sequence - MIN(link->sequence, VERBS_SLOTS));
    for (uint64_t sequence = link->oldest_put; sequence < link->sequence; sequence++) {
        const struct verbs_slot *slot = &link->slots[sequence % VERBS_SLOTS];
        bool is_under_way = slot->chunks_left && slot->requests[0]->is_put;
        const struct verbs_key *earlier = is_under_way ? &slot->requests[0]->target : NULL;

        if (earlier && earlier->address < target->address + target->bytes &&
            target->address < earlier->address + earlier->bytes)
            return true;
        are_all_over = are_all_over && !is_under_way;
        if (are_all_over)
            link->oldest_put = sequence + 1;
    }
    return false;
}

weft_status verbs_try_put(struct verbs_link *link, const void *data, int tag, void *region,
                          const struct verbs_key *target, const struct weft_net_put *put,
                          void **request)
{
    int index = (int)(link->sequence % VERBS_SLOTS);
    const struct verbs_cts *cts = link->control->cts_fifo[index];
    struct verbs_request *made;

    if (match(link, index, tag) < 0 || overlaps_earlier_put(link, target))
        return WEFT_IN_PROGRESS;
    if (link->slots[index].count != 1)
        return link->services->fail(WEFT_INVALID_USAGE, 0, "a put has met a receive of %d buffers",
                                    link->slots[index].count);
    weft_status status = verbs_request_take(link, &made);
    if (!made)
        return status;
    made->is_put = true;
    made->target = *target;
    link->slots[index].requests[0] = made;
    status = verbs_request_add(made, data, target->bytes, tag, region);
    if (status == WEFT_OK)
        status = verbs_request_add(made, put->note, MIN(put->note_bytes, cts->bytes), tag, NULL);
    if (status == WEFT_OK && !launch(link, index))
        status = WEFT_IN_PROGRESS;
    if (status == WEFT_OK)
        *request = made;
    else
        verbs_request_release(made);
    return status;
}

void verbs_send_delivered(struct verbs_link *link, int qp)
{
    struct verbs_chunk *chunk = link->qps[qp].first;
    struct verbs_slot *slot = &link->slots[chunk->slot];

    link->qps[qp].first = chunk->next;
    link->qps[qp].delivered++;
    verbs_count(&link->qps[qp].bytes, chunk->bytes);
    if (verbs_is_scheduled(link, qp) && link->usable[qp])
        link->transport->scheduler->delivered(link->schedule, qp, chunk->bytes, chunk->queued_at,
                                              verbs_clock(CLOCK_MONOTONIC));
    chunk->next = link->free_chunks;
    link->free_chunks = chunk;
    if (--slot->chunks_left == 0)
        for (int i = 0; i < slot->count; i++)
            verbs_request_finish(slot->requests[i]);
}

void verbs_send_reroute(struct verbs_link *link, int qp)
{
    struct verbs_qp *failed = &link->qps[qp];

    for (const struct verbs_chunk *chunk = failed->first; chunk; chunk = chunk->next)
        verbs_count(&failed->resent, 1);
    if (failed->first) {
        *(link->first_stranded ? &link->last_stranded->next : &link->first_stranded) =
            failed->first;
        link->last_stranded = failed->last;
        link->has_backlog = true;
    }
    failed->first = failed->unposted = NULL;
    failed->next_share = 0;
    failed->next_offset = 0;
}
