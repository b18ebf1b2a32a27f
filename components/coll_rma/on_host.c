#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "coll_rma/rma.h"

weft_status rma_attach_on_host(struct rma *rma, struct weft_comm_services *comm)
{
    rma->taken = calloc(rma_index(rma->layout->nranks + 1, 0), sizeof(uint64_t));
    if (!rma->taken)
        return rma->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot count signals");
    rma->to_self = rma->taken + rma_index(rma->layout->nranks, 0);
    return comm->open_channel(comm, 0, WEFT_SIGNALS, &rma->channel);
}

void rma_start(void *context, int algorithm, const struct weft_call *call)
{
    struct rma *rma = context;

    (void)algorithm, (void)call;
    rma->seen = 0;
    rma->has_done_own_part = false;
}

/*
 * Where the window is mapped, only the signal is left to send. A target in this process may have
 * yet to register; a put that went ahead by the channel could be overtaken by the next.
 */
static weft_status copy_if_mapped(const struct rma *rma, const struct weft_call *call,
                                  struct weft_descriptor *put)
{
    struct weft_window_peer target = weft_window_peer(call->one_sided.window, call->peer);

    if (!target.bytes)
        return WEFT_IN_PROGRESS;
    if (put->offset > target.bytes || put->bytes > target.bytes - put->offset)
        return rma->services->fail(
            WEFT_INVALID_USAGE, 0,
            "rank %d put past the end of the window of rank %d, which has %zu bytes",
            rma->layout->rank, call->peer, target.bytes);
    if (target.here) {
        memmove(target.here + put->offset, put->data, put->bytes);
        put->bytes = 0;
    }
    return WEFT_OK;
}

static weft_status put(struct rma *rma, const struct weft_call *call)
{
    struct weft_descriptor descriptor = rma_descriptor_of(call);

    weft_status status = descriptor.bytes ? copy_if_mapped(rma, call, &descriptor) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    if (call->peer != rma->layout->rank)
        return rma->channel->post(rma->channel, &descriptor, &rma->posted);
    rma->to_self[descriptor.signal]++;
    return WEFT_OK;
}

static uint64_t signals_left(const struct rma *rma, const struct weft_call *call)
{
    size_t index = rma_index(call->peer, call->one_sided.signal);
    uint64_t delivered = call->peer == rma->layout->rank ? rma->to_self[call->one_sided.signal]
                                                         : rma->channel->signals[index];
    return delivered - rma->taken[index];
}

static weft_status take_signals(struct rma *rma, const struct weft_call *call,
                                struct weft_progress *progress)
{
    size_t wanted = call->one_sided.signals;

    weft_status status =
        signals_left(rma, call) < wanted ? rma->channel->poll(rma->channel, progress) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    uint64_t left = signals_left(rma, call);
    if (left >= wanted) {
        rma->taken[rma_index(call->peer, call->one_sided.signal)] += wanted;
        return WEFT_OK;
    }
    if (call->peer == rma->layout->rank)
        return rma->services->fail(
            WEFT_INVALID_USAGE, 0,
            "rank %d waits for more signals than it has sent itself; signal first", call->peer);
    progress->moved = left != rma->seen;
    rma->seen = left;
    return WEFT_IN_PROGRESS;
}

static bool have_puts_ended(struct rma *rma)
{
    while (rma->ended < rma->posted && weft_channel_is_done(rma->channel, rma->ended + 1))
        rma->ended++;
    return rma->ended == rma->posted;
}

/* The last call of a group ends once the net has all its puts, so that the process may then exit.
 */
weft_status rma_progress(void *context, const struct weft_call *call,
                         struct weft_progress *progress)
{
    struct rma *rma = context;
    weft_status status = WEFT_OK;

    if (!rma->has_done_own_part)
        status = call->op_class == WEFT_CLASS_WAIT_SIGNAL ? take_signals(rma, call, progress)
                                                          : put(rma, call);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    rma->has_done_own_part = status == WEFT_OK;
    if (rma->has_done_own_part && (call->one_sided.is_followed || have_puts_ended(rma)))
        return WEFT_OK;
    if (rma->has_done_own_part)
        progress->peer = -1; /* the channel knows whose put it is */
    if (rma->ended != rma->posted)
        status = rma->channel->poll(rma->channel, progress);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    return have_puts_ended(rma) && rma->has_done_own_part ? WEFT_OK : WEFT_IN_PROGRESS;
}
