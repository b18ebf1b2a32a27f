#include "wireup/notices.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/interfaces.h"
#include "base/system.h"
#include "wireup/tree_shape.h"

#define BY_THE_LOSS 0x100U  /* as the status of a failure: each rank has its own words for that */
#define GOODBYE_SECONDS 1.0 /* for word to come that an absent rank left in good order */

static bool knows_of_loss(const struct weft_control *control)
{
    return weft_error_status(&control->setup.health->loss) != WEFT_OK;
}

/* That fails no call of another rank until the call waits, so each may still revoke in its turn. */
static bool is_only_revoked(const struct weft_control *control)
{
    return knows_of_loss(control) && control->first_failed < 0;
}

static int name_of(const struct weft_control *control, int rank)
{
    return control->names ? control->names[rank] : rank;
}

/* False if this kind of error was known already. */
static bool set_error(struct weft_control *control, struct weft_error_state *state,
                      weft_status status, const char *text)
{
    if (weft_error_status(state) != WEFT_OK)
        return false;
    snprintf(state->text, sizeof(state->text), "%s", text);
    atomic_store_explicit(&state->status, status, memory_order_release);
    weft_control_signal(control);
    return true;
}

static void describe_given_up(const struct weft_control *control, int rank,
                              enum weft_presence presence, const char *host,
                              char text[WEFT_MESSAGE_BYTES])
{
    const struct weft_member *table = control->table;
    const char *dial_error = control->peers[rank].dial_error;
    char ip[INET6_ADDRSTRLEN] = "";

    if (table)
        weft_ip_text(table[rank].address.ips[0], ip);
    if (rank == control->setup.rank)
        weft_append(text, WEFT_MESSAGE_BYTES,
                    "has been given up by the others, who could not reach %s; check its links and "
                    "firewall",
                    host);
    else if (presence == WEFT_REFUSING)
        weft_append(text, WEFT_MESSAGE_BYTES,
                    "has died or is cut off: %s (%s) refuses connections to it; see its log, and "
                    "check the firewalls",
                    host, ip);
    else
        weft_append(text, WEFT_MESSAGE_BYTES,
                    "is cut off: %s (%s) does not answer; check that host and its links, or raise "
                    "wait.host_timeout from %g s",
                    host, ip, control->setup.host_timeout);
    /* Ranks that have never met may lack a route, or have been given the wrong interface. */
    if (dial_error && !control->is_created && !control->peers[rank].was_connected)
        weft_append(text, WEFT_MESSAGE_BYTES, " (%s)", dial_error);
}

static void describe(const struct weft_control *control, int rank, enum weft_presence presence,
                     char text[WEFT_MESSAGE_BYTES])
{
    const char *host = control->table ? control->table[rank].host : "its host";
    const char *dial_error = control->peers[rank].dial_error;

    snprintf(text, WEFT_MESSAGE_BYTES, "rank %d ", name_of(control, rank));
    if (weft_is_given_up(presence))
        describe_given_up(control, rank, presence, host, text);
    else if (presence == WEFT_DEAD)
        weft_append(text, WEFT_MESSAGE_BYTES,
                    "has died or exited without destroying its communicator; see its log on %s",
                    host);
    else if (presence == WEFT_ABORTED || presence == WEFT_REVOKED)
        weft_append(text, WEFT_MESSAGE_BYTES, "on %s has %s its communicator", host,
                    presence == WEFT_ABORTED ? "aborted" : "revoked");
    else if (presence == WEFT_ABSENT)
        weft_append(text, WEFT_MESSAGE_BYTES, "has died or left %s: %s", host,
                    dial_error ? dial_error : "its process no longer has the communicator");
    else
        weft_append(text, WEFT_MESSAGE_BYTES, "%s",
                    presence == WEFT_LEFT ? "has destroyed its communicator" : "is running");
}

/* An absence is only one rank's finding, and a goodbye matters to all only after a loss. */
static bool is_news(const struct weft_control *control, enum weft_presence presence)
{
    return presence != WEFT_PRESENT && presence != WEFT_ABSENT && knows_of_loss(control) &&
           !control->is_retired;
}

static void tell_departure(struct weft_control *control, struct weft_contact *contact, int rank)
{
    const uint8_t *presence = &control->peers[rank].presence;

    if (is_news(control, *presence) || (rank == contact->rank && weft_is_given_up(*presence)))
        weft_contact_notify(contact, WEFT_FRAME_DEPARTED, (uint32_t)rank, presence, 1);
}

/* The first failure goes first, since it becomes the receiver's message. */
static void tell_departures(struct weft_control *control, struct weft_contact *contact)
{
    if (!knows_of_loss(control))
        return;
    if (control->first_failed >= 0)
        tell_departure(control, contact, control->first_failed);
    for (int left = 0; left < 2; left++)
        for (int rank = 0; rank < control->setup.nranks; rank++)
            if (rank != control->first_failed &&
                (control->peers[rank].presence == WEFT_LEFT) == left)
                tell_departure(control, contact, rank);
}

/* A loss may have cut the tree. A ring of the living carries notices, and finds further losses. */
void weft_notices_mend_ring(struct weft_control *control)
{
    int own = control->setup.rank;
    int next = (own + 1) % control->setup.nranks;

    if (!knows_of_loss(control) || control->is_retired || control->is_closing ||
        weft_is_gone(control->peers[own].presence))
        return;
    while (weft_is_gone(control->peers[next].presence))
        next = (next + 1) % control->setup.nranks;
    if (next != own)
        weft_contact_to(control, next);
}

static void count_failure(struct weft_control *control, int rank)
{
    if (control->failed_count++ == 0)
        control->first_failed = rank;
    control->setup.health->someone_is_gone = true;
    control->hub->has_news = true;
    weft_hub_ring(control->hub);
}

/*
 * From now on a refusal may be true (verdict.h). Telling all of each goodbye would cost the square
 * of the ranks, and could overtake the last mail of the rank that has left.
 */
static void spread_thinning(struct weft_control *control)
{
    if (control->someone_has_left)
        return;
    control->someone_has_left = true;
    control->setup.health->someone_is_gone = true;
    weft_contacts_notify(control, WEFT_FRAME_THINNED, 0, NULL, 0);
}

void weft_notice_departure(struct weft_control *control, int rank, enum weft_presence how)
{
    struct weft_peer *peer = &control->peers[rank];
    char text[WEFT_MESSAGE_BYTES];

    if (how <= peer->presence || peer->presence > WEFT_ABSENT ||
        (how == WEFT_REVOKED && control->first_failed >= 0))
        return;
    if (peer->presence == WEFT_ABSENT) /* the refusal has been explained */
        peer->is_in_doubt = false;
    peer->presence = (uint8_t)how;
    peer->absent_since = weft_now();
    if (weft_has_failed(how))
        count_failure(control, rank);
    else if (how == WEFT_LEFT)
        spread_thinning(control);

    describe(control, rank, how, text);
    bool is_first = (weft_has_failed(how) || how == WEFT_REVOKED) &&
                    set_error(control, &control->setup.health->loss, WEFT_REMOTE_ERROR, text);
    for (size_t i = 0; i < control->contacts.count; i++)
        if (is_first)
            tell_departures(control, control->contacts.items[i]);
        else
            tell_departure(control, control->contacts.items[i], rank);
    weft_notices_mend_ring(control);
    weft_control_signal(control);
}

void weft_notices_conclude(struct weft_control *control, double now)
{
    if (!knows_of_loss(control) || control->is_retired)
        return;
    for (int rank = 0; rank < control->setup.nranks; rank++)
        if (control->peers[rank].presence == WEFT_ABSENT &&
            now - control->peers[rank].absent_since > GOODBYE_SECONDS)
            weft_notice_departure(control, rank,
                                  control->peers[rank].is_in_doubt ? WEFT_REFUSING : WEFT_DEAD);
}

static void spread_decision(struct weft_control *control, uint32_t decision)
{
    if (control->decision || (decision != WEFT_COMMIT && decision != WEFT_ROLL_BACK))
        return;
    control->decision = (enum weft_decision)decision;
    weft_contacts_notify(control, WEFT_FRAME_DECIDED, decision, NULL, 0);
    weft_control_signal(control);
}

static void spread_failure(struct weft_control *control, uint32_t status, const char *text)
{
    control->told_status = status;
    snprintf(control->told_text, sizeof(control->told_text), "%s", text);
    weft_contacts_notify(control, WEFT_FRAME_FAILED, status, text, strlen(text));
}

/* Early in creation, the tree has yet to be connected. */
static void reach_neighbors(struct weft_control *control)
{
    int own = control->setup.rank;

    for (int i = 0, peer; (peer = weft_tree_neighbor(own, control->setup.nranks, i)) >= 0; i++) {
        struct weft_contact *contact =
            weft_is_gone(control->peers[peer].presence) ? NULL : weft_contact_to(control, peer);
        if (contact)
            contact->must_deliver = true;
    }
}

static bool is_the_loss(const struct weft_control *control, const char *cause)
{
    return knows_of_loss(control) && strstr(cause, control->setup.health->loss.text);
}

/* A departure reads the same everywhere. Anything else says who found it. */
static void sign_error(const struct weft_control *control, char text[WEFT_MESSAGE_BYTES])
{
    const char *cause = weft_error_text();

    if (is_the_loss(control, cause))
        snprintf(text, WEFT_MESSAGE_BYTES, "%s", control->setup.health->loss.text);
    else
        snprintf(text, WEFT_MESSAGE_BYTES, "rank %d on %s reports: %s",
                 name_of(control, control->setup.rank), weft_host_name(), cause);
}

void weft_notice_failure(struct weft_control *control, weft_status status)
{
    char text[WEFT_MESSAGE_BYTES];

    if (!set_error(control, &control->setup.health->failure, status, weft_error_text()))
        return;
    if (is_only_revoked(control) && is_the_loss(control, weft_error_text()))
        return;
    sign_error(control, text);
    if (control->is_created) /* the failure may overtake the end of another rank's creation */
        spread_decision(control, WEFT_COMMIT);
    spread_failure(control, is_the_loss(control, text) ? BY_THE_LOSS : status, text);
    if (!control->is_created && control->table)
        reach_neighbors(control);
}

static const struct weft_abandonment *find_abandonment(const struct weft_control *control,
                                                       uint32_t tag)
{
    for (size_t i = 0; i < WEFT_KEPT_ABANDONMENTS; i++)
        if (control->abandoned[i] && control->abandoned[i]->tag == tag)
            return control->abandoned[i];
    return NULL;
}

static void spread_abandonment(struct weft_control *control, const void *notice)
{
    struct weft_abandonment *kept = malloc(sizeof(*kept));

    if (!kept)
        return;
    memcpy(kept, notice, sizeof(*kept));
    kept->text[sizeof(kept->text) - 1] = '\0';
    if (find_abandonment(control, kept->tag)) {
        free(kept);
        return;
    }
    size_t slot = control->abandoned_count++ % WEFT_KEPT_ABANDONMENTS;
    free(control->abandoned[slot]);
    control->abandoned[slot] = kept;
    weft_contacts_notify(control, WEFT_FRAME_ABANDON, 0, kept, sizeof(*kept));
    weft_control_signal(control);
}

void weft_notice_receive(struct weft_control *control, const struct weft_frame *frame)
{
    const struct weft_frame_header *header = &frame->header;
    weft_status status = weft_status_from_peer(header->tag);
    uint8_t presence = (uint8_t)frame->data[0];
    const char *cause = header->tag == BY_THE_LOSS && knows_of_loss(control)
                            ? control->setup.health->loss.text
                            : frame->data;

    if (header->kind == WEFT_FRAME_DEPARTED && header->tag < (uint32_t)control->setup.nranks &&
        presence < WEFT_PRESENCES)
        weft_notice_departure(control, (int)header->tag, presence);
    else if (header->kind == WEFT_FRAME_GOODBYE)
        weft_notice_departure(control, header->from, WEFT_LEFT);
    else if (header->kind == WEFT_FRAME_FAILED &&
             set_error(control, &control->setup.health->failure, status, cause))
        spread_failure(control, header->tag, cause);
    else if (header->kind == WEFT_FRAME_ABANDON && header->bytes == sizeof(struct weft_abandonment))
        spread_abandonment(control, frame->data);
    else if (header->kind == WEFT_FRAME_DECIDED)
        spread_decision(control, header->tag);
    else if (header->kind == WEFT_FRAME_THINNED)
        spread_thinning(control);
}

static void repeat_notices(struct weft_control *control, struct weft_contact *contact)
{
    if (control->decision)
        weft_contact_notify(contact, WEFT_FRAME_DECIDED, control->decision, NULL, 0);
    tell_departures(control, contact);
    if (control->someone_has_left)
        weft_contact_notify(contact, WEFT_FRAME_THINNED, 0, NULL, 0);
    if (control->told_status != WEFT_OK)
        weft_contact_notify(contact, WEFT_FRAME_FAILED, control->told_status, control->told_text,
                            strlen(control->told_text));
    for (size_t i = 0; i < WEFT_KEPT_ABANDONMENTS; i++)
        if (control->abandoned[i])
            weft_contact_notify(contact, WEFT_FRAME_ABANDON, 0, control->abandoned[i],
                                sizeof(struct weft_abandonment));
}

void weft_contact_sync(struct weft_contact *contact)
{
    struct weft_control *control = contact->control;

    if (!contact->session->carrier || weft_contact_is_synced(contact))
        return;
    contact->epoch = contact->session->epoch;
    if (contact->rank != WEFT_NO_RANK)
        weft_contact_notify(contact, WEFT_FRAME_ACK, contact->received, NULL, 0);
    else if (control->has_dismissed_rendezvous)
        weft_contact_notify(contact, WEFT_FRAME_DISMISS, 0, NULL, 0);
    repeat_notices(control, contact);
    if (weft_contact_resend(contact) != WEFT_OK)
        weft_notice_failure(control, WEFT_SYSTEM_ERROR);
    if (control->is_closing || control->peers[control->setup.rank].presence == WEFT_LEFT)
        weft_contact_notify(contact, WEFT_FRAME_GOODBYE, 0, NULL, 0);
}

/* The calls of control.h that are about notices. They take the lock themselves. */

int weft_control_name(struct weft_control *control, int rank)
{
    weft_control_lock(control);
    int name = name_of(control, rank);
    weft_control_unlock(control);
    return name;
}

void weft_control_end_creation(struct weft_control *control)
{
    struct weft_health *health = control->setup.health;

    weft_control_lock(control);
    bool is_misnamed = control->names && control->first_failed >= 0;
    bool has_failed_by_it = weft_error_status(&health->failure) != WEFT_OK &&
                            is_the_loss(control, health->failure.text);
    control->is_created = true;
    free(control->names);
    control->names = NULL;
    /* The application has yet to see these texts. */
    if (is_misnamed)
        describe(control, control->first_failed, control->peers[control->first_failed].presence,
                 health->loss.text);
    if (is_misnamed && has_failed_by_it)
        memcpy(health->failure.text, health->loss.text, sizeof(health->loss.text));
    weft_control_unlock(control);
}

enum weft_presence weft_control_presence(struct weft_control *control, int peer)
{
    weft_control_lock(control);
    enum weft_presence presence = control->peers[peer].presence;
    weft_control_unlock(control);
    return presence;
}

static bool is_in_doubt(const struct weft_peer *peer)
{
    return weft_is_given_up(peer->presence) ||
           (peer->is_in_doubt && weft_is_gone(peer->presence) && peer->presence != WEFT_DEAD);
}

bool weft_control_is_in_doubt(struct weft_control *control, int peer)
{
    weft_control_lock(control);
    bool is_doubted = is_in_doubt(&control->peers[peer]);
    weft_control_unlock(control);
    return is_doubted;
}

void weft_control_doubt(struct weft_control *control, int peer)
{
    weft_control_lock(control);
    control->peers[peer].is_in_doubt = true;
    weft_control_unlock(control);
}

int weft_control_first_failed(struct weft_control *control)
{
    weft_control_lock(control);
    int rank = control->first_failed;
    weft_control_unlock(control);
    return rank;
}

void weft_control_describe(struct weft_control *control, int peer, char text[WEFT_MESSAGE_BYTES])
{
    weft_control_lock(control);
    describe(control, peer, control->peers[peer].presence, text);
    weft_control_unlock(control);
}

void weft_control_fail(struct weft_control *control, weft_status status)
{
    weft_control_lock(control);
    weft_notice_failure(control, status);
    weft_control_unlock(control);
}

void weft_control_withdraw(struct weft_control *control, enum weft_presence how)
{
    struct weft_health *health = control->setup.health;
    char text[WEFT_MESSAGE_BYTES];

    weft_control_lock(control);
    describe(control, control->setup.rank, how, text);
    /* Giving up on a communicator that has failed is an effect, and must not pass for the cause. */
    bool is_effect = knows_of_loss(control) || weft_error_status(&health->failure) != WEFT_OK;
    is_effect &= how != WEFT_REVOKED || !is_only_revoked(control);
    if (set_error(control, &health->failure, WEFT_INVALID_USAGE, text) && is_effect &&
        how == WEFT_REVOKED)
        spread_failure(control, BY_THE_LOSS, health->loss.text);
    if (!is_effect) {
        weft_notice_departure(control, control->setup.rank, how);
    } else if (how != WEFT_REVOKED) {
        weft_notice_departure(control, control->setup.rank, WEFT_LEFT);
        weft_contacts_notify(control, WEFT_FRAME_GOODBYE, 0, NULL, 0);
    }
    weft_control_unlock(control);
}

void weft_control_give_up_doubted(struct weft_control *control)
{
    weft_control_lock(control);
    for (int rank = 0; rank < control->setup.nranks; rank++)
        if (control->peers[rank].presence == WEFT_ABSENT && control->peers[rank].is_in_doubt)
            weft_notice_departure(control, rank, WEFT_REFUSING);
    weft_control_unlock(control);
}

void weft_control_retire(struct weft_control *control)
{
    weft_control_lock(control);
    for (int rank = 0; rank < control->setup.nranks; rank++)
        control->has_given_up_ranks |= is_in_doubt(&control->peers[rank]);
    control->is_retired = true;
    weft_control_unlock(control);
}

void weft_control_abandon(struct weft_control *control, uint32_t tag, weft_status status)
{
    struct weft_abandonment notice = { tag, status, "" };

    _Static_assert(sizeof(notice.text) == WEFT_MESSAGE_BYTES, "a message must fit");
    weft_control_lock(control);
    sign_error(control, notice.text);
    spread_abandonment(control, &notice);
    weft_control_unlock(control);
}

weft_status weft_control_check_exchange(struct weft_control *control, uint32_t tag)
{
    weft_control_lock(control);
    const struct weft_abandonment *found = find_abandonment(control, WEFT_EVERY_EXCHANGE);
    if (!found)
        found = find_abandonment(control, tag);
    weft_status status =
        found ? weft_fail(weft_status_from_peer(found->status), 0, "%s", found->text) : WEFT_OK;
    weft_control_unlock(control);
    return status;
}

enum weft_decision weft_control_decide(struct weft_control *control, enum weft_decision decision)
{
    weft_control_lock(control);
    spread_decision(control, decision);
    decision = control->decision;
    weft_control_unlock(control);
    return decision;
}
