#include "rma/on_host.h"

#include <sys/param.h>

#include "diagnosis/failure.h"
#include "rma/progress.h"

void weft_rma_start_on_host(void *context, int kind, const struct weft_call *call)
{
    struct weft_rma *rma = context;

    rma->call = weft_rma_unpack(kind, call);
    rma->is_staged = false;
}

/* Where the window is mapped, only the signal has to go over the link. */
static weft_status copy_directly(struct weft_rma *rma)
{
    struct weft_rma_call *call = &rma->call;
    const struct weft_window *window = weft_rma_window(rma, call->window);

    if (!call->count)
        return WEFT_OK;
    if (!window)
        return weft_fail(WEFT_INVALID_USAGE, 0, "a window was deregistered before a put to it ran");
    char *to = weft_window_at_peer(window, call->peer);
    if (to) {
        memmove(to + call->offset, call->from, call->count);
        call->count = 0;
    }
    return WEFT_OK;
}

static void stage(struct weft_rma *rma, struct weft_progress *progress)
{
    struct weft_rma_ring *ring = &rma->rings->out;
    struct weft_rma_call *call = &rma->call;

    while (!rma->is_staged && weft_rma_ring_count(ring) < WEFT_RMA_SLOTS) {
        struct weft_rma_slot *slot = &ring->slots[ring->filled % WEFT_RMA_SLOTS];
        uint32_t bytes = (uint32_t)MIN(call->count, WEFT_RMA_SLOT_BYTES);
        rma->is_staged = bytes == call->count;
        slot->header = (struct weft_rma_header){
            .offset = call->offset,
            .window = call->window,
            .bytes = bytes,
            .signal = rma->is_staged ? call->signal : WEFT_RMA_NO_SIGNAL,
            .peer = call->peer,
        };
        if (bytes) {
            memcpy(slot->data, call->from, bytes);
            call->from += bytes;
        }
        call->offset += bytes;
        call->count -= bytes;
        __atomic_store_n(&ring->filled, ring->filled + 1, __ATOMIC_RELEASE);
        progress->moved = true;
    }
}

/* It ends once the net has all of it, so that the process may then exit. */
static weft_status put(struct weft_rma *rma, struct weft_progress *progress)
{
    weft_status status = copy_directly(rma);

    if (status != WEFT_OK)
        return status;
    if (rma->call.peer == rma->comm->layout.rank) {
        weft_rma_counter(rma->counters, rma->call.peer, rma->call.signal)->delivered++;
        return WEFT_OK;
    }
    stage(rma, progress);
    status = weft_rma_progress(rma, progress);
    if (status != WEFT_OK)
        return status;
    return rma->is_staged && !weft_rma_ring_count(&rma->rings->out) ? WEFT_OK : WEFT_IN_PROGRESS;
}

static weft_status take_signals(struct weft_rma *rma, struct weft_progress *progress)
{
    const struct weft_rma_call *call = &rma->call;
    struct weft_rma_counter *counter = weft_rma_counter(rma->counters, call->peer, call->signal);

    weft_status status = counter->delivered - counter->taken < call->count
                             ? weft_rma_progress(rma, progress)
                             : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    progress->peer = call->peer;
    if (counter->delivered - counter->taken >= call->count) {
        counter->taken += call->count;
        return WEFT_OK;
    }
    if (call->peer == rma->comm->layout.rank)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "rank %d waits for more signals than it has sent itself; signal first",
                         call->peer);
    if (rma->peers[call->peer].loss)
        return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", rma->peers[call->peer].loss);
    return WEFT_IN_PROGRESS;
}

weft_status weft_rma_progress_on_host(void *context, const struct weft_call *call,
                                      struct weft_progress *progress)
{
    struct weft_rma *rma = context;

    (void)call;
    atomic_store_explicit(&rma->is_driven, true, memory_order_relaxed);
    pthread_mutex_lock(&rma->lock);
    weft_status status = weft_comm_has_failed(rma->comm)          ? weft_comm_raise(rma->comm)
                         : rma->call.kind == WEFT_RMA_WAIT_SIGNAL ? take_signals(rma, progress)
                                                                  : put(rma, progress);
    /*
     * A link that has failed can only be closed, so the thread must keep off until all hear of it.
     */
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        rma->stopping = true;
    pthread_mutex_unlock(&rma->lock);
    if (status == WEFT_IN_PROGRESS)
        progress->peer = rma->call.peer;
    return status;
}
