#include "diagnosis/stall.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "comm/nets.h"
#include "comm/one_sided.h"
#include "diagnosis/peer_query.h"

#define QUESTION_SECONDS 0.5
#define DEADLOCK_SECONDS 2.0 /* before two ranks that wait for each other count as mismatched */
#define ANSWER_SECONDS 1.0
#define NEWS_SECONDS 5.0
#define TEXT_BYTES WEFT_CALL_TEXT_BYTES

/* A rank that left after doing its part is no error, so its data gets this long to arrive. */
#define NEARBY_GRACE_SECONDS 0.02
#define DEVICE_GRACE_SECONDS 0.25
#define LOSS_GRACE_SECONDS 2.0
#define DEPARTURE_GRACE_SECONDS 4.0

static void describe_task(const struct weft_task *task, char text[TEXT_BYTES])
{
    struct weft_record record = task->record;

    if (weft_task_is_one_sided(task)) {
        snprintf(text, TEXT_BYTES, "%s(peer %d)", task->choice->offer.name, task->call.root);
    } else if (task->kind == WEFT_TASK_COLLECTIVE) {
        weft_record_text(&record, text);
        weft_append(text, TEXT_BYTES, ", collective number %" PRIu64, record.sequence);
    } else {
        snprintf(text, TEXT_BYTES, "%s(count %zu, %s, peer %d)",
                 task->kind == WEFT_TASK_SEND ? "send" : "recv", task->call.count,
                 weft_type_name(task->call.type), task->call.root);
    }
}

static void show_stall(const struct weft_task *task, int peer, double seconds)
{
    struct weft_status_page *page = task->comm->status_page;
    char call[TEXT_BYTES] = "";

    describe_task(task, call);
    if (strcmp(call, page->stalled_call) != 0)
        memcpy(page->stalled_call, call, sizeof(call));
    page->stalled_since = weft_time_of_day() - seconds;
    page->awaited = peer;
}

/* The call that a failure ends is the one that never ended. */
static weft_status fail_in(const struct weft_task *task, int peer, double seconds,
                           weft_status status)
{
    if (!*task->comm->status_page->waiting)
        show_stall(task, peer, seconds);
    task->comm->status_page->failed_in_stall = WEFT_FAILED_AT_ONCE;
    return status;
}

static weft_status compare_calls(const struct weft_task *task, int peer,
                                 const struct weft_summary *answer)
{
    const struct weft_record *theirs = &answer->calls->record;
    char sides[WEFT_MESSAGE_BYTES] = "";

    if (!weft_task_is_collective(task) || !answer->call_count ||
        theirs->sequence != task->record.sequence)
        return weft_compare_calls(task->comm, peer, answer);
    if (weft_differing_field(&task->record, theirs) &&
        task->record.collective < WEFT_NUM_COLLECTIVES)
        weft_query_all_peers(task, sides);
    weft_status status = weft_compare_records(task->comm, &task->record, peer, theirs, sides);
    return status == WEFT_OK ? weft_compare_calls(task->comm, peer, answer) : status;
}

static void describe_stall(const struct weft_stall *stall, const struct weft_task *task, int peer,
                           double seconds, char text[WEFT_MESSAGE_BYTES])
{
    char call[TEXT_BYTES];

    describe_task(task, call);
    snprintf(text, WEFT_MESSAGE_BYTES, "rank %d has waited %.1f s in %s", task->comm->layout.rank,
             seconds, call);
    if (peer < 0)
        return;
    weft_append(text, WEFT_MESSAGE_BYTES, ", for rank %d, which ", peer);
    if (!stall->answered || stall->answered_by != peer)
        weft_append(text, WEFT_MESSAGE_BYTES, "does not answer: it may be stopped or cut off");
    else if (!weft_task_is_collective(task))
        weft_append(text, WEFT_MESSAGE_BYTES, "is running, but has not made the matching call");
    else if (stall->latest < task->record.sequence)
        weft_append(text, WEFT_MESSAGE_BYTES, "is behind: it has made %" PRIu64 " collective calls",
                    stall->latest);
    else
        weft_append(text, WEFT_MESSAGE_BYTES, "has made the call too, and may wait for another");
}

/* Two ranks that each send, or each receive, and can do nothing else until that has ended. */
static weft_status check_for_deadlock(const struct weft_task *task, int peer,
                                      const struct weft_summary *answer)
{
    const struct weft_status_page *page = task->comm->status_page;
    const _Atomic uint64_t *posted = page->peers[peer].posted;
    bool sends = task->kind == WEFT_TASK_SEND;
    char call[TEXT_BYTES];

    if (!page->blocked_in || answer->blocked_in != page->blocked_in ||
        posted[sends] <= answer->posted[!sends] || answer->posted[sends] <= posted[!sends])
        return WEFT_OK;
    describe_task(task, call);
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d is in %s, and rank %d in a %s it, so each waits for the other; "
                     "match them, and put an exchange in a group",
                     task->comm->layout.rank, call, peer, sends ? "send to" : "receive from");
}

/* The peer is in a split or the like, which waits for this rank in turn. */
static weft_status check_for_exchange(const struct weft_stall *stall, const struct weft_task *task,
                                      int peer)
{
    struct weft_control *control = task->comm->control;
    struct weft_exchange ours;
    struct weft_exchange theirs;
    char call[TEXT_BYTES];

    weft_control_get_exchange(control, &ours);
    if (!weft_wireup_take_exchange(control, peer, &theirs) || stall->seconds < DEADLOCK_SECONDS ||
        !theirs.is_running || theirs.has_queued_calls || ours.is_running ||
        (theirs.is_shrink ? theirs.excludes_asker : theirs.number <= ours.number))
        return WEFT_OK;
    bool is_behind =
        stall->answered && stall->answered_by == peer && stall->latest < task->record.sequence;
    if (weft_task_is_collective(task) ? !is_behind : !task->comm->status_page->blocked_in)
        return WEFT_OK;
    describe_task(task, call);
    weft_fail(WEFT_INVALID_USAGE, 0,
              "rank %d called %s and rank %d called %s; all ranks must make the same calls "
              "in the same order",
              task->comm->layout.rank, call, peer, theirs.call);
    weft_control_abandon(control, WEFT_EVERY_EXCHANGE,
                         WEFT_INVALID_USAGE); /* a shrink outlives a failure */
    return WEFT_INVALID_USAGE;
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

/* Without diagnosis no rank says how far it came, and puts are not counted. */
static bool may_have_done_its_part(const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    bool sends = task->kind == WEFT_TASK_SEND;
    struct weft_summary farewell;

    if (!comm->runtime->core.diagnose || weft_task_is_one_sided(task))
        return true;
    if (!weft_read_farewell(comm, peer, &farewell) ||
        weft_compare_calls(comm, peer, &farewell) != WEFT_OK ||
        weft_compare_messages(comm, peer, &farewell) != WEFT_OK)
        return false;
    return weft_task_is_collective(task)
               ? farewell.latest >= task->record.sequence
               : farewell.posted[!sends] >= comm->peer_counters[peer].posted[sends];
}

/* After an outage, each connection sends its last data again in its own time. */
static weft_status check_for_departure(struct weft_stall *stall, const struct weft_task *task,
                                       int peer)
{
    const struct weft_comm *comm = task->comm;
    bool is_nearby = comm->host_of[peer] == comm->host_of[comm->layout.rank];
    char lead[WEFT_MESSAGE_BYTES];

    if (!weft_is_gone(weft_control_presence(comm->control, peer)))
        return WEFT_OK;
    if (!stall->gone_at)
        stall->gone_at = stall->seconds;
    double waited = stall->seconds - (is_nearby ? 0 : stall->gone_at);
    if (waited < DEPARTURE_GRACE_SECONDS ||
        (!is_nearby && waited < comm->runtime->core.host_timeout &&
         may_have_done_its_part(task, peer)))
        return WEFT_OK;
    describe_task(task, lead);
    weft_append(lead, sizeof(lead), " needs rank %d, but", peer);
    return explain_departure(comm, peer, WEFT_REMOTE_ERROR, lead);
}

static weft_status question_peer(struct weft_stall *stall, const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    struct weft_summary answer;

    weft_status status = check_for_departure(stall, task, peer);
    if (status == WEFT_OK && weft_take_answer(task, peer, 0, &answer)) {
        stall->answered = true;
        stall->answered_by = peer;
        stall->latest = answer.latest;
        status = compare_calls(task, peer, &answer);
        if (status == WEFT_OK && stall->seconds > DEADLOCK_SECONDS)
            status = check_for_deadlock(task, peer, &answer);
    }
    if (status == WEFT_OK && weft_error_status(&comm->health.loss) == WEFT_OK)
        status = check_for_exchange(stall, task, peer);
    if (status != WEFT_OK ||
        stall->seconds - stall->asked_at < QUESTION_SECONDS + stall->seconds / 16)
        return status;
    stall->asked_at = stall->seconds;
    status = weft_query_peer(task, peer);
    return status == WEFT_OK ? weft_control_send(comm->control, peer, WEFT_FRAME_QUESTION,
                                                 WEFT_TAG_EXCHANGE, NULL, 0)
                             : status;
}

/*
 * What a rank of this host wrote has arrived, and a NIC that reads memory itself sends nothing for
 * a dead process. A kernel does go on sending from its buffers, and then closes the link.
 */
static double grace_for(const struct weft_comm *comm, int peer)
{
    const struct weft_module *net = weft_net_between(comm, peer);
    bool is_nearby = comm->host_of[peer] == comm->host_of[comm->layout.rank];

    if (weft_control_presence(comm->control, peer) == WEFT_CUT_OFF)
        return 0;
    if (is_nearby && comm->layout.host_memory && net && net->ops.net.within_host)
        return NEARBY_GRACE_SECONDS;
    bool has_sent =
        comm->peer_counters[peer].bytes[0][false] || comm->peer_counters[peer].bytes[1][false];
    return (is_nearby && !comm->layout.host_memory) || !has_sent ||
                   (net && net->ops.net.register_memory)
               ? DEVICE_GRACE_SECONDS
               : LOSS_GRACE_SECONDS;
}

/* The caller looks for data between the call that sees the loss and the one that acts on it. */
static bool is_doomed(struct weft_stall *stall, const struct weft_comm *comm, int peer)
{
    enum weft_presence presence =
        peer < 0 ? WEFT_PRESENT : weft_control_presence(comm->control, peer);

    if (stall->seconds > LOSS_GRACE_SECONDS)
        return true;
    if (presence == WEFT_PRESENT) {
        stall->lost_at = 0;
        return false;
    }
    if (stall->lost_at)
        return stall->seconds - stall->lost_at > grace_for(comm, peer);
    stall->lost_at = stall->seconds;
    return false;
}

static weft_status report(struct weft_stall *stall, const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_core_config *config = &comm->runtime->core;
    double seconds = stall->seconds;
    char text[WEFT_MESSAGE_BYTES] = "";

    /* It waits for the first answer, so that it does not call a live rank silent. */
    if (peer >= 0 && !stall->answered && seconds < 2 * QUESTION_SECONDS)
        return WEFT_OK;
    describe_stall(stall, task, peer, seconds, text);
    show_stall(task, peer, seconds);
    comm->status_page->blocked_in = stall->blocks_caller && task->kind != WEFT_TASK_COLLECTIVE
                                        ? WEFT_KIND_RECV + (task->kind == WEFT_TASK_SEND)
                                        : 0;
    memcpy(comm->status_page->waiting, text, sizeof(text));
    if (weft_wireup_is_overdue(&comm->wireup, seconds)) {
        weft_query_all_peers(task, text);
        return weft_fail(WEFT_TIMEOUT, 0, "%s; if that is to be expected, raise wait.timeout",
                         text);
    }
    if (config->stall_warning && seconds > config->stall_warning + 2 * stall->warned_at) {
        weft_query_all_peers(task, text);
        weft_log(WEFT_LOG_WARN, "%s", text);
        stall->warned_at = seconds;
    }
    return WEFT_OK;
}

weft_status weft_watch_stall(struct weft_stall *stall, const struct weft_task *task, int peer,
                             double seconds)
{
    const struct weft_comm *comm = task->comm;
    weft_status status = WEFT_OK;

    peer = peer < comm->layout.nranks && peer != comm->layout.rank ? peer : -1;
    if (seconds < stall->seconds)
        *stall = (struct weft_stall){ .blocks_caller = stall->blocks_caller };
    if (peer >= 0)
        weft_count(&comm->peer_counters[peer].waited_ns,
                   (uint64_t)((seconds - stall->seconds) * 1e9));
    stall->seconds = seconds;

    if (weft_error_status(&comm->health.loss) != WEFT_OK && is_doomed(stall, comm, peer))
        status = weft_fail(WEFT_REMOTE_ERROR, 0, "%s", comm->health.loss.text);
    if (status == WEFT_OK && seconds > QUESTION_SECONDS && peer >= 0)
        status = question_peer(stall, task, peer);
    if (status == WEFT_OK && seconds > QUESTION_SECONDS)
        status = report(stall, task, peer);
    return status == WEFT_OK ? WEFT_OK : fail_in(task, peer, seconds, status);
}

static weft_status explain_mismatch(const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    struct weft_summary answer;
    char counts[WEFT_MESSAGE_BYTES] = "";
    char call[TEXT_BYTES];

    if (weft_query_peer(task, peer) == WEFT_OK &&
        (weft_take_answer(task, peer, ANSWER_SECONDS, &answer) ||
         weft_read_farewell(comm, peer, &answer))) {
        if (weft_task_is_collective(task) && compare_calls(task, peer, &answer) != WEFT_OK)
            return WEFT_INVALID_USAGE;
        if (weft_compare_messages(comm, peer, &answer) != WEFT_OK)
            snprintf(counts, sizeof(counts), ": %s", weft_error_text());
    }
    describe_task(task, call);
    return weft_fail(
        WEFT_INVALID_USAGE, 0, "rank %d is in %s, but rank %d has %s%s; make the two agree",
        comm->layout.rank, call, peer,
        task->kind == WEFT_TASK_COLLECTIVE ? "another call or count" : "another count or type",
        counts);
}

/*
 * A link breaks because of what happened to a rank, and news of that may be behind. The peer's
 * answer comes after any that it has, so only then does the link's own error stand.
 */
static weft_status await_news(const struct weft_task *task, int peer, weft_status status)
{
    const struct weft_comm *comm = task->comm;
    char cause[WEFT_MESSAGE_BYTES];
    struct weft_summary answer;

    snprintf(cause, sizeof(cause), "%s", weft_error_text());
    weft_ask_for_summary(comm, peer, WEFT_TAG_RECORD, UINT64_MAX);
    for (double until = weft_now() + NEWS_SECONDS; weft_now() < until;) {
        uint64_t seen = weft_control_events(comm->control);
        bool is_settled = weft_control_presence(comm->control, peer) == WEFT_LEFT;
        while (!is_settled && weft_take_summary(comm, peer, WEFT_TAG_RECORD, 0, &answer))
            is_settled = answer.asked == UINT64_MAX;
        if (weft_error_status(&comm->health.loss) != WEFT_OK)
            return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", comm->health.loss.text);
        if (is_settled || weft_error_status(&comm->health.failure) != WEFT_OK)
            break;
        weft_control_wait(comm->control, seen, until - weft_now());
    }
    if (!weft_is_gone(weft_control_presence(comm->control, peer)))
        return weft_fail(status, 0, "%s", cause);
    weft_append(cause, sizeof(cause), ":");
    return explain_departure(comm, peer, status, cause);
}

weft_status weft_watch_explain(const struct weft_task *task, weft_status status,
                               const struct weft_progress *progress)
{
    int peer = progress->peer;

    if (peer < 0 || peer >= task->comm->layout.nranks || peer == task->comm->layout.rank)
        return status;
    if (progress->mismatch)
        status = explain_mismatch(task, peer);
    else if (status == WEFT_REMOTE_ERROR || status == WEFT_SYSTEM_ERROR)
        status = await_news(task, peer, status);
    return fail_in(task, peer, 0, status);
}
