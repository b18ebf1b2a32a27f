#include "exec_gpu/monitor.h"

#include "base/waiter.h"
#include "diagnosis/failure.h"
#include "diagnosis/status_page.h"

#define EXPLAIN_SECONDS 1.5

/** What a kernel has to say. A mismatch counts for more than a wait. */
struct finding {
    weft_status status;
    struct weft_kernel_wait wait;
    struct weft_task task;
};

static void consider(struct finding *best, struct finding other)
{
    if (best->status == WEFT_OK || (best->status == WEFT_IN_PROGRESS && other.status != WEFT_OK &&
                                    other.status != WEFT_IN_PROGRESS))
        *best = other;
}

static struct finding read_reports(const struct weft_monitor *monitor)
{
    struct weft_comm *comm = monitor->comm;
    struct finding best = { WEFT_OK };
    const struct weft_module *module;
    size_t cursor = 0;

    while ((module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor))) {
        struct finding each = { .wait.peer = -1, .task.comm = comm };
        each.status =
            module->ops.coll.watch ? module->ops.coll.watch(module->context, &each.wait) : WEFT_OK;
        consider(&best, each);
        if (!module->ops.coll.watch_p2p)
            continue;
        struct weft_call call = { 0 };
        each.status = module->ops.coll.watch_p2p(module->context, &each.wait, &call);
        each.task = weft_p2p_task(comm, call.is_send, each.wait.peer, call.count, call.type);
        consider(&best, each);
    }
    for (size_t i = 0; i < monitor->nreports; i++) {
        const struct weft_program_report *report = &monitor->reports[i];
        uint32_t state = __atomic_load_n(&report->state, __ATOMIC_ACQUIRE);
        if (!state)
            continue;
        struct finding each = {
            state == WEFT_REPORT_WAITING ? WEFT_IN_PROGRESS : WEFT_INVALID_USAGE,
            { report->sequence, report->step, report->peer, state == WEFT_REPORT_MISMATCH },
            { .comm = comm }
        };
        if (i >= monitor->nreports / 2)
            each.task =
                weft_p2p_task(comm, report->sends, report->peer, report->count, report->type);
        consider(&best, each);
    }
    return best;
}

static weft_status follow_up(struct weft_monitor *monitor, struct finding *found, double now)
{
    struct weft_status_page *page = monitor->comm->status_page;
    struct weft_kernel_wait wait = found->wait;

    if (found->status == WEFT_OK) {
        page->running = 0;
        *page->waiting = '\0';
        monitor->waiting_since = 0;
        return WEFT_OK;
    }
    if (found->task.kind == WEFT_TASK_COLLECTIVE) {
        weft_history_find_by_low_bits(&page->history, wait.sequence, &found->task.record);
        page->running = found->task.record.sequence;
    }
    if (found->status != WEFT_IN_PROGRESS)
        return weft_watch_explain(
            &found->task, found->status,
            &(struct weft_progress){ .mismatch = wait.mismatch, .peer = wait.peer });
    if (!monitor->waiting_since || wait.sequence != monitor->wait.sequence ||
        wait.step != monitor->wait.step) {
        monitor->wait = wait;
        monitor->waiting_since = now;
        monitor->stall = (struct weft_stall){ 0 };
    }
    double seconds = now - monitor->waiting_since;
    return seconds > WEFT_WATCH_AFTER_SECONDS
               ? weft_watch_stall(&monitor->stall, &found->task, wait.peer, seconds)
               : WEFT_OK;
}

void weft_monitor_check(struct weft_monitor *monitor, double now)
{
    struct weft_comm *comm = monitor->comm;
    const struct weft_accel *accel = &comm->accel;

    monitor->checked_at = now;
    if (weft_comm_has_failed(comm)) {
        accel->gpu->abort(accel->context);
        return;
    }
    /* A kernel gives its reason before it raises the flag, so the flag is read first. */
    bool has_given_up = weft_accel_is_aborted(&comm->accel.properties);
    struct finding found = read_reports(monitor);
    weft_status status = follow_up(monitor, &found, now);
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
