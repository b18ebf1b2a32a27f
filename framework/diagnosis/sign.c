#include "diagnosis/sign.h"

#include "base/clock.h"
#include "diagnosis/peer_state.h"
#include "diagnosis/timeline.h"
#include "select/table.h"

#define UNSTAMPED_IN_A_BURST 15
#define UNTIMED (-1.0) /* only its time of day is kept */

static uint64_t note_blocks(const struct weft_task *task)
{
    const struct weft_call *call = &task->call;
    uint64_t sent = 0;

    for (int rank = 0; rank < task->comm->layout.nranks; rank++) {
        sent += call->send_counts[rank];
        if (call->proposal)
            continue;
        weft_messages_add(
            &task->comm->status_page->messages,
            (struct weft_message){ task->record.sequence,
                                   { call->recv_counts[rank], call->send_counts[rank] },
                                   rank,
                                   WEFT_MESSAGE_BLOCKS,
                                   (uint16_t)call->type });
    }
    return sent;
}

static inline void count_call(const struct weft_task *task, unsigned kind, uint64_t count)
{
    struct weft_call_counters *counters = &task->comm->status_page->counters[kind];

    weft_count(&counters->calls, 1);
    weft_count(&counters->bytes, count * weft_type_size(task->call.type));
}

static inline uint32_t hash_proposal(const struct weft_proposal *proposal)
{
    uint64_t hash = proposal->label * 0xff51afd7ed558ccdU;
    return (uint32_t)(hash ^ hash >> 32) + proposal->may_withdraw;
}

void weft_task_sign(struct weft_task *task)
{
    struct weft_comm *comm = task->comm;
    struct weft_call *call = &task->call;
    struct weft_record record = weft_record_of(call);

    record.sequence = ++comm->sequence;
    record.choice = task->choice ? task->choice->number : 0;
    call->signature = 0;
    if (call->proposal) {
        record.choice = WEFT_PROPOSED;
        call->signature = weft_record_signature(&record) ^ hash_proposal(call->proposal);
        weft_history_add(&comm->status_page->history, &record, 0);
    } else if (comm->runtime->core.diagnose) {
        call->signature = weft_record_signature(&record);
        weft_history_add(&comm->status_page->history, &record, task->choice ? call->signature : 0);
    }
    call->sequence = (uint32_t)record.sequence;
    task->record = record;
    if (task->choice)
        comm->last_choice = task->choice;
    count_call(task, call->collective,
               weft_collective_is_uneven(call->collective) ? note_blocks(task) : call->count);
}

/* A tagged receive counts for its peer only once it has matched, and in no fixed order. */
static void note_tagged(const struct weft_task *task, bool sends)
{
    if (sends)
        weft_count(&task->comm->peer_states[task->call.peer].tagged[true], 1);
    count_call(task, WEFT_KIND_RECV + sends, task->call.count);
}

void weft_task_note_message(const struct weft_task *task)
{
    struct weft_status_page *page = task->comm->status_page;
    bool sends = weft_call_sends(&task->call);

    if (task->call.p2p.is_tagged) {
        note_tagged(task, sends);
        return;
    }
    _Atomic uint64_t *posted = &page->peers[task->call.peer].posted[sends];
    struct weft_message message = { *posted + 1, .peer = task->call.peer, sends,
                                    (uint16_t)task->call.type };

    message.counts[sends] = task->call.count;
    message.counts[!sends] = page->history.latest;
    weft_messages_add(&page->messages, message);
    weft_count(posted, 1);
    count_call(task, WEFT_KIND_RECV + sends, task->call.count);
}

double weft_task_start_timing(const struct weft_task *task)
{
    struct weft_status_page *page = task->comm->status_page;
    uint64_t sequence = task->record.sequence;

    if (page->stamp_from != UINT64_MAX && sequence) {
        struct weft_stamp *stamp = &page->stamps[sequence % WEFT_TIMED_CALLS];
        double now = weft_time_of_day();
        atomic_store_explicit(&stamp->end, 0, memory_order_relaxed);
        atomic_store_explicit(&stamp->start, now, memory_order_relaxed);
        atomic_store_explicit(&stamp->sequence, sequence, memory_order_relaxed);
        /* Calls within one tick of that clock would pay for it and learn nothing. */
        if (now == page->stamped_at && !task->comm->timeline)
            page->stamp_from = sequence + 1 + UNSTAMPED_IN_A_BURST;
        atomic_store_explicit(&page->stamped_at, now, memory_order_relaxed);
    }
    return task->comm->timeline || weft_task_is_always_timed(task) || weft_task_is_sampled(task)
               ? weft_now()
               : UNTIMED;
}

static void count_latency(const struct weft_task *task, double seconds, uint64_t weight)
{
    struct weft_call_counters *counters = &task->comm->status_page->counters[task->call.collective];
    uint64_t nanoseconds = (uint64_t)(seconds * 1e9);
    int bucket = 0;

    while (bucket < WEFT_LATENCY_BUCKETS - 1 && nanoseconds > 1000ULL << 2 * bucket)
        bucket++;
    weft_count(&counters->latencies[bucket], weight);
    weft_count(&counters->nanoseconds, weight * nanoseconds);
}

void weft_task_stop_timing(const struct weft_task *task, double since)
{
    struct weft_comm *comm = task->comm;
    uint64_t sequence = task->record.sequence;
    struct weft_stamp *stamp = &comm->status_page->stamps[sequence % WEFT_TIMED_CALLS];

    if (sequence && comm->status_page->stamp_from != UINT64_MAX)
        atomic_store_explicit(&stamp->end, weft_time_of_day(), memory_order_relaxed);
    if (sequence && weft_task_is_always_timed(task))
        count_latency(task, weft_now() - since, 1);
    else if (sequence && weft_task_is_sampled(task))
        count_latency(task, weft_now() - since, WEFT_SAMPLE_EVERY);
    if (comm->timeline)
        weft_timeline_add(comm->timeline, task, since, false);
}
