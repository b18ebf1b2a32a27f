/* What is noted of every call, for peers to compare and operators to see. */
#ifndef WEFT_DIAGNOSIS_SIGN_H
#define WEFT_DIAGNOSIS_SIGN_H

#include "comm/task.h"
#include "diagnosis/status_page.h"

/*
 * Reading the clock twice would slow a short call by a tenth, so only a sample of those is timed.
 */
#define WEFT_ALWAYS_TIMED_COUNT 4096
#define WEFT_ALWAYS_TIMED_CALLS 128
#define WEFT_SAMPLE_EVERY 128

/** Number a collective and keep its record, even if it is empty, so that ranks stay in step. */
void weft_task_sign(struct weft_task *task);

/** Likewise a send or a receive, in the order in which they match. */
void weft_task_note_message(const struct weft_task *task);

double weft_task_start_timing(const struct weft_task *task);
void weft_task_stop_timing(const struct weft_task *task, double since);

static inline bool weft_task_is_always_timed(const struct weft_task *task)
{
    return task->record.count >= WEFT_ALWAYS_TIMED_COUNT ||
           task->record.sequence <= WEFT_ALWAYS_TIMED_CALLS;
}

/* The golden ratio spreads the sample evenly over the calls of any loop. */
static inline bool weft_task_is_sampled(const struct weft_task *task)
{
    return task->record.sequence * 0x9e3779b97f4a7c15U < UINT64_MAX / WEFT_SAMPLE_EVERY;
}

/** A signed collective starts to run on the host. Returns what weft_task_note_end() takes. */
static inline double weft_task_note_start(const struct weft_task *task)
{
    struct weft_status_page *page = task->comm->status_page;

    atomic_store_explicit(&page->running, task->record.sequence, memory_order_relaxed);
    return task->record.sequence >= page->stamp_from || weft_task_is_always_timed(task) ||
                   weft_task_is_sampled(task)
               ? weft_task_start_timing(task)
               : 0;
}

static inline void weft_task_note_end(const struct weft_task *task, double since)
{
    atomic_store_explicit(&task->comm->status_page->running, 0, memory_order_relaxed);
    if (since)
        weft_task_stop_timing(task, since);
}

#endif
