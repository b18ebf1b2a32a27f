#include "exec/host/watch.h"

#include <sys/param.h>

#include "base/clock.h"
#include "diagnosis/inquiry.h"
#include "exec/host/executor.h"

#define CALLS_PER_LOOK 64
#define ROUND_SECONDS_PER_CALL 2e-6 /* keeps the watch to a few percent of a thread */
#define LONGEST_ROUND_SECONDS 0.25
#define LAST_SEND_SECONDS 2.0

#define FIRST_OPEN(watch) WEFT_FIRST(&(watch)->open, struct weft_open_call, among_open)

static void move_to_end(struct weft_watch *watch, struct weft_open_call *call)
{
    weft_list_remove(&watch->open, &call->among_open);
    weft_list_append(&watch->open, &call->among_open);
}

/* A short call ends before the clock is ever read, so clocks start here and not at the issue. */
static void start_clocks(struct weft_watch *watch, double now)
{
    struct weft_open_call *call;

    while ((call = FIRST_OPEN(watch)) && !call->stall.since) {
        call->stall = (struct weft_stall){ .since = now, .peer = -1 };
        move_to_end(watch, call);
    }
}

/* Bring its stall up to date. Time in a queue or on a stream does not count. */
static bool is_waiting(struct weft_open_call *call, double now)
{
    const struct weft_task *task = call->task;
    const struct weft_completion *completion = call->completion;
    struct weft_stall *stall = &call->stall;

    if (!stall->since)
        return false;
    if (call->is_queued || weft_call_is_held(call)) {
        stall->since = now;
        return false;
    }
    stall->peer = call->motion ? call->motion->peer : task->call.peer;
    stall->awaited = call->motion ? call->motion->awaited : NULL;
    if (call->motion)
        stall->since = MAX(stall->since, call->motion->moved_at);
    stall->timeout = call->is_awaited          ? &call->awaited_timeout
                     : completion->has_timeout ? &completion->timeout
                                               : NULL;
    stall->is_patient = completion->has_timeout && !completion->timeout;
    stall->is_silent = stall->is_patient && !call->is_awaited;
    stall->blocks_caller = task->comm->host->open_calls == 1 && !completion->is_request &&
                           !task->stream && !weft_call_is_tagged(&task->call);
    return true;
}

/* A send with no timeout would hold up destruction for ever, if its receive never came. */
static weft_status check_for_last_send(const struct weft_open_call *call, double now)
{
    const struct weft_task *task = call->task;
    double ending_since = task->comm->host->watch.ending_since;
    char text[WEFT_CALL_TEXT_BYTES];

    if (!ending_since || !call->stall.is_patient || !weft_call_is_tagged(&task->call) ||
        !weft_call_sends(&task->call) ||
        now - MAX(ending_since, call->stall.since) < LAST_SEND_SECONDS)
        return WEFT_OK;
    weft_call_text(&task->call, text);
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d destroys its communicator, and gives up %s, which has not been "
                     "received; wait for a send first",
                     task->comm->layout.rank, text);
}

static weft_status check(struct weft_open_call *call, double now)
{
    if (!is_waiting(call, now))
        return WEFT_OK;
    if (check_for_last_send(call, now) != WEFT_OK)
        return WEFT_INVALID_USAGE;
    if (!call->flow || !call->flow->closed_by)
        return weft_stall_check(&call->stall, call->task, now);
    weft_error_adopt(WEFT_REMOTE_ERROR, call->flow->closed_by);
    return weft_explain_broken_link(call->task, call->task->call.peer, WEFT_REMOTE_ERROR);
}

weft_status weft_watch_look(struct weft_comm *comm, double now)
{
    struct weft_host_executor *host = comm->host;
    struct weft_watch *watch = &host->watch;

    start_clocks(watch, now);
    if (!watch->left_in_round && now >= watch->next_round_at) {
        watch->left_in_round = host->open_calls;
        watch->next_round_at = now + MIN(MAX((double)host->open_calls * ROUND_SECONDS_PER_CALL,
                                             WEFT_WATCH_AFTER_SECONDS),
                                         LONGEST_ROUND_SECONDS);
    }
    watch->left_in_round = MIN(watch->left_in_round, host->open_calls);
    for (int i = 0; i < CALLS_PER_LOOK && watch->left_in_round; i++) {
        struct weft_open_call *call = FIRST_OPEN(watch);
        watch->left_in_round--;
        move_to_end(watch, call);
        weft_status status = check(call, now);
        if (status == WEFT_TIMEOUT || (status != WEFT_OK && !weft_call_is_patient_receive(call)))
            return weft_stall_fail(&call->stall, call->task, status);
        if (status != WEFT_OK)
            weft_tagged_withdraw(&host->tagged, call, status);
    }
    return WEFT_OK;
}

void weft_watch_restart(struct weft_open_call *call, double timeout)
{
    call->is_awaited = true;
    call->awaited_timeout = timeout;
    if (call->stall.since)
        call->stall.since = weft_now();
}

bool weft_watch_describe(struct weft_open_call *call, char text[WEFT_MESSAGE_BYTES])
{
    double now = weft_now();

    if (!is_waiting(call, now) || now - call->stall.since <= WEFT_QUESTION_SECONDS)
        return false;
    weft_stall_describe(&call->stall, call->task, now, text);
    return true;
}
