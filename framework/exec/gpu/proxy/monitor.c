#include "exec/gpu/proxy/monitor.h"

#include "base/waiter.h"
#include "diagnosis/failure.h"
#include "diagnosis/reports.h"
#include "diagnosis/status_page.h"
#include "memory/memory.h"

#define EXPLAIN_SECONDS 1.5

/** What a kernel has said. */
struct finding {
    uint64_t word; /* 0 if none has said anything */
    int peer;
    const char *awaited;
    struct weft_task task;
};

static struct finding read_report(struct weft_comm *comm, const struct weft_report_set *set,
                                  const struct weft_kernel_report *report, uint64_t word)
{
    bool names_rank = report->peer >= 0 && report->peer < comm->layout.nranks;
    struct finding found = { .word = word,
                             .peer = names_rank ? report->peer : -1,
                             .awaited = names_rank ? NULL : set->awaited,
                             .task.comm = comm };

    if (report->op_class == WEFT_CLASS_COLLECTIVE || report->op_class >= WEFT_NUM_CLASSES)
        weft_history_find_by_low_bits(&comm->status_page->history, (uint32_t)(word >> 32),
                                      &found.task.record);
    else
        found.task =
            weft_task_with_peer(comm, report->op_class, report->peer, report->count, report->type);
    return found;
}

/** The first report of each kind. */
struct findings {
    struct finding mismatch, ordered, p2p;
};

static void read_reports(struct weft_comm *comm, struct findings *found)
{
    for (const struct weft_report_set *set = comm->report_sets; set; set = set->next) {
        for (size_t i = 0; i < set->count; i++) {
            const struct weft_kernel_report *report = &set->reports[i];
            uint64_t mismatch = __atomic_load_n(&report->mismatch, __ATOMIC_ACQUIRE);
            uint64_t waiting = __atomic_load_n(&report->waiting, __ATOMIC_ACQUIRE);
            bool is_p2p =
                report->op_class == WEFT_CLASS_SEND || report->op_class == WEFT_CLASS_RECV;
            struct finding *wait = is_p2p ? &found->p2p : &found->ordered;
            if (mismatch && !found->mismatch.word)
                found->mismatch = read_report(comm, set, report, mismatch);
            if (waiting && !wait->word)
                *wait = read_report(comm, set, report, waiting);
        }
    }
}

static weft_status watch_kernel(struct weft_kernel_watch *watch, const struct finding *found,
                                struct weft_comm *comm, double now)
{
    if (found->word != watch->word) {
        weft_stall_end(comm, &watch->stall);
        *watch = (struct weft_kernel_watch){ .word = found->word, .stall.since = now };
    }
    if (!found->word)
        return WEFT_OK;
    watch->stall.peer = found->peer;
    watch->stall.awaited = found->awaited;
    weft_status status = weft_stall_check(&watch->stall, &found->task, now);
    return status == WEFT_OK ? WEFT_OK : weft_stall_fail(&watch->stall, &found->task, status);
}

static weft_status follow_reports(struct weft_monitor *monitor, double now)
{
    struct weft_comm *comm = monitor->comm;
    struct findings found = { 0 };

    pthread_mutex_lock(&weft_reports_lock);
    read_reports(comm, &found);
    pthread_mutex_unlock(&weft_reports_lock);
    const struct finding *mismatch = &found.mismatch;
    comm->status_page->running = (mismatch->word ? mismatch : &found.ordered)->task.record.sequence;
    if (mismatch->word) {
        weft_fail(WEFT_INVALID_USAGE, 0, "a kernel has met a call that differs from its own");
        return weft_explain_failure(
            &mismatch->task, WEFT_INVALID_USAGE,
            &(struct weft_progress){ .mismatch = true, .peer = mismatch->peer });
    }
    weft_status status = watch_kernel(&monitor->ordered, &found.ordered, comm, now);
    return status == WEFT_OK ? watch_kernel(&monitor->p2p, &found.p2p, comm, now) : status;
}

void weft_monitor_check(struct weft_monitor *monitor, double now)
{
    struct weft_comm *comm = monitor->comm;
    const struct weft_accel *accel = &comm->accel;

    monitor->checked_at = now;
    weft_release_users_kernels(comm);
    if (weft_comm_has_failed(comm)) {
        accel->gpu->abort(accel->context);
        return;
    }
    /* A kernel gives its reason before it raises the flag, so the flag is read first. */
    bool has_given_up = weft_accel_is_aborted(&comm->accel.properties);
    weft_status status = has_given_up ? weft_ask_for_kernel_errors(comm) : WEFT_OK;
    if (status == WEFT_OK)
        status = follow_reports(monitor, now);
    if (status == WEFT_OK && has_given_up)
        status = accel->gpu->health(accel->context);
    if (status != WEFT_OK)
        weft_comm_fail(comm, status);
}

void weft_gpu_catch_up(struct weft_comm *comm)
{
    if (weft_comm_has_failed(comm))
        return;
    weft_status status = comm->accel.properties.query_ends_capture
                             ? WEFT_OK
                             : comm->accel.gpu->query(comm->accel.context);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        weft_comm_fail(comm, status);
    /* A kernel that gave up has raised the flag, and the thread is finding out why. */
    for (double until = weft_now() + EXPLAIN_SECONDS;
         weft_accel_is_aborted(&comm->accel.properties) && !weft_comm_has_failed(comm) &&
         weft_now() < until;)
        weft_sleep(1e-3);
}

void weft_gpu_drain(struct weft_comm *comm)
{
    struct weft_waiter waiter = { 0 };

    while (comm->accel.gpu->query(comm->accel.context) == WEFT_IN_PROGRESS)
        weft_waiter_rest(&waiter);
}
