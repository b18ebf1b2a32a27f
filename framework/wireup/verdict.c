#include "wireup/verdict.h"

#include <sys/param.h>

#include "base/clock.h"
#include "wireup/notices.h"

/* Of wait.host_timeout. A process that ends later in an outage may have gone on meanwhile. */
#define FRESH_EVIDENCE 0.5

static bool is_needed(const struct weft_contact *contact)
{
    return contact->control->table && contact->rank != WEFT_NO_RANK &&
           !weft_is_gone(contact->control->peers[contact->rank].presence);
}

static bool is_local(const struct weft_control *control, int rank)
{
    return control->table[rank].address.network == control->hub->address.network;
}

static void note_departure(const struct weft_contact *contact, enum weft_presence how)
{
    struct weft_peer *peer = &contact->control->peers[contact->rank];

    if (!peer->dial_error && contact->session->has_failed_dial)
        peer->dial_error = strdup(contact->session->dial_error);
    weft_notice_departure(contact->control, contact->rank, how);
}

/* The ranks of one host fall silent together, and need not be waited for in turn. */
static void cut_off_host(const struct weft_contact *contact)
{
    struct weft_control *control = contact->control;
    uint64_t network = control->table[contact->rank].address.network;

    note_departure(contact, WEFT_CUT_OFF);
    for (int rank = 0; !is_local(control, contact->rank) && rank < control->setup.nranks; rank++)
        if (control->table[rank].address.network == network)
            weft_notice_departure(control, rank, WEFT_CUT_OFF);
}

/*
 * Whatever set of ranks dies or leaves, some living rank has evidence on one of them and tells all.
 * Until then a refusal is a firewall's. So it is where evidence would have come with a death.
 */
static bool believes_refusal(const struct weft_contact *contact)
{
    const struct weft_control *control = contact->control;
    const struct weft_health *origin = control->setup.origin;

    if (is_local(control, contact->rank) || weft_session_has_lifeline(contact->session) ||
        contact->session->lost_a_lifeline)
        return false;
    if (control->setup.health->someone_is_gone)
        return true;
    /* New ranks have no lifelines yet, and a creation that fails lets nobody go on. */
    return !control->is_created && (!origin || origin->someone_is_gone);
}

/* A rank that has never answered may have left in good order, unless it is to help create. */
static void judge(struct weft_contact *contact, double now)
{
    const struct weft_session *session = contact->session;
    const struct weft_control *control = contact->control;
    struct weft_peer *peer = &control->peers[contact->rank];

    if (!contact->first_missed_at)
        contact->first_missed_at = now;
    double silence = now - MAX(session->answered_at, contact->first_missed_at);
    if (session->has_ended && silence < control->setup.host_timeout * FRESH_EVIDENCE) {
        note_departure(contact, peer->was_connected || control->names ? WEFT_DEAD : WEFT_ABSENT);
    } else if (session->was_refused && believes_refusal(contact)) {
        peer->is_in_doubt = true;
        note_departure(contact, control->names ? WEFT_REFUSING : WEFT_ABSENT);
    } else if (silence >= control->setup.host_timeout * WEFT_HOST_SILENCE) {
        if (session->was_refused)
            note_departure(contact, WEFT_REFUSING);
        else
            cut_off_host(contact);
    }
}

static struct weft_contact *first_in_need(const struct weft_session *session)
{
    struct weft_contact *each = session->contacts;

    while (each && !is_needed(each))
        each = each->next;
    return each;
}

void weft_verdict_dial(struct weft_session *session)
{
    struct weft_contact *first =
        weft_session_lacks_connection(session) ? first_in_need(session) : NULL;

    if (!first) {
        weft_session_stop_dialing(session);
        return;
    }
    weft_status status = weft_session_dial(session, &first->control->table[first->rank].address);
    if (weft_session_is_open(session)) /* which has its last words, if it has gone */
        return;
    double now = weft_now();
    for (struct weft_contact *each = first; each; each = each->next) {
        if (is_needed(each) && status != WEFT_OK)
            weft_notice_failure(each->control,
                                weft_fail(status, 0, "cannot reach rank %d on %s: %s", each->rank,
                                          each->control->table[each->rank].host,
                                          session->dial_error));
        if (is_needed(each))
            judge(each, now);
    }
}

void weft_verdict_no_mailbox(struct weft_contact *contact, bool has_moved_on)
{
    struct weft_control *control = contact->control;
    bool has_failed_to_come = control->names && !control->peers[contact->rank].was_connected;

    if (has_moved_on)
        weft_notice_departure(control, contact->rank, WEFT_CUT_OFF);
    else
        weft_notice_departure(control, contact->rank, has_failed_to_come ? WEFT_DEAD : WEFT_ABSENT);
}
