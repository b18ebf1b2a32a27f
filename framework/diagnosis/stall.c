#include "diagnosis/stall.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "diagnosis/inquiry.h"

#define SHOW_EVERY_SECONDS 0.05
#define WARNINGS_PER_PEER 8 /* in each wait.warning, of calls other than the collective */

/* -1 unless it is another rank. */
static int other_rank(const struct weft_comm *comm, int rank)
{
    return rank >= 0 && rank < comm->layout.nranks && rank != comm->layout.rank ? rank : -1;
}

static void describe_peer(const struct weft_stall *stall, const struct weft_task *task,
                          const struct weft_peer_state *state, double now,
                          char text[WEFT_MESSAGE_BYTES])
{
    bool is_silent =
        state->unanswered_since && now - state->unanswered_since >= WEFT_QUESTION_SECONDS / 2;

    if (is_silent)
        weft_append(text, WEFT_MESSAGE_BYTES,
                    ", which does not answer: it may be stopped or cut off");
    else if (state->answered_for < stall->since)
        return;
    else if (*state->awaited)
        weft_append(text, WEFT_MESSAGE_BYTES, ", which waits for %s", state->awaited);
    else if (!weft_call_is_collective(&task->call))
        weft_append(text, WEFT_MESSAGE_BYTES,
                    ", which is running, but has not made the matching call");
    else if (state->latest < task->record.sequence)
        weft_append(text, WEFT_MESSAGE_BYTES,
                    ", which is behind: it has made %" PRIu64 " collective calls", state->latest);
    else
        weft_append(text, WEFT_MESSAGE_BYTES,
                    ", which has made the call too, and may wait for another");
}

void weft_stall_describe(const struct weft_stall *stall, const struct weft_task *task, double now,
                         char text[WEFT_MESSAGE_BYTES])
{
    const struct weft_comm *comm = task->comm;
    int peer = other_rank(comm, stall->peer);
    char call[WEFT_CALL_TEXT_BYTES];

    weft_task_text(task, call);
    snprintf(text, WEFT_MESSAGE_BYTES, "rank %d has waited %.1f s in %s", comm->layout.rank,
             now - stall->since, call);
    if (stall->awaited) {
        weft_append(text, WEFT_MESSAGE_BYTES, ", for %s", stall->awaited);
    } else if (peer >= 0) {
        weft_append(text, WEFT_MESSAGE_BYTES, ", for rank %d", peer);
        describe_peer(stall, task, &comm->peer_states[peer], now, text);
    }
}

static void show_call(const struct weft_task *task, int peer, double seconds)
{
    struct weft_status_page *page = task->comm->status_page;
    char call[WEFT_CALL_TEXT_BYTES] = "";

    weft_task_text(task, call);
    if (strcmp(call, page->stalled_call) != 0)
        memcpy(page->stalled_call, call, sizeof(call));
    page->stalled_since = weft_time_of_day() - seconds;
    page->awaited = peer;
}

/* The status page has room for one stall, which is the longest. */
static void show(const struct weft_stall *stall, const struct weft_task *task, double now)
{
    struct weft_comm *comm = task->comm;
    const struct weft_stall *shown = comm->shown_stall;
    char text[WEFT_MESSAGE_BYTES] = "";

    if (shown == stall ? now - comm->shown_at < SHOW_EVERY_SECONDS
                       : shown && shown->since <= stall->since)
        return;
    comm->shown_stall = stall;
    comm->shown_at = now;
    comm->shown_awaited = stall->awaited;
    weft_stall_describe(stall, task, now, text);
    show_call(task, other_rank(comm, stall->peer), now - stall->since);
    comm->status_page->blocked_in = stall->blocks_caller && weft_call_is_p2p(&task->call)
                                        ? WEFT_KIND_RECV + weft_call_sends(&task->call)
                                        : 0;
    weft_page_set_waiting(comm->status_page, text);
}

void weft_stall_hide(struct weft_comm *comm)
{
    comm->shown_stall = NULL;
    comm->shown_awaited = NULL;
    weft_page_set_waiting(comm->status_page, "");
    atomic_store_explicit(&comm->status_page->blocked_in, 0, memory_order_relaxed);
}

/* The call that a failure ends is the one that never ended. */
weft_status weft_stall_fail(const struct weft_stall *stall, const struct weft_task *task,
                            weft_status status)
{
    show_call(task, other_rank(task->comm, stall->peer), weft_now() - stall->since);
    task->comm->status_page->failed_in_stall = WEFT_FAILED_AT_ONCE;
    return status;
}

/* Thousands of calls that wait for one peer have one cause. */
static bool may_warn_of(const struct weft_task *task, int peer, double now)
{
    const struct weft_comm *comm = task->comm;
    struct weft_peer_state *state = &comm->peer_states[peer < 0 ? comm->layout.rank : peer];

    if (now - state->warnings_since > comm->runtime->core.stall_warning) {
        state->warnings_since = now;
        state->warnings = 0;
    }
    return weft_call_is_collective(&task->call) || state->warnings++ < WARNINGS_PER_PEER;
}

static weft_status report(struct weft_stall *stall, const struct weft_task *task, int peer,
                          double now)
{
    const struct weft_comm *comm = task->comm;
    double timeout = stall->timeout ? *stall->timeout : comm->wireup.call_timeout;
    double warning = comm->runtime->core.stall_warning;
    double seconds = now - stall->since;
    bool is_overdue = timeout && seconds > timeout;
    bool warns = warning && seconds > warning + 2 * MAX(stall->warned_at - stall->since, 0);
    char text[WEFT_MESSAGE_BYTES];

    /* It waits for the first answer, so that it can say what the peer is doing. */
    if (peer >= 0 && comm->peer_states[peer].answered_for < stall->since &&
        seconds < 2 * WEFT_QUESTION_SECONDS)
        return WEFT_OK;
    show(stall, task, now);
    if (warns)
        stall->warned_at = now;
    if (!is_overdue && !(warns && may_warn_of(task, peer, now)))
        return WEFT_OK;
    weft_stall_describe(stall, task, now, text);
    weft_query_all_peers(task, text);
    if (is_overdue)
        return weft_fail(WEFT_TIMEOUT, 0, "%s; if that is to be expected, raise wait.timeout",
                         text);
    weft_log(WEFT_LOG_WARN, "%s", text);
    return WEFT_OK;
}

/* Calls that wait side by side count once. */
static void charge_wait(const struct weft_comm *comm, int peer, double since, double now)
{
    struct weft_peer_state *state = &comm->peer_states[peer];

    weft_count(&comm->peer_counters[peer].waited_ns,
               (uint64_t)(MAX(now - MAX(since, state->charged_until), 0) * 1e9));
    state->charged_until = now;
}

weft_status weft_stall_check(struct weft_stall *stall, const struct weft_task *task, double now)
{
    struct weft_comm *comm = task->comm;
    int peer = stall->awaited ? -1 : other_rank(comm, stall->peer);
    double seconds = now - stall->since;

    if (seconds <= WEFT_QUESTION_SECONDS)
        weft_stall_end(comm, stall);
    if (seconds <= WEFT_WATCH_AFTER_SECONDS)
        return WEFT_OK;
    if (peer >= 0 && !stall->is_silent)
        charge_wait(comm, peer, stall->since, now);
    weft_status status = weft_check_for_loss(task, peer, stall->since, now, stall->is_patient);
    if (status != WEFT_OK || seconds <= WEFT_QUESTION_SECONDS)
        return status;
    if (peer >= 0)
        status = weft_inquire(task, peer, stall->since, now);
    else if (weft_call_is_tagged(&task->call) && task->call.peer == WEFT_ANY_PEER)
        status = weft_inquire_of_any(task, stall->since, now);
    return status != WEFT_OK || stall->is_silent ? status : report(stall, task, peer, now);
}

weft_status weft_explain_failure(const struct weft_task *task, weft_status status,
                                 const struct weft_progress *progress)
{
    int peer = other_rank(task->comm, progress->peer);

    if (peer < 0)
        return status;
    if (progress->mismatch)
        status = weft_explain_mismatch(task, peer);
    else if (status == WEFT_REMOTE_ERROR || status == WEFT_SYSTEM_ERROR)
        status = weft_explain_broken_link(task, peer, status);
    if (!*task->comm->status_page->waiting)
        show_call(task, peer, 0);
    task->comm->status_page->failed_in_stall = WEFT_FAILED_AT_ONCE;
    return status;
}
