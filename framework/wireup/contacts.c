#include "wireup/contacts.h"

#define ACKNOWLEDGE_BYTES 16384 /* until then the sender keeps its copies, which saves messages */

struct weft_contact *weft_contact_add(struct weft_control *control, struct weft_session *session,
                                      int rank, uint64_t mailbox)
{
    struct weft_contact *added = WEFT_RESERVE(control->contacts, 1) ? malloc(sizeof(*added)) : NULL;

    if (!added)
        return NULL;
    *added = (struct weft_contact){ .control = control,
                                    .session = session,
                                    .next = session->contacts,
                                    .link = &session->contacts,
                                    .rank = rank,
                                    .mailbox = mailbox,
                                    .unacknowledged_end = &added->unacknowledged };
    if (added->next)
        added->next->link = &added->next;
    session->contacts = added;
    session->synced_epoch = 0;
    control->contacts.items[control->contacts.count++] = added;
    if (rank != WEFT_NO_RANK) {
        control->peers[rank].contact = added;
        weft_session_limit_silence(session, control->setup.host_timeout);
    }
    weft_hub_ring(control->hub);
    return added;
}

struct weft_contact *weft_contact_to(struct weft_control *control, int rank)
{
    const struct weft_member *table = control->table;

    if (control->peers[rank].contact || !table)
        return control->peers[rank].contact;
    struct weft_session *session = weft_hub_session(control->hub, table[rank].process);
    return session ? weft_contact_add(control, session, rank, table[rank].mailbox) : NULL;
}

void weft_contact_remove(struct weft_contact *contact)
{
    struct weft_control *control = contact->control;
    size_t index = control->contacts.count - 1;

    while (control->contacts.items[index] != contact)
        index--;
    control->contacts.items[index] = control->contacts.items[--control->contacts.count];
    if (contact->rank != WEFT_NO_RANK)
        control->peers[contact->rank].contact = NULL;
    *contact->link = contact->next;
    if (contact->next)
        contact->next->link = contact->link;
    weft_hub_release(control->hub, contact->session);
    weft_frames_free(contact->unacknowledged);
    free(contact);
}

static struct weft_frame_header header_for(const struct weft_contact *contact,
                                           enum weft_frame_kind kind, uint32_t tag, size_t bytes)
{
    return (struct weft_frame_header){ .kind = kind,
                                       .from = contact->control->setup.rank,
                                       .tag = tag,
                                       .bytes = (uint32_t)bytes,
                                       .to = contact->mailbox,
                                       .reply_to = contact->control->mailbox->key };
}

static weft_status transmit(const struct weft_contact *contact, struct weft_frame_header header,
                            const void *data)
{
    if (!weft_contact_is_synced(contact))
        return WEFT_OK;
    return weft_hub_transmit(contact->control->hub, contact->session, header, data);
}

/* A notice that cannot be queued is made up for on the next connection. */
void weft_contact_notify(struct weft_contact *contact, enum weft_frame_kind kind, uint32_t tag,
                         const void *data, size_t bytes)
{
    if (transmit(contact, header_for(contact, kind, tag, bytes), data) != WEFT_OK)
        weft_wire_break(&contact->session->carrier->wire);
}

void weft_contacts_notify(struct weft_control *control, enum weft_frame_kind kind, uint32_t tag,
                          const void *data, size_t bytes)
{
    for (size_t i = 0; i < control->contacts.count; i++)
        weft_contact_notify(control->contacts.items[i], kind, tag, data, bytes);
}

weft_status weft_contact_post(struct weft_contact *contact, enum weft_frame_kind kind, uint32_t tag,
                              const void *data, size_t bytes)
{
    struct weft_frame *copy = calloc(1, sizeof(*copy) + bytes);

    if (!copy)
        return weft_fail_memory();
    copy->header = header_for(contact, kind, tag, bytes);
    copy->header.sequence = contact->sent + 1;
    if (bytes)
        memcpy(copy->data, data, bytes);
    weft_status status = transmit(contact, copy->header, data);
    if (status != WEFT_OK) {
        free(copy);
        return status;
    }
    *contact->unacknowledged_end = copy;
    contact->unacknowledged_end = &copy->next;
    contact->sent++;
    return WEFT_OK;
}

weft_status weft_contact_resend(struct weft_contact *contact)
{
    weft_status status = WEFT_OK;

    for (const struct weft_frame *frame = contact->unacknowledged; frame && status == WEFT_OK;
         frame = frame->next)
        status = transmit(contact, frame->header, frame->data);
    return status;
}

bool weft_contact_accept_mail(struct weft_contact *contact, const struct weft_frame *frame)
{
    if (contact->rank == WEFT_NO_RANK)
        return true;
    if (frame->header.sequence != contact->received + 1)
        return false;
    contact->received++;
    contact->owed_bytes += (uint32_t)sizeof(*frame) + frame->header.bytes;
    if (contact->owed_bytes > ACKNOWLEDGE_BYTES) {
        contact->owed_bytes = 0;
        weft_contact_notify(contact, WEFT_FRAME_ACK, contact->received, NULL, 0);
    }
    return true;
}

void weft_contact_acknowledge(struct weft_contact *contact, uint32_t sequence)
{
    for (struct weft_frame *oldest; (oldest = contact->unacknowledged) &&
                                    (int32_t)(sequence - oldest->header.sequence) >= 0;) {
        contact->unacknowledged = oldest->next;
        free(oldest);
    }
    if (!contact->unacknowledged)
        contact->unacknowledged_end = &contact->unacknowledged;
}

void weft_frames_free(struct weft_frame *frame)
{
    for (struct weft_frame *next; frame; frame = next) {
        next = frame->next;
        free(frame);
    }
}
