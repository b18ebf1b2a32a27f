#include "diagnosis/inquiry.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "transfer/channel.h"

#define REFRESH_SECONDS 0.5e-3
#define DEADLOCK_SECONDS 2.0 /* before two ranks that wait for each other count as mismatched */
#define ANSWER_SECONDS 1.0
#define NEWS_SECONDS 5.0

/* A rank that left after doing its part is no error, so its data gets this long to arrive. */
#define NEARBY_GRACE_SECONDS 0.02
#define DEVICE_GRACE_SECONDS 0.25
#define LOSS_GRACE_SECONDS 2.0
#define DEPARTURE_GRACE_SECONDS 4.0

void weft_task_text(const struct weft_task *task, char text[WEFT_CALL_TEXT_BYTES])
{
    if (weft_call_is_collective(&task->call) && task->record.sequence)
        weft_numbered_record_text(&task->record, text);
    else
        weft_call_text(&task->call, text);
}

static bool is_nearby(const struct weft_comm *comm, int peer)
{
    return comm->host_of[peer] == comm->host_of[comm->layout.rank];
}

/* Returns whether it was due. Thousands of calls may be waiting for one peer. */
static bool refresh_presence(const struct weft_comm *comm, int peer, double now)
{
    struct weft_peer_state *state = &comm->peer_states[peer];

    if (now - state->refreshed_at < REFRESH_SECONDS)
        return false;
    state->refreshed_at = now;
    state->presence = weft_control_presence(comm->control, peer);
    if (state->presence != WEFT_PRESENT && !state->absent_since)
        state->absent_since = now;
    return true;
}

/*
 * What a rank of this host wrote has arrived, and a NIC that reads memory itself sends nothing for
 * a dead process. A kernel does go on sending from its buffers, and then closes the link.
 */
static double grace_for(const struct weft_comm *comm, int peer)
{
    const struct weft_module *net = weft_net_between(comm, peer);

    if (comm->peer_states[peer].presence == WEFT_CUT_OFF)
        return 0;
    if (is_nearby(comm, peer) && comm->layout.host_memory && net && net->ops.net.within_host)
        return NEARBY_GRACE_SECONDS;
    bool has_sent =
        comm->peer_counters[peer].bytes[0][false] || comm->peer_counters[peer].bytes[1][false];
    return (is_nearby(comm, peer) && !comm->layout.host_memory) || !has_sent ||
                   (net && net->ops.net.register_memory)
               ? DEVICE_GRACE_SECONDS
               : LOSS_GRACE_SECONDS;
}

/* The executor looks for data between the check that sees the loss and the one that acts on it. */
weft_status weft_check_for_loss(const struct weft_task *task, int peer, double since, double now,
                                bool is_patient)
{
    const struct weft_comm *comm = task->comm;

    if (weft_error_status(&comm->health.loss) == WEFT_OK)
        return WEFT_OK;
    bool is_doomed = !is_patient && now - since > LOSS_GRACE_SECONDS;
    if (peer >= 0) {
        refresh_presence(comm, peer, now);
        double absent_since = comm->peer_states[peer].absent_since;
        is_doomed |= absent_since && now - MAX(absent_since, since) > grace_for(comm, peer);
    }
    return is_doomed ? weft_fail(WEFT_REMOTE_ERROR, 0, "%s", comm->health.loss.text) : WEFT_OK;
}

static weft_status compare_calls(const struct weft_task *task, int peer,
                                 const struct weft_summary *answer)
{
    const struct weft_record *theirs = &answer->calls->record;
    char sides[WEFT_MESSAGE_BYTES] = "";

    if (!weft_call_is_collective(&task->call) || !answer->call_count ||
        theirs->sequence != task->record.sequence)
        return weft_compare_calls(task->comm, peer, answer);
    if (weft_differing_field(&task->record, theirs) &&
        task->record.collective < WEFT_NUM_COLLECTIVES)
        weft_query_all_peers(task, sides);
    weft_status status = weft_compare_records(task->comm, &task->record, peer, theirs, sides);
    return status == WEFT_OK ? weft_compare_calls(task->comm, peer, answer) : status;
}

/* Puts what has become of @p peer after @p lead, unless its last calls show a mismatch. */
static weft_status explain_departure(const struct weft_comm *comm, int peer, weft_status status,
                                     const char *lead)
{
    struct weft_summary farewell;
    char how[WEFT_MESSAGE_BYTES];

    if (weft_read_farewell(comm, peer, &farewell) &&
        weft_compare_calls(comm, peer, &farewell) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    weft_control_describe(comm->control, peer, how);
    return weft_fail(status, 0, "%s it%s", lead, strchr(how + strlen("rank "), ' '));
}

/* Without diagnosis no rank says how far it came. */
static bool may_have_done_its_part(const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_call *call = &task->call;
    bool sends = weft_call_sends(call);
    struct weft_summary farewell;

    if (!comm->runtime->core.diagnose)
        return true;
    if (!weft_read_farewell(comm, peer, &farewell) ||
        weft_compare_calls(comm, peer, &farewell) != WEFT_OK ||
        weft_compare_messages(comm, peer, &farewell) != WEFT_OK)
        return false;
    if (weft_call_is_collective(call))
        return farewell.latest >= task->record.sequence;
    if (!weft_call_is_p2p(call))
        return call->op_class == WEFT_CLASS_WAIT_SIGNAL &&
               farewell.puts > weft_puts_counted(comm, peer, false);
    if (call->p2p.is_tagged && call->peer == WEFT_ANY_PEER)
        return farewell.tagged[true] > comm->peer_states[peer].tagged[false];
    if (call->p2p.is_tagged)
        return farewell.tagged[!sends] &&
               farewell.tagged[!sends] >= comm->peer_states[peer].tagged[sends];
    return farewell.posted[!sends] >= comm->peer_counters[peer].posted[sends];
}

/* What the peer has sent through memory needs only one more look. A socket may still hold some. */
static bool has_no_data_under_way(const struct weft_comm *comm, int peer)
{
    const struct weft_module *net = weft_net_between(comm, peer);

    return is_nearby(comm, peer) && (!net || net->ops.net.within_host);
}

/* After an outage, each connection sends its last data again in its own time. */
static bool has_left_for_good(const struct weft_task *task, int peer, double since, double now)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_peer_state *state = &comm->peer_states[peer];

    if (!weft_is_gone(state->presence))
        return false;
    /* A kernel may not yet have seen the signal of a put that has just landed. */
    if (task->call.op_class == WEFT_CLASS_WAIT_SIGNAL)
        since = MAX(since, weft_put_landed_at(comm, peer));
    if (has_no_data_under_way(comm, peer))
        return now - since >= DEPARTURE_GRACE_SECONDS &&
               now - state->absent_since >= DEVICE_GRACE_SECONDS;
    double waited = now - MAX(since, state->absent_since);
    return waited >= DEPARTURE_GRACE_SECONDS &&
           (waited >= comm->runtime->core.host_timeout || !may_have_done_its_part(task, peer));
}

/* Two ranks that each send, or each receive, and can do nothing else until that has ended. */
static weft_status check_for_deadlock(const struct weft_task *task, int peer)
{
    const struct weft_status_page *page = task->comm->status_page;
    const struct weft_peer_state *theirs = &task->comm->peer_states[peer];
    const _Atomic uint64_t *posted = page->peers[peer].posted;
    bool sends = weft_call_sends(&task->call);
    char call[WEFT_CALL_TEXT_BYTES];

    if (!page->blocked_in || theirs->blocked_in != page->blocked_in ||
        posted[sends] <= theirs->posted[!sends] || theirs->posted[sends] <= posted[!sends])
        return WEFT_OK;
    weft_task_text(task, call);
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d is in %s, and rank %d in a %s it, so each waits for the other; "
                     "match them, and put an exchange in a group",
                     task->comm->layout.rank, call, peer, sends ? "send to" : "receive from");
}

/* The peer is in a split or the like, which waits for this rank in turn. */
static weft_status check_for_exchange(const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_peer_state *state = &comm->peer_states[peer];
    const struct weft_exchange *theirs = &state->exchange;
    struct weft_exchange ours;
    char call[WEFT_CALL_TEXT_BYTES];

    if (!theirs->is_running || theirs->has_queued_calls ||
        weft_error_status(&comm->health.loss) != WEFT_OK)
        return WEFT_OK;
    weft_control_get_exchange(comm->control, &ours);
    if (ours.is_running ||
        (theirs->is_shrink ? theirs->excludes_asker : theirs->number <= ours.number))
        return WEFT_OK;
    if (weft_call_is_collective(&task->call) ? state->latest >= task->record.sequence
                                             : !comm->status_page->blocked_in)
        return WEFT_OK;
    weft_task_text(task, call);
    weft_fail(WEFT_INVALID_USAGE, 0,
              "rank %d called %s and rank %d called %s; all ranks must make the same calls "
              "in the same order",
              comm->layout.rank, call, peer, theirs->call);
    /* A shrink would outlive the communicator's failure. */
    weft_control_abandon(comm->control, WEFT_EVERY_EXCHANGE, WEFT_INVALID_USAGE);
    return WEFT_INVALID_USAGE;
}

static weft_status take_answers(const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    struct weft_peer_state *state = &comm->peer_states[peer];
    weft_status status = WEFT_OK;
    struct weft_summary answer;

    while (status == WEFT_OK && weft_take_summary(comm, peer, WEFT_TAG_RECORD, 0, &answer)) {
        state->answered_for = state->asked_at;
        state->unanswered_since = 0;
        state->latest = answer.latest;
        state->blocked_in = answer.blocked_in;
        memcpy(state->posted, answer.posted, sizeof(state->posted));
        snprintf(state->awaited, sizeof(state->awaited), "%.*s", WEFT_AWAITED_BYTES - 1,
                 answer.awaited);
        status = compare_calls(task, peer, &answer);
    }
    struct weft_exchange exchange;
    if (weft_wireup_take_exchange(comm->control, peer, &exchange))
        state->exchange = exchange;
    return status;
}

/* One question serves every call, so it is about the collective that is running, if there is one.
 */
static weft_status ask(const struct weft_comm *comm, int peer, double now)
{
    struct weft_peer_state *state = &comm->peer_states[peer];

    state->asked_at = now;
    state->exchange.is_running = false;
    if (!state->unanswered_since)
        state->unanswered_since = now;
    weft_status status =
        weft_ask_for_summary(comm, peer, WEFT_TAG_RECORD, comm->status_page->running);
    return status == WEFT_OK ? weft_control_send(comm->control, peer, WEFT_FRAME_QUESTION,
                                                 WEFT_TAG_EXCHANGE, NULL, 0)
                             : status;
}

/* Asking is also how this rank finds out that a peer has gone which it has no connection to. */
static weft_status keep_in_touch(const struct weft_task *task, int peer, double since, double now)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_peer_state *state = &comm->peer_states[peer];

    weft_status status = refresh_presence(comm, peer, now) ? take_answers(task, peer) : WEFT_OK;
    if (status != WEFT_OK || now - state->asked_at < WEFT_QUESTION_SECONDS + (now - since) / 16)
        return status;
    return ask(comm, peer, now);
}

weft_status weft_inquire(const struct weft_task *task, int peer, double since, double now)
{
    const struct weft_comm *comm = task->comm;
    char lead[WEFT_MESSAGE_BYTES];

    weft_status status = keep_in_touch(task, peer, since, now);
    if (status != WEFT_OK)
        return status;
    if (has_left_for_good(task, peer, since, now)) {
        weft_task_text(task, lead);
        weft_append(lead, sizeof(lead), " needs rank %d, but", peer);
        return explain_departure(comm, peer, WEFT_REMOTE_ERROR, lead);
    }
    const struct weft_peer_state *state = &comm->peer_states[peer];
    if (state->unanswered_since || state->answered_for - since < DEADLOCK_SECONDS)
        return WEFT_OK;
    status = check_for_deadlock(task, peer);
    return status == WEFT_OK ? check_for_exchange(task, peer) : status;
}

weft_status weft_inquire_of_any(const struct weft_task *task, double since, double now)
{
    const struct weft_comm *comm = task->comm;
    bool may_still_come = false;
    char call[WEFT_CALL_TEXT_BYTES];

    for (int peer = 0; peer < comm->layout.nranks; peer++) {
        if (peer == comm->layout.rank)
            continue;
        /* One that is there is enough to go on waiting. */
        if (!weft_is_gone(comm->peer_states[peer].presence)) {
            weft_status status = keep_in_touch(task, peer, since, now);
            if (status != WEFT_OK || !weft_is_gone(comm->peer_states[peer].presence))
                return status;
        }
        may_still_come |= !has_left_for_good(task, peer, since, now);
    }
    if (may_still_come)
        return WEFT_OK;
    weft_task_text(task, call);
    return weft_fail(WEFT_REMOTE_ERROR, 0,
                     "rank %d waits in %s, but every other rank has ended its communicator; every "
                     "receive needs its send",
                     comm->layout.rank, call);
}

weft_status weft_explain_mismatch(const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    struct weft_summary answer;
    char counts[WEFT_MESSAGE_BYTES] = "";
    char call[WEFT_CALL_TEXT_BYTES];

    if (weft_query_peer(task, peer) == WEFT_OK &&
        (weft_take_answer(task, peer, ANSWER_SECONDS, &answer) ||
         weft_read_farewell(comm, peer, &answer))) {
        if (weft_call_is_collective(&task->call) && compare_calls(task, peer, &answer) != WEFT_OK)
            return WEFT_INVALID_USAGE;
        if (weft_compare_messages(comm, peer, &answer) != WEFT_OK)
            snprintf(counts, sizeof(counts), ": %s", weft_error_text());
    }
    weft_task_text(task, call);
    return weft_fail(
        WEFT_INVALID_USAGE, 0, "rank %d is in %s, but rank %d has %s%s; make the two agree",
        comm->layout.rank, call, peer,
        weft_call_is_collective(&task->call) ? "another call or count" : "another count or type",
        counts);
}

/*
 * A link breaks because of what happened to a rank, and news of that may be behind. The peer's
 * answer comes after any that it has, so only then does the link's own error stand.
 */
weft_status weft_explain_broken_link(const struct weft_task *task, int peer, weft_status status)
{
    const struct weft_comm *comm = task->comm;
    char cause[WEFT_MESSAGE_BYTES];
    struct weft_summary answer;

    snprintf(cause, sizeof(cause), "%s", weft_error_text());
    weft_ask_for_summary(comm, peer, WEFT_TAG_RECORD, UINT64_MAX);
    for (double until = weft_now() + NEWS_SECONDS; weft_now() < until;) {
        uint64_t seen = weft_control_events(comm->control);
        bool has_heard_all = weft_control_presence(comm->control, peer) == WEFT_LEFT;
        while (!has_heard_all && weft_take_summary(comm, peer, WEFT_TAG_RECORD, 0, &answer))
            has_heard_all = answer.asked == UINT64_MAX;
        if (weft_error_status(&comm->health.loss) != WEFT_OK)
            return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", comm->health.loss.text);
        if (has_heard_all || weft_error_status(&comm->health.failure) != WEFT_OK)
            break;
        weft_control_wait(comm->control, seen, until - weft_now());
    }
    if (!weft_is_gone(weft_control_presence(comm->control, peer)))
        return weft_fail(status, 0, "%s", cause);
    weft_append(cause, sizeof(cause), ":");
    return explain_departure(comm, peer, status, cause);
}
