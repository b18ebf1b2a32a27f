/* The sender's side of tagged messages. */
#include "exec/host/tagged.h"
#include "exec/host/tagged_wire.h"

#define SLOTS 8

/** A header in flight, and the data behind it. */
struct slot {
    struct weft_outbox *outbox;
    struct weft_open_call *call; /* that ends with it, or NULL */
    struct weft_work header_work, data_work;
    struct weft_tagged_header header;
};

/** A send is in one of its three lists until its data has a slot. */
struct weft_outbox {
    struct weft_tagged *tagged;
    int peer;
    struct weft_list unsent, announced, cleared;
    uint64_t sent, eager_bytes;    /* totals */
    uint64_t matched, freed_bytes; /* likewise, as of the latest reply */

    bool reads_replies;
    struct weft_work reply_work;
    struct weft_tagged_reply reply;

    size_t next_slot, slots_used;
    struct slot slots[SLOTS];
};

static weft_status fill_slots(struct weft_outbox *outbox);

static weft_status free_slot(struct slot *slot)
{
    if (slot->call)
        weft_tagged_end(slot->outbox->tagged, slot->call);
    slot->outbox->slots_used--;
    return fill_slots(slot->outbox);
}

static weft_status end_header(struct weft_work *work)
{
    return free_slot(WEFT_CONTAINER(work, struct slot, header_work));
}

static weft_status end_data(struct weft_work *work)
{
    return free_slot(WEFT_CONTAINER(work, struct slot, data_work));
}

static weft_status transmit(struct weft_outbox *outbox, struct weft_open_call *call,
                            enum weft_tagged_kind kind)
{
    const struct weft_call *send = &call->task->call;
    struct weft_flows *flows = &outbox->tagged->messages;
    struct slot *slot = &outbox->slots[outbox->next_slot++ % SLOTS];
    size_t bytes = kind == WEFT_TAGGED_ANNOUNCED ? 0 : weft_message_bytes(send);
    size_t inline_bytes = bytes <= WEFT_INLINE_BYTES ? bytes : 0;

    outbox->slots_used++;
    if (kind != WEFT_TAGGED_CLEARED)
        outbox->eager_bytes += bytes;
    slot->outbox = outbox;
    slot->call = kind == WEFT_TAGGED_ANNOUNCED ? NULL : call;
    slot->header.envelope = (struct weft_envelope){ .tag = send->p2p.tag,
                                                    .count = send->count,
                                                    .number = call->tagged.number,
                                                    .type = send->type,
                                                    .kind = kind };
    if (inline_bytes)
        memcpy(slot->header.data, send->send, inline_bytes);
    slot->header_work = (struct weft_work){ .data = &slot->header,
                                            .bytes = sizeof(struct weft_envelope) + inline_bytes,
                                            .tag = WEFT_WIRE_HEADER,
                                            .may_be_shorter = true,
                                            .on_end = bytes > inline_bytes ? NULL : end_header };
    if (slot->call)
        weft_call_follow(call, weft_flow_of(flows, outbox->peer, true));
    weft_status status = weft_flow_post(flows, outbox->peer, true, &slot->header_work);
    if (status != WEFT_OK || bytes == inline_bytes)
        return status;
    slot->data_work = (struct weft_work){ .data = (void *)send->send,
                                          .bytes = bytes,
                                          .tag = WEFT_WIRE_DATA,
                                          .regions = call->regions,
                                          .on_end = end_data };
    return weft_flow_post(flows, outbox->peer, true, &slot->data_work);
}

static struct weft_key key_of(const struct weft_outbox *outbox, uint64_t number)
{
    return (struct weft_key){ number, (uint64_t)outbox->peer };
}

static void forget_announcement(struct weft_outbox *outbox, struct weft_open_call *call)
{
    weft_hash_remove(&outbox->tagged->announced, &call->tagged.in_table);
    weft_list_remove(&outbox->announced, &call->in_queue);
}

static weft_status take_reply(struct weft_work *work)
{
    struct weft_outbox *outbox = WEFT_CONTAINER(work, struct weft_outbox, reply_work);
    const struct weft_tagged_reply *reply = &outbox->reply;
    const uint64_t *end = (const uint64_t *)reply + work->bytes / sizeof(uint64_t);

    outbox->matched = reply->matched;
    outbox->freed_bytes = reply->freed_bytes;
    for (const uint64_t *number = reply->cleared; number < end; number++) {
        struct weft_hash_node *node =
            weft_hash_find(&outbox->tagged->announced, key_of(outbox, *number));
        if (!node) /* its data has been pushed meanwhile */
            continue;
        struct weft_open_call *call = WEFT_CONTAINER(node, struct weft_open_call, tagged.in_table);
        forget_announcement(outbox, call);
        weft_list_append(&outbox->cleared, &call->in_queue);
        weft_call_follow(call, weft_flow_of(&outbox->tagged->messages, outbox->peer, true));
    }
    outbox->reads_replies = false;
    return fill_slots(outbox);
}

static weft_status read_replies(struct weft_outbox *outbox)
{
    if (outbox->reads_replies)
        return WEFT_OK;
    outbox->reads_replies = true;
    outbox->reply_work = (struct weft_work){ .data = &outbox->reply,
                                             .bytes = sizeof(outbox->reply),
                                             .tag = WEFT_WIRE_REPLY,
                                             .may_be_shorter = true,
                                             .on_end = take_reply };
    return weft_flow_post(&outbox->tagged->replies, outbox->peer, false, &outbox->reply_work);
}

static bool fits_share(const struct weft_outbox *outbox, const struct weft_open_call *call)
{
    return call &&
           outbox->eager_bytes - outbox->freed_bytes + weft_message_bytes(&call->task->call) <=
               weft_tagged_share(call->task->comm);
}

/* It waits for its own receive, so other messages that move meanwhile do not restart its clock. */
static weft_status announce(struct weft_outbox *outbox, struct weft_open_call *call)
{
    if (!weft_hash_add(&outbox->tagged->announced, &call->tagged.in_table,
                       key_of(outbox, call->tagged.number)))
        return weft_fail_memory();
    weft_list_append(&outbox->announced, &call->in_queue);
    weft_status status = read_replies(outbox);
    call->flow = weft_flow_of(&outbox->tagged->replies, outbox->peer, false);
    call->motion = NULL;
    return status == WEFT_OK ? transmit(outbox, call, WEFT_TAGGED_ANNOUNCED) : status;
}

/* WEFT_IN_PROGRESS if nothing can be sent. */
static weft_status fill_slot(struct weft_outbox *outbox)
{
    struct weft_open_call *call = WEFT_FIRST_CALL(&outbox->cleared);

    if (call) {
        weft_list_remove(&outbox->cleared, &call->in_queue);
        return transmit(outbox, call, WEFT_TAGGED_CLEARED);
    }
    call = WEFT_FIRST_CALL(&outbox->announced);
    if (fits_share(outbox, call)) {
        forget_announcement(outbox, call);
        return transmit(outbox, call, WEFT_TAGGED_PUSHED);
    }
    call = WEFT_FIRST_CALL(&outbox->unsent);
    if (!call || outbox->sent - outbox->matched >= WEFT_MOST_UNMATCHED)
        return WEFT_IN_PROGRESS;
    weft_list_remove(&outbox->unsent, &call->in_queue);
    call->tagged.number = outbox->sent++;
    return fits_share(outbox, call) ? transmit(outbox, call, WEFT_TAGGED_EAGER)
                                    : announce(outbox, call);
}

/* A pair of ranks with little traffic never connects the link for replies. */
static bool expects_reply(const struct weft_outbox *outbox)
{
    const struct weft_comm *comm = outbox->tagged->messages.comm;

    return outbox->announced.first || outbox->sent - outbox->matched >= WEFT_MOST_UNMATCHED / 4 ||
           outbox->eager_bytes - outbox->freed_bytes >= weft_tagged_share(comm) / 4;
}

static weft_status fill_slots(struct weft_outbox *outbox)
{
    weft_status status = WEFT_OK;

    while (status == WEFT_OK && outbox->slots_used < SLOTS)
        status = fill_slot(outbox);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    return expects_reply(outbox) ? read_replies(outbox) : WEFT_OK;
}

weft_status weft_tagged_send(struct weft_tagged *self, struct weft_open_call *call)
{
    int peer = call->task->call.peer;
    struct weft_flow *flow = weft_flow_make(&self->messages, peer, true);

    if (!flow ||
        (!self->outboxes[peer] && !(self->outboxes[peer] = calloc(1, sizeof(struct weft_outbox)))))
        return weft_fail_memory();
    struct weft_outbox *outbox = self->outboxes[peer];
    outbox->tagged = self;
    outbox->peer = peer;
    weft_call_follow(call, flow);
    weft_list_append(&outbox->unsent, &call->in_queue);
    return fill_slots(outbox);
}
