/* Waiting for other ranks outside the data path, and every reason to stop waiting. */
#include "wireup/wireup.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"

#define LOSS_GRACE_SECONDS 1.0 /* a rank may exit as soon as its own call has returned */
#define TICK_SECONDS 0.05
#define QUESTION_SECONDS 0.5
#define EXCLUDED_SECONDS 3.0 /* a peer that left this rank out may yet begin another shrink */

static void begin(struct weft_wireup *wireup, uint64_t identity, const bool excluded[])
{
    struct weft_exchange *exchange = &wireup->exchange;

    snprintf(exchange->call, sizeof(exchange->call), "%s",
             wireup->call ? wireup->call : "a call that needs all ranks");
    /* The top bit keeps it from the fixed tags, and the lowest is for the direction. */
    exchange->tag =
        (uint32_t)weft_hash_mix(identity, weft_hash_text(exchange->call)) << 1 | 1U << 31;
    exchange->is_running = true;
    exchange->is_shrink = excluded != NULL;
    exchange->has_queued_calls = wireup->has_queued_calls;
    wireup->started = weft_now();
    wireup->warned_at = 0;
    /* A rank that was lost before this call began has not finished it, and so gets no grace. */
    wireup->lost_at = weft_error_status(&wireup->setup.health->loss) != WEFT_OK
                          ? wireup->started - 2 * LOSS_GRACE_SECONDS
                          : 0;
    weft_control_set_exchange(wireup->control, exchange, excluded);
}

void weft_wireup_resume(struct weft_wireup *wireup, bool despite_failure)
{
    wireup->members = NULL;
    wireup->despite_failure = despite_failure;
    begin(wireup, weft_hash_mix(1, ++wireup->exchange.number), NULL);
}

void weft_wireup_resume_among(struct weft_wireup *wireup, const int *members, int count,
                              const bool excluded[])
{
    uint64_t identity = 2;

    for (int i = 0; i < count; i++) {
        identity = weft_hash_mix(identity, (uint64_t)members[i]);
        wireup->member_index = members[i] == wireup->setup.rank ? i : wireup->member_index;
    }
    wireup->members = members;
    wireup->member_count = count;
    wireup->despite_failure = true;
    begin(wireup, identity, excluded);
}

void weft_wireup_end(struct weft_wireup *wireup, weft_status status)
{
    struct weft_exchange *exchange = &wireup->exchange;
    bool is_mismatch = status == WEFT_INVALID_USAGE && !weft_wireup_is_cancelled(wireup);

    if (!exchange->is_running)
        return;
    if (status != WEFT_OK)
        weft_control_abandon(wireup->control, is_mismatch ? WEFT_EVERY_EXCHANGE : exchange->tag,
                             status);
    if (is_mismatch || (status != WEFT_OK && !exchange->is_shrink))
        weft_control_fail(wireup->control, status);
    exchange->is_running = false;
    wireup->members = NULL;
    weft_control_set_exchange(wireup->control, exchange, NULL);
}

static weft_status fail_for(struct weft_wireup *wireup, int rank)
{
    char text[WEFT_MESSAGE_BYTES];

    weft_control_describe(wireup->control, rank, text);
    return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", text);
}

static int failed_member(struct weft_wireup *wireup)
{
    int first = weft_control_first_failed(wireup->control);

    for (int i = 0; first >= 0 && wireup->members && i < wireup->member_count; i++)
        if (weft_has_failed(weft_control_presence(wireup->control, wireup->members[i])))
            return wireup->members[i];
    return wireup->members ? -1 : first;
}

static weft_status check_health(struct weft_wireup *wireup, const struct weft_wireup *of)
{
    const struct weft_health *health = of->setup.health;

    if (of->despite_failure)
        return WEFT_OK;
    if (weft_error_status(&health->failure) != WEFT_OK)
        return weft_fail(weft_error_status(&health->failure), 0, "%s", health->failure.text);
    if (weft_error_status(&health->loss) == WEFT_OK)
        return WEFT_OK;
    wireup->lost_at = wireup->lost_at ? wireup->lost_at : weft_now();
    if (wireup->fails_at_once || weft_now() - wireup->lost_at > LOSS_GRACE_SECONDS)
        return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", health->loss.text);
    return WEFT_OK;
}

static void describe_wait(struct weft_wireup *wireup, int peer, double seconds,
                          char text[WEFT_MESSAGE_BYTES])
{
    snprintf(text, WEFT_MESSAGE_BYTES, "rank %d has waited %.1f s in %s, for rank %d",
             weft_control_name(wireup->control, wireup->setup.rank), seconds,
             wireup->call ? wireup->call : "creation", weft_control_name(wireup->control, peer));
}

weft_status weft_wireup_check_deadline(struct weft_wireup *wireup, int peer)
{
    double seconds = weft_now() - wireup->started;
    char text[WEFT_MESSAGE_BYTES] = "";

    if (weft_wireup_is_cancelled(wireup))
        return weft_fail(WEFT_INVALID_USAGE, 0, "the communicator has been aborted");
    if (peer >= 0 && seconds > QUESTION_SECONDS)
        describe_wait(wireup, peer, seconds, text);
    if (*text && wireup->waiting)
        memcpy(wireup->waiting, text, sizeof(text));
    if (*text && wireup->warning && seconds > wireup->warning + 2 * wireup->warned_at) {
        weft_log(WEFT_LOG_WARN, "%s", text);
        wireup->warned_at = seconds;
    }
    if (wireup->timeout && seconds > wireup->timeout)
        return weft_fail(WEFT_TIMEOUT, 0, "%s took over wait.init_timeout, %g s%s%s",
                         wireup->call ? "the call" : "creation", wireup->timeout, *text ? ": " : "",
                         text);
    if (wireup->exchange.is_running && weft_wireup_is_overdue(wireup, seconds))
        return weft_fail(WEFT_TIMEOUT, 0, "%s; if that is to be expected, raise wait.timeout",
                         *text ? text : "another rank is late");
    return WEFT_OK;
}

static weft_status check_others(struct weft_wireup *wireup)
{
    weft_status status = weft_wireup_is_cancelled(wireup) ? WEFT_OK : check_health(wireup, wireup);

    if (status == WEFT_OK && wireup->parent && !wireup->joined)
        status = check_health(wireup, wireup->parent);
    if (status == WEFT_OK && wireup->exchange.is_running)
        status = weft_control_check_exchange(wireup->control, wireup->exchange.tag);
    int failed = status == WEFT_OK && wireup->despite_failure ? failed_member(wireup) : -1;
    return failed >= 0 ? fail_for(wireup, failed) : status;
}

static weft_status check(struct weft_wireup *wireup, int peer)
{
    weft_status status = check_others(wireup);
    return status == WEFT_OK ? weft_wireup_check_deadline(wireup, peer) : status;
}

weft_status weft_wireup_check(struct weft_wireup *wireup)
{
    return check(wireup, -1);
}

weft_status weft_wireup_await_lifelines(struct weft_wireup *wireup)
{
    while (!wireup->has_lifelines) {
        uint64_t seen = weft_control_events(wireup->control);
        int missing = weft_control_missing_lifeline(wireup->control);
        wireup->has_lifelines = missing < 0;
        weft_status status = missing < 0 ? WEFT_OK : check(wireup, missing);
        if (status != WEFT_OK)
            return status;
        if (missing >= 0)
            weft_control_wait(wireup->control, seen, TICK_SECONDS);
    }
    return WEFT_OK;
}

weft_status weft_wireup_find_cause(struct weft_wireup *wireup, int suspect, weft_status status)
{
    double until = weft_now() + (suspect < 0 ? 0 : LOSS_GRACE_SECONDS);

    if (suspect >= 0)
        weft_control_watch(wireup->control, suspect);
    do {
        uint64_t seen = weft_control_events(wireup->control);
        weft_status cause = weft_control_check_exchange(wireup->control, wireup->exchange.tag);
        if (cause != WEFT_OK)
            return cause;
        if (suspect >= 0 && weft_has_failed(weft_control_presence(wireup->control, suspect)))
            return fail_for(wireup, suspect);
        if (suspect < 0 && weft_error_status(&wireup->setup.health->loss) != WEFT_OK)
            return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", wireup->setup.health->loss.text);
        weft_control_wait(wireup->control, seen, until - weft_now());
    } while (weft_now() < until);
    return status;
}

bool weft_wireup_take_exchange(struct weft_control *control, int peer, struct weft_exchange *theirs)
{
    struct weft_frame *mail;
    bool has_come = false;

    while ((mail = weft_control_receive(control, peer, WEFT_TAG_EXCHANGE, 0))) {
        has_come = mail->header.bytes == sizeof(*theirs);
        if (has_come)
            memcpy(theirs, mail->data, sizeof(*theirs));
        free(mail);
    }
    if (has_come)
        theirs->call[sizeof(theirs->call) - 1] = '\0';
    return has_come;
}

static weft_status compare(const struct weft_wireup *wireup, int peer,
                           const struct weft_exchange *theirs)
{
    const struct weft_exchange *ours = &wireup->exchange;
    bool is_left_out = theirs->is_shrink && theirs->excludes_asker;
    bool differs;

    if (theirs->tag == ours->tag)
        return WEFT_OK;
    if (ours->is_shrink && theirs->is_shrink)
        differs =
            is_left_out ? weft_now() - wireup->started > EXCLUDED_SECONDS : theirs->is_running;
    else if (ours->is_shrink)
        differs = theirs->is_running && theirs->number > ours->number;
    else if (theirs->is_shrink)
        differs = theirs->is_running && !is_left_out && theirs->number < ours->number;
    else
        differs = theirs->number == ours->number;
    if (!differs)
        return WEFT_OK;
    if (ours->is_shrink && theirs->is_shrink)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "ranks %d and %d disagree on which ranks stay; pass the same list "
                         "everywhere, or call weft_comm_shrink_to_survivors",
                         wireup->setup.rank, peer);
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d called %s and rank %d called %s; all ranks must make the same calls "
                     "in the same order",
                     wireup->setup.rank, ours->call, peer, theirs->call);
}

/* One wait for one peer. */
struct wait {
    int peer;
    double since, asked_at, gone_at;
    bool awaits_answer;
};

static weft_status question(struct weft_wireup *wireup, struct wait *wait, double now)
{
    struct weft_exchange theirs;

    if (now - wait->since > TICK_SECONDS)
        weft_control_watch(wireup->control, wait->peer);
    if (!wireup->exchange.is_running || now - wait->since < QUESTION_SECONDS)
        return WEFT_OK;
    if (weft_wireup_take_exchange(wireup->control, wait->peer, &theirs) && wait->awaits_answer) {
        wait->awaits_answer = false;
        /* After a loss, a rank may still be in a call that the others have given up. */
        return weft_control_first_failed(wireup->control) >= 0 &&
                       !(theirs.is_shrink && wireup->exchange.is_shrink)
                   ? WEFT_OK
                   : compare(wireup, wait->peer, &theirs);
    }
    if (wait->awaits_answer || now - wait->asked_at < QUESTION_SECONDS)
        return WEFT_OK;
    wait->awaits_answer = true;
    wait->asked_at = now;
    return weft_control_send(wireup->control, wait->peer, WEFT_FRAME_QUESTION, WEFT_TAG_EXCHANGE,
                             NULL, 0);
}

static weft_status follow_up(struct weft_wireup *wireup, struct wait *wait,
                             enum weft_presence presence)
{
    const struct weft_error_state *loss = &wireup->setup.health->loss;
    weft_status status = check(wireup, wait->peer);
    double now = weft_now();

    if (status != WEFT_OK || !weft_is_gone(presence))
        return status == WEFT_OK ? question(wireup, wait, now) : status;
    if (!wireup->despite_failure && weft_error_status(loss) != WEFT_OK)
        return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", loss->text);
    /* Why a rank is absent is known to its neighbors, whose word is on its way. */
    wait->gone_at = wait->gone_at ? wait->gone_at : now;
    if (presence == WEFT_ABSENT && now - wait->gone_at < LOSS_GRACE_SECONDS)
        return WEFT_OK;
    return fail_for(wireup, wait->peer);
}

weft_status weft_wireup_receive(struct weft_wireup *wireup, int peer, uint32_t tag, size_t bytes,
                                struct weft_frame **frame)
{
    struct wait wait = { .peer = peer, .since = weft_now() };

    /* Mail that ranks sent before they gave up must not let a latecomer succeed. */
    weft_status status = wireup->exchange.is_running ? check_others(wireup) : WEFT_OK;
    *frame = NULL;
    while (status == WEFT_OK) {
        uint64_t seen = weft_control_events(wireup->control);
        enum weft_presence presence = weft_control_presence(wireup->control, peer);
        *frame = weft_control_receive(wireup->control, peer, tag, 0); /* its last mail is in */
        if (*frame)
            break;
        status = follow_up(wireup, &wait, presence);
        if (status == WEFT_OK)
            weft_control_wait(wireup->control, seen, TICK_SECONDS);
    }
    if (wireup->waiting)
        *wireup->waiting = '\0';
    if (!*frame || bytes == SIZE_MAX || (*frame)->header.bytes == bytes)
        return status;
    free(*frame);
    *frame = NULL;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d is at another step of %s; make the same calls everywhere, with the "
                     "same release of Weft and its components",
                     weft_control_name(wireup->control, peer),
                     wireup->call ? wireup->call : "creation");
}
