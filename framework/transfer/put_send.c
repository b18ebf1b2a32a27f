#include "transfer/puts.h"

#include "memory/window.h"

#define HEADER_BYTES offsetof(struct weft_put_header, data)

_Static_assert(HEADER_BYTES <= WEFT_NET_NOTE_BYTES, "a header can be a note");

/** The puts to one peer that wait for a window's key, which the first of them needs. */
struct weft_put_outbox {
    int peer;
    struct weft_list waiting;
    struct weft_list_node among_asking;
    bool is_question_sent;
    struct weft_work question_work;
    struct weft_put_header question;
};

#define FIRST_WAITING(outbox) WEFT_FIRST(&(outbox)->waiting, struct weft_put, among_waiting)

/* A NIC that can write to the peer's GPU is faster than a kernel that copies from the header. */
static bool fits_header(const struct weft_comm *comm, const struct weft_work *work, int peer)
{
    if (!work->bytes)
        return true;
    return work->bytes <= WEFT_PUT_INLINE_BYTES && !work->on_device &&
           (comm->layout.host_memory || !weft_memory_of_nics(comm, peer, false));
}

static weft_status post_header(struct weft_puts *self, int peer, struct weft_work *work,
                               struct weft_put_header *header, size_t inline_bytes)
{
    work->data = header;
    work->bytes = HEADER_BYTES + inline_bytes;
    work->tag = WEFT_PUT_HEADER_TAG;
    work->may_be_shorter = true;
    work->on_device = false;
    return weft_flow_post(&self->flows[WEFT_PUTS_OUT], peer, true, work);
}

static weft_status post_without_key(struct weft_puts *self, struct weft_put *put, int peer,
                                    bool has_data_link)
{
    if (fits_header(self->comm, &put->work, peer)) {
        put->header.way = WEFT_PUT_INLINE;
        if (put->work.bytes)
            memcpy(put->header.data, put->work.data, put->work.bytes);
        return post_header(self, peer, &put->work, &put->header, put->work.bytes);
    }
    put->header.way = WEFT_PUT_AS_MESSAGE;
    put->header_work = (struct weft_work){ .is_followed = !has_data_link };
    put->work.tag = WEFT_PUT_DATA_TAG;
    weft_status status = post_header(self, peer, &put->header_work, &put->header, 0);
    if (status != WEFT_OK)
        return status;
    return weft_flow_post(has_data_link ? &self->flows[WEFT_PUT_DATA_OUT]
                                        : &self->flows[WEFT_PUTS_OUT],
                          peer, true, &put->work);
}

static weft_status post_with_key(struct weft_puts *self, struct weft_put *put, int peer,
                                 const struct weft_net_key *key)
{
    put->header.way = WEFT_PUT_BY_NET;
    put->by_net = (struct weft_net_put){
        .key = *key, .offset = put->header.offset, .note = &put->header, .note_bytes = HEADER_BYTES
    };
    put->work.tag = WEFT_PUT_HEADER_TAG;
    put->work.put = &put->by_net;
    return weft_flow_post(&self->flows[WEFT_PUTS_OUT], peer, true, &put->work);
}

/* WEFT_IN_PROGRESS if the peer must first be asked for the window's key. */
static weft_status post(struct weft_puts *self, struct weft_put *put, int peer)
{
    const struct weft_flow *flow = weft_flow_make(&self->flows[WEFT_PUTS_OUT], peer, true);
    struct weft_window_key known = { .is_answered = true };

    if (!flow)
        return weft_fail_memory();
    bool can_put = weft_link_can_put(flow->link);
    if (can_put && put->header.bytes)
        known = weft_window_key(self->comm, put->header.window, peer);
    if (!known.is_answered)
        return WEFT_IN_PROGRESS;
    return known.exists ? post_with_key(self, put, peer, &known.key)
                        : post_without_key(self, put, peer, can_put);
}

static weft_status end_question(struct weft_work *work)
{
    WEFT_CONTAINER(work, struct weft_put_outbox, question_work)->is_question_sent = true;
    return WEFT_OK;
}

static weft_status ask_for_key(struct weft_puts *self, struct weft_put_outbox *outbox,
                               const struct weft_put *put)
{
    outbox->is_question_sent = false;
    outbox->question_work = (struct weft_work){ .on_end = end_question };
    memcpy(&outbox->question, &put->header, HEADER_BYTES);
    outbox->question.way = WEFT_PUT_ASKS_FOR_KEY;
    return post_header(self, outbox->peer, &outbox->question_work, &outbox->question, 0);
}

weft_status weft_put_start(struct weft_puts *self, struct weft_put *put,
                           const struct weft_descriptor *descriptor, unsigned channel)
{
    int peer = descriptor->peer;
    struct weft_put_outbox **outbox = &self->peers[peer].outbox;
    bool is_behind_others = *outbox && (*outbox)->waiting.first;
    weft_status status = WEFT_OK;

    put->header.offset = descriptor->offset;
    put->header.bytes = descriptor->bytes;
    put->header.window = descriptor->window;
    put->header.channel = channel;
    put->header.signal = descriptor->signal;
    if (!self->peers[peer].counts[true]++)
        status =
            weft_control_send(self->comm->control, peer, WEFT_FRAME_MAIL, WEFT_TAG_PUTS, NULL, 0);
    if (status == WEFT_OK)
        status = is_behind_others ? WEFT_IN_PROGRESS : post(self, put, peer);
    if (status != WEFT_IN_PROGRESS)
        return status;

    if (!*outbox && !(*outbox = calloc(1, sizeof(**outbox))))
        return weft_fail_memory();
    weft_list_append(&(*outbox)->waiting, &put->among_waiting);
    if (is_behind_others)
        return WEFT_OK;
    (*outbox)->peer = peer;
    weft_list_append(&self->asking, &(*outbox)->among_asking);
    return ask_for_key(self, *outbox, put);
}

static weft_status take_answer(struct weft_puts *self, struct weft_put_outbox *outbox, bool *moved)
{
    struct weft_frame *mail =
        outbox->is_question_sent
            ? weft_control_receive(self->comm->control, outbox->peer, WEFT_TAG_WINDOW_KEY, 0)
            : NULL;

    if (!mail)
        return WEFT_OK;
    *moved = true;
    struct weft_window_key answer = { .is_answered = true,
                                      .exists = mail->header.bytes == sizeof(answer.key) };
    if (answer.exists)
        memcpy(&answer.key, mail->data, sizeof(answer.key));
    free(mail);
    weft_status status =
        weft_window_keep_key(self->comm, outbox->question.window, outbox->peer, &answer);
    for (struct weft_put *put; status == WEFT_OK && (put = FIRST_WAITING(outbox));) {
        status = post(self, put, outbox->peer);
        if (status == WEFT_IN_PROGRESS)
            return ask_for_key(self, outbox, put);
        if (status == WEFT_OK)
            weft_list_remove(&outbox->waiting, outbox->waiting.first);
    }
    if (status == WEFT_OK)
        weft_list_remove(&self->asking, &outbox->among_asking);
    return status;
}

weft_status weft_puts_send(struct weft_puts *self, double now, bool *moved,
                           struct weft_flow_fault *fault)
{
    weft_status status = WEFT_OK;

    for (struct weft_list_node *node = self->asking.first; node && status == WEFT_OK;) {
        struct weft_put_outbox *outbox = WEFT_CONTAINER(node, struct weft_put_outbox, among_asking);
        node = node->next;
        fault->progress.peer = outbox->peer;
        status = take_answer(self, outbox, moved);
    }
    if (status == WEFT_OK)
        status = weft_flows_progress(&self->flows[WEFT_PUTS_OUT], now, moved, fault);
    if (status == WEFT_OK)
        status = weft_flows_progress(&self->flows[WEFT_PUT_DATA_OUT], now, moved, fault);
    return status;
}

void weft_puts_drop_outboxes(struct weft_puts *self)
{
    self->asking = (struct weft_list){ 0 };
    for (int peer = 0; peer < self->comm->layout.nranks; peer++) {
        free(self->peers[peer].outbox);
        self->peers[peer].outbox = NULL;
    }
}
