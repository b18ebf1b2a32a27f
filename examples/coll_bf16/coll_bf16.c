/*
 * A lossy coll component on a channel: a sum of fp32 that travels as bf16, in half the bytes. It is
 * a ring. Each piece of the buffer is cut into a block for each rank. A block goes round once to be
 * summed, and once more to be handed out.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <weft/coll.h>

#define BLOCK_ELEMENTS 131072
#define MOST_RANKS 64 /* each adds a rounding */

struct staging {
    uint16_t outgoing[BLOCK_ELEMENTS], incoming[BLOCK_ELEMENTS];
};

struct ring {
    const struct weft_services *services;
    int rank, nranks;
    struct weft_channel *channel;
    struct weft_counter *saved_bytes;

    size_t done;                       /* elements of the call, before the current piece */
    int step;                          /* of that piece */
    uint64_t send_ticket, recv_ticket; /* 0 until the step is posted */
};

struct block {
    size_t first, count;
};

static weft_status ring_open(const struct weft_services *services, const void *config,
                             void **context)
{
    struct ring *self = *context = calloc(1, sizeof(*self));

    (void)config;
    if (!self)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    self->services = services;
    self->saved_bytes = services->add_counter(services, "saved_bytes");
    return WEFT_OK;
}

static weft_status ring_offer(void *context, const struct weft_layout *layout,
                              struct weft_offers *offers)
{
    const struct ring *self = context;

    if (layout->nranks < 2 || layout->nranks > MOST_RANKS)
        return self->services->fail(WEFT_INVALID_USAGE, 0, "it is for 2 to %d ranks", MOST_RANKS);
    offers->add(offers, &(struct weft_offer){ .collective = WEFT_ALL_REDUCE,
                                              .name = "ring",
                                              .max_bytes = WEFT_SIZE_UNLIMITED,
                                              .excluded_types = ~(1U << WEFT_FLOAT32),
                                              .excluded_ops = ~(1U << WEFT_SUM),
                                              .max_error = layout->nranks * 0x1.4p-8 });
    return WEFT_OK;
}

static weft_status ring_attach(void *context, struct weft_comm_services *comm)
{
    struct ring *self = context;

    self->rank = comm->team->layout->rank;
    self->nranks = comm->team->layout->nranks;
    return comm->open_channel(comm, sizeof(struct staging), 0, &self->channel);
}

static void ring_start(void *context, int algorithm, const struct weft_call *call)
{
    struct ring *self = context;

    (void)algorithm, (void)call;
    self->done = 0;
    self->step = 0;
}

/* To the nearest, and of two as near to the even one. */
static uint16_t narrow(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0; /* NaN */
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static float widen(uint16_t narrowed)
{
    uint32_t bits = (uint32_t)narrowed << 16;
    float value;

    memcpy(&value, &bits, sizeof(value));
    return value;
}

/* The application's buffers need not be aligned. */
static float input_at(const struct weft_call *call, size_t index)
{
    float value;

    memcpy(&value, (const char *)call->send + index * sizeof(value), sizeof(value));
    return value;
}

static void set_output(const struct weft_call *call, size_t index, float value)
{
    memcpy((char *)call->recv + index * sizeof(value), &value, sizeof(value));
}

static size_t piece_count(const struct ring *self, const struct weft_call *call)
{
    size_t most = (size_t)self->nranks * BLOCK_ELEMENTS;

    return call->count - self->done < most ? call->count - self->done : most;
}

/* The block that this rank sends in @p step, having received it in the step before. */
static struct block block_of(const struct ring *self, const struct weft_call *call, int step)
{
    size_t nranks = (size_t)self->nranks;
    size_t index = (size_t)(self->rank + 2 * self->nranks - step) % nranks;
    size_t start = piece_count(self, call) * index / nranks;

    return (struct block){ self->done + start,
                           piece_count(self, call) * (index + 1) / nranks - start };
}

/* Turn what has come into what goes on. Whoever ends a sum keeps the rounded one, as all do. */
static void prepare_step(const struct ring *self, const struct weft_call *call)
{
    struct staging *staging = (struct staging *)self->channel->staging;
    struct block block = block_of(self, call, self->step);

    for (size_t i = 0; i < block.count; i++) {
        float value = self->step ? widen(staging->incoming[i]) : 0;
        if (self->step < self->nranks)
            value += input_at(call, block.first + i);
        staging->outgoing[i] = narrow(value);
        if (self->step >= self->nranks - 1)
            set_output(call, block.first + i, widen(staging->outgoing[i]));
    }
}

/* Two descriptors at a time never fill the channel. */
static weft_status post_step(struct ring *self, const struct weft_call *call)
{
    struct staging *staging = (struct staging *)self->channel->staging;
    struct weft_descriptor send = { .kind = WEFT_DESCRIPTOR_SEND,
                                    .peer = (self->rank + 1) % self->nranks,
                                    .data = staging->outgoing,
                                    .bytes =
                                        block_of(self, call, self->step).count * sizeof(uint16_t),
                                    .signature = call->signature };
    struct weft_descriptor recv = { .kind = WEFT_DESCRIPTOR_RECV,
                                    .peer = (self->rank + self->nranks - 1) % self->nranks,
                                    .data = staging->incoming,
                                    .bytes = block_of(self, call, self->step + 1).count *
                                             sizeof(uint16_t),
                                    .signature = send.signature };

    weft_counter_add(self->saved_bytes, send.bytes); /* fp32 would take twice as many */
    weft_status status = self->channel->post(self->channel, &recv, &self->recv_ticket);
    return status == WEFT_OK ? self->channel->post(self->channel, &send, &self->send_ticket)
                             : status;
}

static weft_status ring_progress(void *context, const struct weft_call *call,
                                 struct weft_progress *progress)
{
    struct ring *self = context;
    weft_status status = WEFT_OK;

    if (!self->send_ticket) {
        progress->moved = true;
        prepare_step(self, call);
        if (self->step == 2 * (self->nranks - 1)) {
            self->done += piece_count(self, call);
            self->step = 0;
            return self->done == call->count ? WEFT_OK : WEFT_IN_PROGRESS;
        }
        status = post_step(self, call);
    }
    if (status == WEFT_OK)
        status = self->channel->poll(self->channel, progress);
    if (status != WEFT_OK)
        return status;
    if (weft_channel_is_done(self->channel, self->send_ticket) &&
        weft_channel_is_done(self->channel, self->recv_ticket)) {
        progress->moved = true;
        self->send_ticket = 0;
        self->step++;
    }
    return WEFT_IN_PROGRESS;
}

static const struct weft_coll_ops ops = {
    .size = sizeof(ops),
    .offer = ring_offer,
    .attach = ring_attach,
    .start = ring_start,
    .progress = ring_progress,
};

WEFT_EXPORT const struct weft_component weft_component_coll_bf16 = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "bf16",
    .priority = 5,
    .summary = "an example: sums of fp32 that travel as bf16",
    .open = ring_open,
    .close = free,
    .ops = &ops,
};
