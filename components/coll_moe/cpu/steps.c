/* Runs a call's steps, and has those in which ranks wait for each other. */
#include <errno.h>
#include <stdlib.h>

#include "coll_moe/cpu/call.h"

weft_status moe_prepare_cpu(struct moe *moe)
{
    if (!moe->running && !(moe->running = calloc(1, sizeof(*moe->running))))
        return moe->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make an exchange");
    return WEFT_OK;
}

static uint64_t *own_epoch(const struct moe_cpu_call *self)
{
    return moe_table(&self->call.shape, self->own, MOE_EPOCHS);
}

static weft_status begin_empty_call(struct moe_cpu_call *self)
{
    self->epoch = ++*own_epoch(self);
    self->signature = MOE_EMPTY_CALL;
    return WEFT_OK;
}

static weft_status begin_call(struct moe_cpu_call *self)
{
    self->epoch = ++*own_epoch(self);
    self->signature = self->call.signature;
    return WEFT_OK;
}

static weft_status check_handle(struct moe_cpu_call *self)
{
    if (*self->handle.stamp == self->call.stamp)
        return WEFT_OK;
    return moe_refuse(self, (struct moe_fault){ .kind = MOE_BAD_HANDLE });
}

static weft_status check_flag(const struct moe_cpu_call *self, uint64_t flag, int32_t rank)
{
    if (flag == moe_flag(self->epoch, self->signature))
        return WEFT_OK;
    return moe_refuse(self, (struct moe_fault){ .kind = MOE_OTHER_CALL,
                                                .rank = (uint32_t)rank,
                                                .token = self->signature,
                                                .value = (uint8_t)flag });
}

static weft_status raise_flags(struct moe_cpu_call *self)
{
    const struct moe_shape *shape = &self->call.shape;

    for (uint32_t i = 0; i < shape->members; i++)
        __atomic_store_n(moe_flags(shape, self->buffers[i], self->epoch) + shape->member,
                         moe_flag(self->epoch, self->signature), __ATOMIC_RELEASE);
    return WEFT_OK;
}

static weft_status await_flags(struct moe_cpu_call *self)
{
    const struct moe_shape *shape = &self->call.shape;
    const uint64_t *flags = moe_flags(shape, self->own, self->epoch);
    weft_status status = WEFT_OK;

    for (; status == WEFT_OK && self->outer < shape->members; self->outer++) {
        uint64_t flag = __atomic_load_n(&flags[self->outer], __ATOMIC_ACQUIRE);
        if (flag < moe_flag(self->epoch, 0)) {
            self->progress->peer = shape->member_ranks[self->outer];
            return WEFT_IN_PROGRESS;
        }
        self->progress->moved = true;
        status = check_flag(self, flag, shape->member_ranks[self->outer]);
    }
    return status;
}

static weft_status give_receipts(struct moe_cpu_call *self)
{
    const struct moe_shape *shape = &self->call.shape;

    for (uint32_t i = 0; i < shape->members; i++)
        __atomic_store_n(moe_table(shape, self->buffers[i], MOE_RECEIPTS) + shape->member,
                         self->epoch, __ATOMIC_RELEASE);
    return WEFT_OK;
}

/* For a step that has to wait: WEFT_IN_PROGRESS, unless the channel has failed. */
static weft_status poll_channel(struct moe_cpu_call *self, int peer)
{
    struct weft_channel *channel = self->moe->channel;

    self->progress->peer = peer;
    weft_status status = channel->poll(channel, self->progress);
    return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
}

static uint32_t signal_of(const struct moe_cpu_call *self)
{
    return moe_signal(self->exchange->index * MOE_SIGNALS_OF_EXCHANGE, self->call.buffer,
                      moe_is_combine(self->epoch));
}

static uint32_t entries_in_box(const struct moe_cpu_call *self, uint32_t link)
{
    const struct moe_shape *shape = &self->call.shape;

    if (self->signature == MOE_EMPTY_CALL)
        return 0;
    return self->call.combines ? self->handle.relayed_counts[link - shape->other_islands]
                               : self->next[shape->members + link];
}

static weft_status put_boxes(struct moe_cpu_call *self)
{
    const struct moe_call *call = &self->call;
    struct moe_links links = moe_links_of(&call->shape, moe_is_combine(self->epoch));
    struct weft_channel *channel = self->moe->channel;

    for (; links.first + self->outer < links.end; self->outer++) {
        uint32_t index = links.first + self->outer;
        const struct moe_link *link = &call->shape.links[index];
        struct moe_box_header *box = moe_box(call, index);
        *box = (struct moe_box_header){ .flag = moe_flag(self->epoch, self->signature),
                                        .count = entries_in_box(self, index) };
        struct weft_descriptor put = { .kind = WEFT_DESCRIPTOR_PUT,
                                       .data = box,
                                       .bytes =
                                           moe_box_bytes(&call->shape, call->format, box->count),
                                       .peer = link->rank,
                                       .window = self->exchange->boxes->number,
                                       .signal = (int32_t)signal_of(self),
                                       .offset = moe_box_offset(call, link->box) };
        weft_status status = channel->post(channel, &put, &self->posted);
        if (status != WEFT_OK)
            return status == WEFT_IN_PROGRESS ? poll_channel(self, -1) : status;
    }
    return WEFT_OK;
}

static weft_status await_puts(struct moe_cpu_call *self)
{
    while (self->ended < self->posted && weft_channel_is_done(self->moe->channel, self->ended + 1))
        self->ended++;
    return self->ended == self->posted ? WEFT_OK : poll_channel(self, -1);
}

static weft_status await_boxes(struct moe_cpu_call *self)
{
    const struct moe_call *call = &self->call;
    struct moe_links links = moe_links_of(&call->shape, !moe_is_combine(self->epoch));
    weft_status status = WEFT_OK;

    for (; status == WEFT_OK && links.first + self->outer < links.end; self->outer++) {
        const struct moe_link *link = &call->shape.links[links.first + self->outer];
        const uint64_t *signal =
            &self->moe->channel->signals[(uint32_t)link->rank * MOE_SIGNALS + signal_of(self)];
        if (__atomic_load_n(signal, __ATOMIC_ACQUIRE) <
            moe_signals_due(link, call->buffer, self->epoch))
            return poll_channel(self, link->rank);
        self->progress->moved = true;
        status = check_flag(self, moe_box(call, links.first + self->outer)->flag, link->rank);
    }
    return status;
}

/* The lists */

static void add_steps(struct moe_cpu_call *self, moe_step *const *steps)
{
    for (; *steps; steps++)
        self->steps[self->step_count++] = *steps;
}

#define ADD_STEPS(self, ...) add_steps(self, (moe_step *const[]){ __VA_ARGS__, NULL })

static void plan_dispatch(struct moe_cpu_call *self)
{
    const struct moe_call *call = &self->call;

    if (call->sends)
        ADD_STEPS(self, begin_call, moe_scatter_own,
                  call->shape.other_islands ? put_boxes : raise_flags);
    if (call->receives && call->shape.other_islands)
        ADD_STEPS(self, await_boxes, moe_scatter_relayed, raise_flags);
    ADD_STEPS(self, await_puts);
    if (call->receives)
        ADD_STEPS(self, await_flags, moe_lay_out_groups, moe_deliver);
}

static void plan_combine(struct moe_cpu_call *self)
{
    if (self->call.sends)
        ADD_STEPS(self, begin_call, moe_collect, raise_flags);
    if (self->call.receives)
        ADD_STEPS(self, await_flags, moe_sum_relayed, put_boxes, await_boxes, await_puts,
                  moe_sum_own, give_receipts);
}

void moe_start(void *context, int algorithm, const struct weft_call *started)
{
    struct moe *moe = context;
    struct moe_cpu_call *self = moe->running;
    const struct moe_call *call = &self->call;

    (void)algorithm;
    self->moe = moe;
    self->exchange = started->moe->exchange;
    self->call = moe_call_of(started->moe, started->op_class == WEFT_CLASS_COMBINE);
    self->handle = moe_handle_of(call);
    for (uint32_t i = 0; i < call->shape.members; i++)
        self->buffers[i] = call->shape.member_buffers[i] + call->buffer * call->shape.buffer_bytes;
    self->own = self->buffers[call->shape.member];
    self->epoch = *own_epoch(self);
    self->signature = call->signature;
    self->step = self->step_count = self->outer = self->inner = 0;

    if (call->combines || (call->sends && call->count && !call->dispatch.ids))
        ADD_STEPS(self, check_handle);
    if (call->sends && moe_is_combine(self->epoch) == call->combines)
        ADD_STEPS(self, begin_empty_call, put_boxes, raise_flags, await_boxes, await_puts,
                  await_flags);
    if (call->combines)
        plan_combine(self);
    else
        plan_dispatch(self);
}

weft_status moe_progress(void *context, const struct weft_call *call,
                         struct weft_progress *progress)
{
    struct moe_cpu_call *self = ((struct moe *)context)->running;

    (void)call;
    self->progress = progress;
    self->moved_bytes = 0;
    for (; self->step < self->step_count; self->step++) {
        weft_status status = self->steps[self->step](self);
        if (status != WEFT_OK)
            return status;
        progress->moved = true;
        self->outer = self->inner = 0;
    }
    return WEFT_OK;
}
