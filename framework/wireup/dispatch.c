#include "wireup/dispatch.h"

#include "wireup/notices.h"
#include "wireup/verdict.h"

static void reply(struct weft_contact *contact, uint32_t tag, const void *data, size_t bytes)
{
    if (contact->rank == WEFT_NO_RANK)
        weft_contact_notify(contact, WEFT_FRAME_MAIL, tag, data, bytes);
    else if (!weft_is_gone(contact->control->peers[contact->rank].presence))
        weft_contact_post(contact, WEFT_FRAME_MAIL, tag, data, bytes);
}

static void ask_owner(struct weft_contact *contact, const struct weft_frame *question)
{
    struct weft_control *control = contact->control;
    size_t bytes = 0;

    control->running_handlers++; /* which keeps the control and its contacts */
    weft_control_unlock(control);
    void *answer = control->setup.answer(control->setup.owner, question, &bytes);
    weft_control_lock(control);
    control->running_handlers--;
    if (answer)
        reply(contact, question->header.tag, answer, bytes);
    free(answer);
}

static void answer(struct weft_contact *contact, const struct weft_frame *question)
{
    struct weft_exchange exchange = contact->control->exchange;

    if (question->header.tag != WEFT_TAG_EXCHANGE || contact->rank == WEFT_NO_RANK) {
        ask_owner(contact, question);
        return;
    }
    exchange.excludes_asker = contact->control->peers[contact->rank].is_excluded;
    reply(contact, WEFT_TAG_EXCHANGE, &exchange, sizeof(exchange));
}

static struct weft_contact *find_contact(const struct weft_control *control,
                                         const struct weft_session *session, uint64_t mailbox)
{
    struct weft_contact *each = session->contacts;

    while (each && (each->control != control || each->mailbox != mailbox))
        each = each->next;
    return each;
}

/* NULL for a frame that no rank of the communicator can have sent, or if memory is short. */
static struct weft_contact *sender_of(struct weft_control *control, struct weft_session *session,
                                      const struct weft_frame_header *header)
{
    int rank = session->process ? header->from : WEFT_NO_RANK;

    if (session->process && (rank < 0 || rank >= control->setup.nranks))
        return NULL;
    struct weft_contact *contact = session->process
                                       ? control->peers[rank].contact
                                       : find_contact(control, session, header->reply_to);
    if (contact)
        return contact->session == session ? contact : NULL;
    contact = weft_contact_add(control, session, rank, header->reply_to);
    if (!contact)
        weft_notice_failure(control, weft_fail_memory());
    return contact;
}

/* Returns whether it has kept @p frame. */
static bool deliver(struct weft_control *control, struct weft_session *session,
                    struct weft_frame *frame)
{
    struct weft_frame_header *header = &frame->header;

    if (header->kind == WEFT_FRAME_NO_MAILBOX) {
        struct weft_contact *addressee = find_contact(control, session, header->reply_to);
        if (addressee && addressee->rank != WEFT_NO_RANK)
            weft_verdict_no_mailbox(addressee, header->tag != 0);
        return false;
    }
    struct weft_contact *contact = sender_of(control, session, header);
    if (!contact)
        return false;
    weft_contact_sync(contact);
    header->from = contact->rank;
    struct weft_peer *peer = contact->rank == WEFT_NO_RANK ? NULL : &control->peers[contact->rank];
    if (peer && weft_is_given_up(peer->presence))
        return false; /* it speaks for the other side of a split */
    if (peer && !peer->was_connected) {
        peer->was_connected = true;
        if (contact->wants_lifeline)
            weft_control_signal(control);
    }
    if (header->kind == WEFT_FRAME_MAIL && weft_contact_accept_mail(contact, frame)) {
        *control->mail_end = frame;
        control->mail_end = &frame->next;
        weft_control_signal(control);
        return true;
    }
    if (header->kind == WEFT_FRAME_QUESTION && weft_contact_accept_mail(contact, frame))
        answer(contact, frame);
    else if (peer && header->kind == WEFT_FRAME_ACK)
        weft_contact_acknowledge(contact, header->tag);
    else if (peer)
        weft_notice_receive(control, frame);
    return false;
}

void weft_dispatch_early(struct weft_mailbox *mailbox)
{
    for (size_t i = 0; i < mailbox->early.count; i++) {
        struct weft_early_frame early = mailbox->early.items[i];
        if (!deliver(mailbox->control, early.session, early.frame))
            free(early.frame);
        early.session->held_frames--;
    }
    mailbox->early.count = 0;
}

/* Takes @p frame. An error means that memory is short. */
static weft_status route(struct weft_hub *hub, struct weft_session *session,
                         struct weft_frame *frame)
{
    struct weft_mailbox *mailbox = weft_hub_find_mailbox(hub, frame->header.to);
    weft_status status = WEFT_OK;

    if (!mailbox) {
        weft_hub_return_to_sender(hub, session, &frame->header);
    } else if (mailbox->control && !mailbox->early.count) {
        if (deliver(mailbox->control, session, frame))
            return WEFT_OK;
    } else if (WEFT_RESERVE(mailbox->early, 1)) {
        mailbox->early.items[mailbox->early.count++] = (struct weft_early_frame){ frame, session };
        session->held_frames++;
        return WEFT_OK;
    } else {
        status = weft_fail_memory();
    }
    free(frame);
    return status;
}

/* An accepted connection's first frame moves it to the session of its process, in *session. */
static weft_status take_greeting(struct weft_hub *hub, struct weft_session **session,
                                 struct weft_connection *connection,
                                 const struct weft_frame_header *header)
{
    if (connection->is_dialed) {
        connection->is_greeted = true;
    } else if (!(*session)->process && header->reply_to) {
        struct weft_session *own = weft_hub_session(hub, header->reply_to);
        if (!own)
            return weft_fail_memory();
        weft_session_take_over(own, *session, header->tag != 0);
        *session = own;
    }
    for (struct weft_contact *each = (*session)->contacts; each && connection->is_lifeline;
         each = each->next)
        weft_control_signal(each->control);
    return WEFT_OK;
}

static weft_status take_frame(struct weft_hub *hub, struct weft_session **session,
                              struct weft_connection *connection, struct weft_frame *frame)
{
    weft_status status = WEFT_OK;

    if (frame->header.kind == WEFT_FRAME_HELLO) {
        status = take_greeting(hub, session, connection, &frame->header);
    } else if (frame->header.kind == WEFT_FRAME_HANG_UP) {
        connection->peer_has_hung_up = true;
        weft_session_hang_up(*session, connection);
    } else {
        return route(hub, *session, frame);
    }
    free(frame);
    return status;
}

static bool is_done_with(const struct weft_session *session,
                         const struct weft_connection *connection)
{
    return connection->has_hung_up && weft_wire_is_flushed(&connection->wire) &&
           (connection->peer_has_hung_up || !session->process);
}

/* If memory is short the connection is dropped, and what it held is sent again on the next. */
static void read_connection(struct weft_hub *hub, struct weft_session *session,
                            struct weft_connection *connection)
{
    weft_status status = connection->is_quiet ? WEFT_IN_PROGRESS : WEFT_OK;
    struct weft_frame *frame;

    while (status == WEFT_OK && (status = weft_wire_pump(&connection->wire, &frame)) == WEFT_OK)
        status = take_frame(hub, &session, connection, frame);
    for (struct weft_contact *each = session->contacts; each && status == WEFT_SYSTEM_ERROR;
         each = each->next)
        weft_notice_failure(each->control, status);
    if (status != WEFT_IN_PROGRESS || is_done_with(session, connection))
        weft_session_drop(session, connection, status == WEFT_REMOTE_ERROR);
}

void weft_dispatch_session(struct weft_hub *hub, struct weft_session *session)
{
    for (struct weft_connection *each = session->connections, *next; each; each = next) {
        next = each->next;
        read_connection(hub, session, each);
    }
}
