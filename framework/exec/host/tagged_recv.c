/* The receiver's side of tagged messages. */
#include <inttypes.h>

#include "diagnosis/peer_state.h"
#include "exec/host/tagged.h"
#include "exec/host/tagged_wire.h"

/** A message whose header has come, and whose data has not gone straight to its receive. */
struct message {
    struct weft_list_node among_kept;
    struct weft_hash_node by_sender, by_tag; /* while it is unmatched */
    struct weft_hash_node by_number;         /* while it is only announced */
    struct weft_list_node among_to_clear;
    struct weft_inbox *inbox;
    struct weft_envelope envelope;
    struct weft_open_call *receive; /* that has matched it, or NULL */
    enum {
        ANNOUNCED,
        TO_CLEAR,
        CLEARED,
        ARRIVING,
        HERE
    } state;
    char *data;
};

struct weft_inbox {
    struct weft_tagged *tagged;
    struct weft_comm *comm;
    int peer;
    size_t wanted; /* by the receives that name this peer, and those that await announced data */

    bool reads_header;
    struct weft_work header_work, data_work;
    struct weft_tagged_header header;
    struct weft_open_call *filling; /* the receive that data_work is for, or NULL */
    struct message *keeping;        /* or else the message */

    uint64_t arrived, matched, freed_bytes; /* totals */
    struct weft_list to_clear;
    bool is_replying, has_warned;
    struct weft_work reply_work;
    struct weft_tagged_reply reply; /* the latest */
};

static struct weft_key key_of(uint64_t word, int peer)
{
    return (struct weft_key){ word, (uint64_t)peer };
}

static size_t bytes_of(const struct weft_envelope *envelope)
{
    return envelope->count * weft_type_size((weft_datatype)envelope->type);
}

/* Replies */

static bool owes_reply(const struct weft_inbox *inbox)
{
    uint64_t matches = inbox->matched - inbox->reply.matched;
    bool sender_waits = inbox->arrived - inbox->reply.matched >= WEFT_MOST_UNMATCHED;

    return inbox->to_clear.first || matches >= WEFT_MOST_UNMATCHED / 4 ||
           (sender_waits && matches) ||
           inbox->freed_bytes - inbox->reply.freed_bytes >= weft_tagged_share(inbox->comm) / 4;
}

static weft_status reply_if_owed(struct weft_inbox *inbox);

static weft_status end_reply(struct weft_work *work)
{
    struct weft_inbox *inbox = WEFT_CONTAINER(work, struct weft_inbox, reply_work);

    inbox->is_replying = false;
    return reply_if_owed(inbox);
}

static weft_status reply_if_owed(struct weft_inbox *inbox)
{
    struct weft_tagged_reply *reply = &inbox->reply;
    size_t count = 0;

    if (inbox->is_replying || !owes_reply(inbox))
        return WEFT_OK;
    while (inbox->to_clear.first && count < WEFT_CLEARED_PER_REPLY) {
        struct message *message = WEFT_FIRST(&inbox->to_clear, struct message, among_to_clear);
        weft_list_remove(&inbox->to_clear, &message->among_to_clear);
        message->state = CLEARED;
        reply->cleared[count++] = message->envelope.number;
    }
    reply->matched = inbox->matched;
    reply->freed_bytes = inbox->freed_bytes;
    inbox->is_replying = true;
    inbox->reply_work = (struct weft_work){
        .data = reply,
        .bytes = offsetof(struct weft_tagged_reply, cleared) + count * sizeof(uint64_t),
        .tag = WEFT_WIRE_REPLY,
        .may_be_shorter = true,
        .on_end = end_reply,
    };
    return weft_flow_post(&inbox->tagged->replies, inbox->peer, true, &inbox->reply_work);
}

/* Matching */

/* Make @p receive that of the message in @p envelope. */
static weft_status match(struct weft_inbox *inbox, struct weft_open_call *receive,
                         const struct weft_envelope *envelope)
{
    struct weft_call *call = &receive->task->call;
    bool fits =
        call->p2p.received ? envelope->count <= call->count : envelope->count == call->count;

    if (!fits || envelope->type != call->type)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d receives %zu elements of %s with tag %" PRIu64 ", but rank %d "
                         "sends %" PRIu64 " of %s; make the two agree",
                         inbox->comm->layout.rank, call->count, weft_type_name(call->type),
                         envelope->tag, inbox->peer, envelope->count,
                         weft_type_name(envelope->type));
    call->peer = inbox->peer;
    if (call->p2p.source)
        *call->p2p.source = inbox->peer;
    if (call->p2p.received)
        *call->p2p.received = envelope->count;
    weft_call_follow(receive, weft_flow_of(&inbox->tagged->messages, inbox->peer, false));
    inbox->comm->peer_states[inbox->peer].tagged[false] = ++inbox->matched;
    return WEFT_OK;
}

static void count_unmatched(struct weft_tagged *self, const struct weft_open_call *receive,
                            int change)
{
    int peer = receive->task->call.peer;

    *(peer == WEFT_ANY_PEER ? &self->from_any : &self->inboxes[peer]->wanted) += (size_t)change;
    if (weft_call_is_patient_receive(receive))
        self->patient += (size_t)change;
}

static void unpost(struct weft_tagged *self, struct weft_open_call *receive)
{
    weft_hash_remove(&self->posted, &receive->tagged.in_table);
    count_unmatched(self, receive, -1);
    receive->tagged.is_unmatched = false;
}

static struct weft_open_call *find_posted(const struct weft_tagged *self, uint64_t tag, int peer)
{
    struct weft_hash_node *node = weft_hash_find(&self->posted, key_of(tag, peer));

    return node ? WEFT_CONTAINER(node, struct weft_open_call, tagged.in_table) : NULL;
}

/* The oldest receive that takes the message, or NULL. */
static struct weft_open_call *take_posted(struct weft_tagged *self, uint64_t tag, int peer)
{
    struct weft_open_call *receive = find_posted(self, tag, peer);
    struct weft_open_call *of_any = self->from_any ? find_posted(self, tag, WEFT_ANY_PEER) : NULL;

    if (!receive || (of_any && of_any->tagged.number < receive->tagged.number))
        receive = of_any;
    if (receive)
        unpost(self, receive);
    return receive;
}

/* Messages that are kept */

static void discard(struct message *message)
{
    weft_list_remove(&message->inbox->tagged->kept, &message->among_kept);
    free(message->data);
    free(message);
}

static void deliver(struct message *message)
{
    struct weft_inbox *inbox = message->inbox;
    size_t bytes = bytes_of(&message->envelope);

    if (bytes)
        memcpy(message->receive->task->call.recv, message->data, bytes);
    inbox->freed_bytes += bytes;
    weft_tagged_end(inbox->tagged, message->receive);
    discard(message);
}

/* For a receive that has matched @p message. */
static void claim(struct message *message, struct weft_open_call *receive)
{
    message->receive = receive;
    if (message->state == HERE) {
        deliver(message);
    } else if (message->state == ANNOUNCED) {
        message->state = TO_CLEAR;
        message->inbox->wanted++;
        weft_list_append(&message->inbox->to_clear, &message->among_to_clear);
    }
}

/* Data */

static weft_status end_data(struct weft_work *work)
{
    struct weft_inbox *inbox = WEFT_CONTAINER(work, struct weft_inbox, data_work);

    if (inbox->filling) {
        weft_tagged_end(inbox->tagged, inbox->filling);
        return WEFT_OK;
    }
    inbox->keeping->state = HERE;
    if (inbox->keeping->receive)
        deliver(inbox->keeping);
    return reply_if_owed(inbox);
}

/* The data of the latest header goes to @p to. */
static weft_status read_data(struct weft_inbox *inbox, void *to, struct weft_registration *regions)
{
    size_t bytes = bytes_of(&inbox->header.envelope);

    if (bytes <= WEFT_INLINE_BYTES) {
        if (bytes)
            memcpy(to, inbox->header.data, bytes);
        return end_data(&inbox->data_work);
    }
    inbox->data_work = (struct weft_work){
        .data = to, .bytes = bytes, .tag = WEFT_WIRE_DATA, .regions = regions, .on_end = end_data
    };
    return weft_flow_post(&inbox->tagged->messages, inbox->peer, false, &inbox->data_work);
}

static weft_status read_into_receive(struct weft_inbox *inbox, struct weft_open_call *receive)
{
    if (inbox->header.envelope.kind != WEFT_TAGGED_CLEARED)
        inbox->freed_bytes += bytes_of(&inbox->header.envelope);
    inbox->filling = receive;
    return read_data(inbox, receive->task->call.recv, receive->regions);
}

static weft_status read_into_message(struct weft_inbox *inbox, struct message *message)
{
    size_t bytes = bytes_of(&message->envelope);

    if (bytes && !(message->data = malloc(bytes)))
        return weft_fail_memory();
    message->state = ARRIVING;
    inbox->filling = NULL;
    inbox->keeping = message;
    return read_data(inbox, message->data, NULL);
}

/* Headers */

static weft_status keep(struct weft_inbox *inbox, struct weft_open_call *receive)
{
    struct weft_tagged *self = inbox->tagged;
    const struct weft_envelope *envelope = &inbox->header.envelope;
    struct message *message = malloc(sizeof(*message));

    if (!message)
        return weft_fail_memory();
    *message = (struct message){ .inbox = inbox, .envelope = *envelope, .state = ANNOUNCED };
    weft_list_append(&self->kept, &message->among_kept);
    if (receive)
        claim(message, receive);
    else if (!weft_hash_add(&self->unexpected, &message->by_sender,
                            key_of(envelope->tag, inbox->peer)) ||
             !weft_hash_add(&self->unexpected, &message->by_tag,
                            key_of(envelope->tag, WEFT_ANY_PEER)))
        return weft_fail_memory();
    if (envelope->kind == WEFT_TAGGED_EAGER)
        return read_into_message(inbox, message);
    return weft_hash_add(&self->awaited, &message->by_number, key_of(envelope->number, inbox->peer))
               ? WEFT_OK
               : weft_fail_memory();
}

static weft_status take_new_message(struct weft_inbox *inbox)
{
    const struct weft_envelope *envelope = &inbox->header.envelope;
    struct weft_open_call *receive = take_posted(inbox->tagged, envelope->tag, inbox->peer);

    inbox->arrived++;
    weft_status status = receive ? match(inbox, receive, envelope) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    return receive && envelope->kind == WEFT_TAGGED_EAGER ? read_into_receive(inbox, receive)
                                                          : keep(inbox, receive);
}

static weft_status fail_as_damaged(const struct weft_inbox *inbox)
{
    return weft_fail(WEFT_INTERNAL_ERROR, 0, "rank %d sent a damaged header", inbox->peer);
}

static weft_status take_announced_data(struct weft_inbox *inbox)
{
    const struct weft_envelope *envelope = &inbox->header.envelope;
    struct weft_hash_table *awaited = &inbox->tagged->awaited;
    struct weft_hash_node *node = weft_hash_find(awaited, key_of(envelope->number, inbox->peer));
    struct message *message = node ? WEFT_CONTAINER(node, struct message, by_number) : NULL;

    if (!message || bytes_of(envelope) != bytes_of(&message->envelope))
        return fail_as_damaged(inbox);
    weft_hash_remove(awaited, node);
    struct weft_open_call *receive = message->receive;
    if (!receive)
        return read_into_message(inbox, message);
    if (message->state == TO_CLEAR)
        weft_list_remove(&inbox->to_clear, &message->among_to_clear);
    inbox->wanted--;
    discard(message);
    return read_into_receive(inbox, receive);
}

static weft_status tend(struct weft_inbox *inbox);

static weft_status take_header(struct weft_work *work)
{
    struct weft_inbox *inbox = WEFT_CONTAINER(work, struct weft_inbox, header_work);
    const struct weft_envelope *envelope = &inbox->header.envelope;
    bool is_new = envelope->kind == WEFT_TAGGED_EAGER || envelope->kind == WEFT_TAGGED_ANNOUNCED;

    if (envelope->type >= WEFT_NUM_TYPES || envelope->count > PTRDIFF_MAX / sizeof(double))
        return fail_as_damaged(inbox);
    inbox->reads_header = false;
    weft_status status = is_new ? take_new_message(inbox) : take_announced_data(inbox);
    return status == WEFT_OK ? tend(inbox) : status;
}

static void warn_if_full(struct weft_inbox *inbox)
{
    if (inbox->has_warned || inbox->arrived - inbox->matched < WEFT_MOST_UNMATCHED)
        return;
    inbox->has_warned = true;
    weft_log(WEFT_LOG_WARN,
             "rank %d keeps %d tagged messages from rank %d that no receive has matched, which is "
             "the limit; that rank's later ones wait until some of these are received",
             inbox->comm->layout.rank, WEFT_MOST_UNMATCHED, inbox->peer);
}

/* Reading only while a receive waits lets most data go straight to its buffer. */
static weft_status tend(struct weft_inbox *inbox)
{
    weft_status status = reply_if_owed(inbox);

    if (status != WEFT_OK || inbox->reads_header || !(inbox->wanted || inbox->tagged->from_any))
        return status;
    warn_if_full(inbox);
    inbox->reads_header = true;
    inbox->header_work = (struct weft_work){ .data = &inbox->header,
                                             .bytes = sizeof(inbox->header),
                                             .tag = WEFT_WIRE_HEADER,
                                             .may_be_shorter = true,
                                             .on_end = take_header };
    return weft_flow_post(&inbox->tagged->messages, inbox->peer, false, &inbox->header_work);
}

/* Receives */

static weft_status make_inbox(struct weft_tagged *self, int peer)
{
    if (self->inboxes[peer])
        return WEFT_OK;
    struct weft_inbox *inbox = calloc(1, sizeof(*inbox));
    if (!inbox)
        return weft_fail_memory();
    inbox->tagged = self;
    inbox->comm = self->messages.comm;
    inbox->peer = peer;
    self->inboxes[peer] = inbox;
    return WEFT_OK;
}

static weft_status tend_all(struct weft_tagged *self)
{
    const struct weft_layout *layout = &self->messages.comm->layout;
    weft_status status = WEFT_OK;

    for (int peer = 0; peer < layout->nranks && status == WEFT_OK; peer++)
        if (peer != layout->rank && (status = make_inbox(self, peer)) == WEFT_OK)
            status = tend(self->inboxes[peer]);
    return status;
}

static weft_status post(struct weft_tagged *self, struct weft_open_call *receive)
{
    const struct weft_call *call = &receive->task->call;

    if (call->peer != WEFT_ANY_PEER && make_inbox(self, call->peer) != WEFT_OK)
        return WEFT_SYSTEM_ERROR;
    if (!weft_hash_add(&self->posted, &receive->tagged.in_table, key_of(call->p2p.tag, call->peer)))
        return weft_fail_memory();
    receive->tagged.number = self->receives++;
    receive->tagged.is_unmatched = true;
    count_unmatched(self, receive, 1);
    if (call->peer == WEFT_ANY_PEER)
        return self->from_any == 1 ? tend_all(self) : WEFT_OK;
    weft_status status = tend(self->inboxes[call->peer]);
    receive->flow = weft_flow_of(&self->messages, call->peer, false);
    return status;
}

weft_status weft_tagged_receive(struct weft_tagged *self, struct weft_open_call *call)
{
    int peer = call->task->call.peer;
    struct weft_hash_node *node =
        weft_hash_find(&self->unexpected, key_of(call->task->call.p2p.tag, peer));

    if (!node)
        return post(self, call);
    struct message *message = peer == WEFT_ANY_PEER
                                  ? WEFT_CONTAINER(node, struct message, by_tag)
                                  : WEFT_CONTAINER(node, struct message, by_sender);
    struct weft_inbox *inbox = message->inbox;
    weft_status status = match(inbox, call, &message->envelope);
    if (status != WEFT_OK)
        return status;
    weft_hash_remove(&self->unexpected, &message->by_sender);
    weft_hash_remove(&self->unexpected, &message->by_tag);
    claim(message, call);
    return tend(inbox);
}

void weft_tagged_withdraw(struct weft_tagged *self, struct weft_open_call *call, weft_status status)
{
    unpost(self, call);
    self->open_calls--;
    weft_call_fail_alone(call, status);
}

void weft_tagged_free_kept(struct weft_tagged *self)
{
    for (struct weft_list_node *node = self->kept.first; node;) {
        struct message *message = WEFT_CONTAINER(node, struct message, among_kept);
        node = node->next;
        free(message->data);
        free(message);
    }
}
