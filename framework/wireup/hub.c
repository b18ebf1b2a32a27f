#include "wireup/hub.h"

#include <sys/eventfd.h>

#include "base/system.h"

#define SLOT_BITS 20
#define SLOT_MASK ((UINT64_C(1) << SLOT_BITS) - 1)

void weft_hub_ring(struct weft_hub *hub)
{
    if (pthread_equal(pthread_self(), hub->thread))
        hub->has_more_work = true;
    else
        eventfd_write(hub->doorbell, 1);
}

struct weft_session *weft_hub_session(struct weft_hub *hub, uint64_t process)
{
    for (size_t i = 0; process && i < hub->sessions.count; i++)
        if (hub->sessions.items[i]->process == process)
            return hub->sessions.items[i];
    struct weft_session *added = WEFT_RESERVE(hub->sessions, 1) ? malloc(sizeof(*added)) : NULL;
    if (!added)
        return NULL;
    *added = (struct weft_session){ .own_process = hub->process, .process = process };
    hub->sessions.items[hub->sessions.count++] = added;
    return added;
}

/* The caller's own thread sends what the socket takes, so that a rank may exit right after. */
weft_status weft_hub_transmit(struct weft_hub *hub, struct weft_session *session,
                              struct weft_frame_header header, const void *data)
{
    if (!session->carrier)
        return WEFT_OK;
    struct weft_wire *wire = &session->carrier->wire;
    weft_status status = weft_wire_queue(wire, header, data);
    if (pthread_equal(pthread_self(), hub->thread))
        return status;
    weft_wire_flush(wire);
    if (!weft_wire_is_flushed(wire))
        weft_hub_ring(hub);
    return status;
}

void weft_hub_release(struct weft_hub *hub, struct weft_session *session)
{
    if (session->contacts || session->held_frames)
        return;
    weft_session_hang_up_all(session);
    weft_hub_ring(hub);
}

weft_status weft_hub_add_mailbox(struct weft_hub *hub, struct weft_mailbox *mailbox)
{
    size_t slot = 0;
    uint64_t random;

    while (slot < hub->slots.count && hub->slots.items[slot].key)
        slot++;
    if (slot > SLOT_MASK)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "this process has %zu communicators; destroy those that it is done with",
                         slot);
    weft_status status = weft_random(&random, sizeof(random));
    if (status != WEFT_OK)
        return status;
    if (slot == hub->slots.count && !WEFT_RESERVE(hub->slots, 1))
        return weft_fail_memory();
    if (slot == hub->slots.count)
        hub->slots.count++;
    *mailbox = (struct weft_mailbox){ .hub = hub, .key = (random | 1) << SLOT_BITS | slot };
    hub->slots.items[slot] = (struct weft_slot){ .key = mailbox->key, .mailbox = mailbox };
    return WEFT_OK;
}

static const struct weft_slot *find_slot(const struct weft_hub *hub, uint64_t key)
{
    size_t slot = key & SLOT_MASK;

    return key && slot < hub->slots.count && hub->slots.items[slot].key == key
               ? &hub->slots.items[slot]
               : NULL;
}

struct weft_mailbox *weft_hub_find_mailbox(const struct weft_hub *hub, uint64_t key)
{
    const struct weft_slot *slot = find_slot(hub, key);

    return slot ? slot->mailbox : NULL;
}

void weft_hub_return_to_sender(struct weft_hub *hub, struct weft_session *session,
                               const struct weft_frame_header *header)
{
    struct weft_frame_header answer = { .kind = WEFT_FRAME_NO_MAILBOX,
                                        .tag = find_slot(hub, header->to) != NULL,
                                        .to = header->reply_to,
                                        .reply_to = header->to };

    if (!session->process)
        weft_hub_release(hub, session);
    else if (header->kind != WEFT_FRAME_NO_MAILBOX)
        weft_hub_transmit(hub, session, answer, NULL);
}

void weft_hub_remove_mailbox(struct weft_mailbox *mailbox, bool has_moved_on)
{
    struct weft_hub *hub = mailbox->hub;

    hub->slots.items[mailbox->key & SLOT_MASK] =
        (struct weft_slot){ .key = has_moved_on ? mailbox->key : 0 };
    for (size_t i = 0; i < mailbox->early.count; i++) {
        struct weft_early_frame *early = &mailbox->early.items[i];
        weft_hub_return_to_sender(hub, early->session, &early->frame->header);
        early->session->held_frames--;
        weft_hub_release(hub, early->session);
        free(early->frame);
    }
    free(mailbox->early.items);
}
