#include "wireup/control.h"

#include <sys/ioctl.h>
#include <sys/param.h>

#include "base/clock.h"
#include "wireup/lifelines.h"
#include "wireup/notices.h"

#define FLUSH_SECONDS 1.0

static void free_control(struct weft_control *control)
{
    for (int rank = 0; control->peers && rank < control->setup.nranks; rank++)
        free(control->peers[rank].dial_error);
    for (size_t i = 0; i < WEFT_KEPT_ABANDONMENTS; i++)
        free(control->abandoned[i]);
    weft_frames_free(control->mail);
    free((void *)control->contacts.items);
    free(control->peers);
    free(control->names);
    free(control->table);
    free(control);
}

static weft_status dial_lifelines(struct weft_control *control, const int chosen[])
{
    for (int i = 0; i < WEFT_DIALED_LIFELINES && chosen[i] >= 0; i++) {
        struct weft_contact *contact = weft_contact_to(control, chosen[i]);
        if (!contact)
            return weft_fail_memory();
        contact->wants_lifeline = contact->session->wants_lifeline = true;
    }
    return WEFT_OK;
}

weft_status weft_control_set_table(struct weft_control *control, const struct weft_member *table)
{
    size_t nranks = (size_t)control->setup.nranks;
    struct weft_member *copy = calloc(nranks, sizeof(*copy));
    int chosen[WEFT_DIALED_LIFELINES];

    if (!copy)
        return weft_fail_memory();
    memcpy(copy, table, nranks * sizeof(*copy));
    for (size_t rank = 0; rank < nranks; rank++)
        copy[rank].host[WEFT_HOST_BYTES - 1] = '\0';
    weft_status status =
        weft_choose_lifelines(copy, control->setup.nranks, control->setup.rank, chosen);
    weft_control_lock(control);
    control->table = copy;
    if (status == WEFT_OK)
        status = dial_lifelines(control, chosen);
    weft_notices_mend_ring(control);
    weft_hub_ring(control->hub);
    weft_control_unlock(control);
    return status;
}

/* One that cannot be dialed is done without. If the rank is out of reach, creation will say so. */
int weft_control_missing_lifeline(struct weft_control *control)
{
    int missing = -1;

    weft_control_lock(control);
    for (size_t i = 0; i < control->contacts.count; i++) {
        const struct weft_contact *contact = control->contacts.items[i];
        if (!contact->wants_lifeline || weft_is_gone(control->peers[contact->rank].presence))
            continue;
        if (!control->peers[contact->rank].was_connected ||
            !(weft_session_has_lifeline(contact->session) || contact->session->has_failed_dial))
            missing = contact->rank;
    }
    weft_control_unlock(control);
    return missing;
}

static struct weft_control *new_control(const struct weft_control_setup *setup,
                                        struct weft_mailbox *mailbox, const int *names)
{
    size_t nranks = (size_t)setup->nranks;
    struct weft_control *made = malloc(sizeof(*made));

    if (!made)
        return NULL;
    *made = (struct weft_control){ .setup = *setup,
                                   .hub = mailbox->hub,
                                   .mailbox = mailbox,
                                   .names = names ? calloc(nranks, sizeof(int)) : NULL,
                                   .peers = calloc(nranks, sizeof(*made->peers)),
                                   .mail_end = &made->mail,
                                   .first_failed = -1 };
    weft_cond_init(&made->changed);
    if (!made->peers || (names && !made->names)) {
        free_control(made);
        return NULL;
    }
    if (names)
        memcpy(made->names, names, nranks * sizeof(int));
    return made;
}

weft_status weft_control_open(const struct weft_control_setup *setup, struct weft_mailbox *mailbox,
                              const struct weft_member *table, const int *names,
                              struct weft_control **control)
{
    *control = new_control(setup, mailbox, names); /* before the thread can answer for the owner */
    if (!*control) {
        weft_mailbox_close(mailbox);
        return weft_fail_memory();
    }
    setup->health->someone_is_gone = false;
    weft_dialers_outlast(setup->host_timeout);
    weft_status status = table ? weft_control_set_table(*control, table) : WEFT_OK;
    weft_control_lock(*control);
    mailbox->control = *control;
    if (mailbox->early.count) {
        mailbox->hub->has_news = true;
        weft_hub_ring(mailbox->hub);
    }
    weft_control_unlock(*control);
    return status;
}

const struct weft_member *weft_control_table(const struct weft_control *control)
{
    return control->table;
}

void weft_control_dismiss_rendezvous(struct weft_control *control)
{
    weft_control_lock(control);
    control->has_dismissed_rendezvous = true;
    weft_contacts_notify(control, WEFT_FRAME_DISMISS, 0, NULL, 0);
    weft_control_unlock(control);
}

static weft_status post(struct weft_control *control, int peer, enum weft_frame_kind kind,
                        uint32_t tag, const void *data, size_t bytes)
{
    if (weft_is_gone(control->peers[peer].presence))
        return WEFT_OK;
    struct weft_contact *contact = weft_contact_to(control, peer);
    if (!contact)
        return weft_fail_memory();
    weft_contact_sync(contact);
    return weft_contact_post(contact, kind, tag, data, bytes);
}

weft_status weft_control_send(struct weft_control *control, int peer, enum weft_frame_kind kind,
                              uint32_t tag, const void *data, size_t bytes)
{
    if (bytes > WEFT_MAX_FRAME_BYTES)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "a control message of %zu bytes is over 1 GiB",
                         bytes);
    weft_control_lock(control);
    weft_status status = post(control, peer, kind, tag, data, bytes);
    weft_control_unlock(control);
    return status;
}

static struct weft_frame **find_mail(struct weft_control *control, int peer, uint32_t tag)
{
    struct weft_frame **at = &control->mail;

    while (*at && ((*at)->header.from != peer || (*at)->header.tag != tag))
        at = &(*at)->next;
    return at;
}

static struct weft_frame *take_mail(struct weft_control *control, int peer, uint32_t tag)
{
    struct weft_frame **at = find_mail(control, peer, tag);
    struct weft_frame *frame = *at;

    if (frame && !(*at = frame->next))
        control->mail_end = at;
    return frame;
}

weft_status weft_control_take(struct weft_control *control, int peer, uint32_t tag, void *data,
                              size_t bytes)
{
    struct weft_frame *mail = weft_control_receive(control, peer, tag, 0);

    if (!mail)
        return WEFT_IN_PROGRESS;
    bool fits = mail->header.bytes == bytes;
    if (fits && bytes)
        memcpy(data, mail->data, bytes);
    free(mail);
    return fits ? WEFT_OK
                : weft_fail(WEFT_INTERNAL_ERROR, 0, "a message from rank %d has the wrong length",
                            peer);
}

bool weft_control_peek(struct weft_control *control, int peer, uint32_t tag, void *data,
                       size_t bytes)
{
    weft_control_lock(control);
    const struct weft_frame *frame = *find_mail(control, peer, tag);
    bool is_there = frame && frame->header.bytes == bytes;
    if (is_there)
        memcpy(data, frame->data, bytes);
    weft_control_unlock(control);
    return is_there;
}

struct weft_frame *weft_control_receive(struct weft_control *control, int peer, uint32_t tag,
                                        double seconds)
{
    double deadline = seconds > 0 ? weft_now() + seconds : 0;
    struct weft_frame *frame;

    weft_control_lock(control);
    while (!(frame = take_mail(control, peer, tag)) && seconds > 0 &&
           (peer < 0 || !weft_is_gone(control->peers[peer].presence)) &&
           weft_error_status(&control->setup.health->failure) == WEFT_OK &&
           weft_cond_wait_until(&control->changed, &control->hub->lock, deadline))
        continue;
    weft_control_unlock(control);
    return frame;
}

uint64_t weft_control_events(struct weft_control *control)
{
    return control->events;
}

void weft_control_wait(struct weft_control *control, uint64_t seen, double seconds)
{
    double deadline = weft_now() + MAX(seconds, 0);

    weft_control_lock(control);
    while (control->events == seen &&
           weft_cond_wait_until(&control->changed, &control->hub->lock, deadline))
        continue;
    weft_control_unlock(control);
}

void weft_control_watch(struct weft_control *control, int peer)
{
    weft_control_lock(control);
    if (peer != control->setup.rank && !weft_is_gone(control->peers[peer].presence))
        weft_contact_to(control, peer);
    weft_control_unlock(control);
}

bool weft_control_is_connected(struct weft_control *control, int peer)
{
    weft_control_lock(control);
    const struct weft_peer *state = &control->peers[peer];
    bool is_connected = state->was_connected && !weft_is_gone(state->presence);
    weft_control_unlock(control);
    return is_connected;
}

bool weft_control_is_out_of_reach(struct weft_control *control, int peer)
{
    int unacknowledged = 0;

    weft_control_lock(control);
    const struct weft_contact *contact = control->peers[peer].contact;
    const struct weft_session *session = contact ? contact->session : NULL;
    if (session && session->carrier)
        ioctl(session->carrier->wire.fd, TIOCOUTQ, &unacknowledged);
    else if (session)
        unacknowledged = !session->dialer || weft_dialer_connected_socket(session->dialer) < 0;
    bool is_out = unacknowledged && !weft_is_gone(control->peers[peer].presence);
    weft_control_unlock(control);
    return is_out;
}

void weft_control_set_exchange(struct weft_control *control, const struct weft_exchange *exchange,
                               const bool excluded[])
{
    weft_control_lock(control);
    control->exchange = *exchange;
    for (int rank = 0; excluded && rank < control->setup.nranks; rank++)
        control->peers[rank].is_excluded = excluded[rank];
    weft_control_unlock(control);
}

void weft_control_get_exchange(struct weft_control *control, struct weft_exchange *exchange)
{
    weft_control_lock(control);
    *exchange = control->exchange;
    weft_control_unlock(control);
}

static bool has_last_words(const struct weft_contact *contact)
{
    const struct weft_session *session = contact->session;

    if (session->carrier)
        return !weft_contact_is_synced(contact) || !weft_wire_is_flushed(&session->carrier->wire);
    if (contact->rank == WEFT_NO_RANK || session->has_failed_dial || !contact->control->table)
        return false;
    const struct weft_peer *peer = &contact->control->peers[contact->rank];
    return !weft_is_gone(peer->presence) &&
           (contact->must_deliver || contact->unacknowledged || peer->was_connected);
}

static bool has_said_goodbye(const struct weft_control *control)
{
    for (size_t i = 0; i < control->contacts.count; i++)
        if (has_last_words(control->contacts.items[i]))
            return false;
    return true;
}

void weft_control_close(struct weft_control *control)
{
    double deadline = weft_now() + FLUSH_SECONDS;

    if (!control)
        return;
    struct weft_hub *hub = control->hub;
    weft_control_lock(control);
    control->is_closing = true;
    weft_contacts_notify(control, WEFT_FRAME_GOODBYE, 0, NULL, 0);
    while (!has_said_goodbye(control) && weft_cond_wait_until(&hub->turned, &hub->lock, deadline))
        continue;
    while (control->running_handlers)
        pthread_cond_wait(&hub->turned, &hub->lock);
    weft_hub_remove_mailbox(control->mailbox, control->has_given_up_ranks);
    while (control->contacts.count)
        weft_contact_remove(control->contacts.items[control->contacts.count - 1]);
    weft_control_unlock(control);
    weft_mailbox_free(control->mailbox);
    free_control(control);
}
