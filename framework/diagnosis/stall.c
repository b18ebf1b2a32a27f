#include "diagnosis/stall.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "comm/names.h"
#include "diagnosis/peer_query.h"
#include "diagnosis/status_page.h"
#include "diagnosis/timeline.h"

/* A rank that left after doing its part is no error, so its data gets this long to arrive. */
#define LOSS_GRACE_SECONDS 2.0
#define DEPARTURE_GRACE_SECONDS 4.0
#define ANSWER_SECONDS 1.0
#define TEXT_BYTES WEFT_CALL_TEXT_BYTES

static void describe_task(const struct weft_task *task, char text[TEXT_BYTES])
{
    struct weft_record record = task->record;

    if (task->kind == WEFT_TASK_COLLECTIVE) {
        weft_record_text(&record, text);
        weft_append(text, TEXT_BYTES, ", collective number %" PRIu64, record.sequence);
    } else {
        snprintf(text, TEXT_BYTES, "%s(count %zu, %s, peer %d)",
                 task->kind == WEFT_TASK_SEND ? "send" : "recv", task->call.count,
                 weft_type_name(task->call.type), task->call.root);
    }
}

static const char *differing_field(const struct weft_record *a, const struct weft_record *b)
{
    if (a->collective != b->collective)
        return "collective";
    if (a->count != b->count)
        return "count";
    if (a->type != b->type)
        return "type";
    if (a->op != b->op)
        return "operator";
    return a->root != b->root ? "root" : NULL;
}

static const char *setting_against_groups(const struct weft_comm *comm, unsigned collective)
{
    const struct weft_table *table = &comm->table;

    for (size_t i = table->first[collective]; i < table->first[collective + 1]; i++)
        if (table->choices.items[i].offer.ungrouped_by)
            return table->choices.items[i].offer.ungrouped_by;
    return "the component's rule on groups";
}

static weft_status compare_records(const struct weft_task *task, int peer,
                                   const struct weft_record *theirs)
{
    const struct weft_comm *comm = task->comm;
    struct weft_record ours = task->record;
    char our_call[TEXT_BYTES];
    char their_call[TEXT_BYTES];

    if (theirs->sequence != ours.sequence || ours.collective >= WEFT_NUM_COLLECTIVES)
        return WEFT_OK;
    weft_record_text(&ours, our_call);
    weft_record_text(theirs, their_call);
    const char *field = differing_field(&ours, theirs);
    if (field) {
        char sides[WEFT_MESSAGE_BYTES] = "";
        weft_query_all_peers(task, sides);
        return weft_fail(
            WEFT_INVALID_USAGE, 0,
            "ranks differ in the %s of collective number %" PRIu64 ": rank %d called "
            "%s and rank %d called %s%s; all ranks must make the same calls in the same order",
            field, ours.sequence, comm->layout.rank, our_call, peer, their_call, sides);
    }
    if (ours.choice != theirs->choice)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "of ranks %d and %d, only one called %s, collective number %" PRIu64
                         ", inside a group, which changes its algorithm; group it everywhere or "
                         "nowhere, or set %s to true",
                         comm->layout.rank, peer, our_call, ours.sequence,
                         setting_against_groups(comm, ours.collective));
    return WEFT_OK;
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
    else if (task->kind != WEFT_TASK_COLLECTIVE)
        weft_append(text, WEFT_MESSAGE_BYTES, "is running, but has not made the matching call");
    else if (stall->latest < task->record.sequence)
        weft_append(text, WEFT_MESSAGE_BYTES, "is behind: it has made %" PRIu64 " collective calls",
                    stall->latest);
    else
        weft_append(text, WEFT_MESSAGE_BYTES, "has made the call too, and may wait for another");
}

static weft_status question_peer(struct weft_stall *stall, const struct weft_task *task, int peer,
                                 double seconds)
{
    const struct weft_comm *comm = task->comm;
    struct weft_history_answer answer;
    char how[WEFT_MESSAGE_BYTES];
    char call[TEXT_BYTES];

    if (seconds > DEPARTURE_GRACE_SECONDS && weft_control_has_left(comm->control, peer, how)) {
        describe_task(task, call);
        return weft_fail(WEFT_REMOTE_ERROR, 0, "%s needs rank %d, but %s", call, peer, how);
    }
    if (weft_take_answer(task, peer, 0, &answer)) {
        stall->answered = true;
        stall->answered_by = peer;
        stall->latest = answer.latest;
        if (task->kind == WEFT_TASK_COLLECTIVE)
            return compare_records(task, peer, &answer.record);
    }
    if (seconds - stall->asked_at < WEFT_WATCH_AFTER_SECONDS + seconds / 16)
        return WEFT_OK;
    stall->asked_at = seconds;
    return weft_query_peer(task, peer);
}

weft_status weft_watch_stall(struct weft_stall *stall, const struct weft_task *task, int peer,
                             double seconds)
{
    const struct weft_comm *comm = task->comm;
    const struct weft_core_config *config = &comm->runtime->core;
    char text[WEFT_MESSAGE_BYTES];

    if (seconds > LOSS_GRACE_SECONDS && weft_error_status(&comm->health.loss) != WEFT_OK)
        return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", comm->health.loss.text);
    peer = peer < comm->layout.nranks && peer != comm->layout.rank ? peer : -1;
    weft_status status = peer < 0 ? WEFT_OK : question_peer(stall, task, peer, seconds);
    if (status != WEFT_OK)
        return status;

    /* A report waits for the first answer, so that it does not call a live rank silent. */
    if (peer >= 0 && !stall->answered && seconds < 2 * WEFT_WATCH_AFTER_SECONDS)
        return WEFT_OK;
    describe_stall(stall, task, peer, seconds, text);
    memcpy(comm->status_page->waiting, text, sizeof(text));
    if (config->call_timeout && seconds > config->call_timeout) {
        weft_query_all_peers(task, text);
        return weft_fail(WEFT_TIMEOUT, 0, "%s; if that is to be expected, raise wait.timeout",
                         text);
    }
    if (config->stall_warning && seconds > config->stall_warning + 2 * stall->warned_at) {
        weft_query_all_peers(task, text);
        weft_log(WEFT_LOG_WARN, "%s", text);
        weft_timeline_flush(comm->timeline);
        stall->warned_at = seconds;
    }
    return WEFT_OK;
}

static weft_status explain_mismatch(const struct weft_task *task, int peer)
{
    const struct weft_comm *comm = task->comm;
    struct weft_history_answer answer;
    const char *what = "another call or count";
    char call[TEXT_BYTES];

    if (task->kind != WEFT_TASK_COLLECTIVE)
        what = "another count or type";
    else if (weft_query_peer(task, peer) == WEFT_OK &&
             weft_take_answer(task, peer, ANSWER_SECONDS, &answer) &&
             compare_records(task, peer, &answer.record) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    describe_task(task, call);
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d is in %s, but rank %d has %s; make the two agree", comm->layout.rank,
                     call, peer, what);
}

/* A link breaks because of what happened to a rank, and news of that may be a moment behind. */
static weft_status await_news(const struct weft_comm *comm, int peer, weft_status status)
{
    char how[WEFT_MESSAGE_BYTES];

    for (double until = weft_now() + ANSWER_SECONDS; weft_now() < until; weft_sleep(1e-3)) {
        if (weft_error_status(&comm->health.failure) != WEFT_OK)
            break;
        if (weft_error_status(&comm->health.loss) != WEFT_OK)
            return weft_fail(status, 0, "%s", comm->health.loss.text);
        if (weft_control_has_left(comm->control, peer, how))
            return weft_fail(status, 0, "%s: %s", weft_error_text(), how);
    }
    return status;
}

weft_status weft_watch_explain(const struct weft_task *task, weft_status status,
                               const struct weft_progress *progress)
{
    if (progress->peer < 0 || progress->peer >= task->comm->layout.nranks)
        return status;
    if (progress->mismatch)
        return explain_mismatch(task, progress->peer);
    return status == WEFT_REMOTE_ERROR ? await_news(task->comm, progress->peer, status) : status;
}
