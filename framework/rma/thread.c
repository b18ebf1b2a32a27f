#include "rma/thread.h"

#include "base/system.h"
#include "base/waiter.h"
#include "diagnosis/failure.h"
#include "diagnosis/status_page.h"
#include "rma/progress.h"

#define UNUSED_SLEEP_SECONDS 0.01
#define DRIVEN_SLEEP_SECONDS 1e-3
#define FLUSH_SECONDS 5.0

/** What the GPU's calls have been waiting for. */
struct watch {
    uint64_t mark; /* changes when they get on */
    double since;
    struct weft_stall stall;
};

static struct weft_task task_of(struct weft_rma *rma, enum weft_rma_kind kind, int peer)
{
    return weft_task_with_peer(rma->comm,
                               kind == WEFT_RMA_PUT ? WEFT_CLASS_PUT : WEFT_CLASS_WAIT_SIGNAL, peer,
                               0, WEFT_UINT8);
}

static weft_status watch_kernels(struct weft_rma *rma, struct watch *watch, bool moved)
{
    const struct weft_rma_ring *out = &rma->rings->out;
    uint64_t report = __atomic_load_n(&rma->rings->report, __ATOMIC_ACQUIRE);
    bool puts = weft_rma_ring_count(out) > 0;
    uint64_t mark = puts ? ~out->emptied : report;

    if (moved || !mark || mark != watch->mark) {
        weft_stall_end(rma->comm, &watch->stall);
        *watch = (struct watch){ .mark = mark, .since = mark ? weft_now() : 0 };
        return WEFT_OK;
    }
    double seconds = weft_now() - watch->since;
    int peer =
        puts ? out->slots[out->emptied % WEFT_RMA_SLOTS].header.peer : (int)(uint32_t)report - 1;
    struct weft_task task = task_of(rma, puts ? WEFT_RMA_PUT : WEFT_RMA_WAIT_SIGNAL, peer);
    if (seconds < WEFT_WATCH_AFTER_SECONDS)
        return WEFT_OK;
    watch->stall.since = watch->since;
    watch->stall.peer = peer;
    if (puts || !rma->peers[peer].loss || rma->peers[peer].counters)
        return weft_stall_check(&watch->stall, &task, weft_now());
    weft_fail(WEFT_REMOTE_ERROR, 0, "%s", rma->peers[peer].loss);
    return weft_explain_failure(&task, WEFT_REMOTE_ERROR, &(struct weft_progress){ .peer = peer });
}

static weft_status serve_once(struct weft_rma *rma, struct watch *watch, bool *moved, bool *is_used)
{
    struct weft_progress progress = { .peer = -1 };

    pthread_mutex_lock(&rma->lock);
    weft_status status = rma->stopping ? WEFT_OK : weft_rma_progress(rma, &progress);
    *is_used = rma->nets.count > 0;
    if (status != WEFT_OK) {
        struct weft_task task = task_of(rma, WEFT_RMA_PUT, progress.peer);
        weft_comm_fail(rma->comm, weft_explain_failure(&task, status, &progress));
    }
    pthread_mutex_unlock(&rma->lock);
    *moved = progress.moved;
    if (status == WEFT_OK && !rma->comm->layout.host_memory)
        status = watch_kernels(rma, watch, progress.moved);
    return status;
}

static void *serve(void *argument)
{
    struct weft_rma *rma = argument;
    struct weft_waiter waiter = { .spin_seconds = weft_comm_spin_seconds(rma->comm) };
    struct watch watch = { 0 };

    while (!rma->stopping && !weft_comm_has_failed(rma->comm)) {
        bool moved = false;
        bool is_used = false;
        if (atomic_exchange_explicit(&rma->is_driven, false, memory_order_relaxed)) {
            weft_sleep(DRIVEN_SLEEP_SECONDS);
            continue;
        }
        weft_status status = serve_once(rma, &watch, &moved, &is_used);
        if (status != WEFT_OK) {
            weft_comm_fail(rma->comm, status);
        } else if (moved) {
            waiter.polls = 0;
            waiter.seconds = 0;
        } else if (is_used) {
            weft_waiter_rest(&waiter);
        } else {
            weft_sleep(UNUSED_SLEEP_SECONDS);
        }
    }
    return NULL;
}

weft_status weft_rma_thread_start(struct weft_rma *rma)
{
    weft_status status = weft_thread_start(&rma->thread, "weft-rma", serve, rma);

    rma->has_thread = status == WEFT_OK;
    return status;
}

void weft_rma_thread_stop(struct weft_rma *rma)
{
    if (!rma->has_thread)
        return;
    for (double until = weft_now() + FLUSH_SECONDS;
         weft_rma_ring_count(&rma->rings->out) && !weft_comm_has_failed(rma->comm);
         weft_sleep(DRIVEN_SLEEP_SECONDS))
        if (weft_now() > until) {
            weft_log(WEFT_LOG_WARN,
                     "rank %d ends its communicator with puts that no peer has taken",
                     rma->comm->layout.rank);
            break;
        }
    rma->stopping = true;
    pthread_join(rma->thread, NULL);
    rma->has_thread = false;
}
