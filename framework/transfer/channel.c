#include "transfer/channel.h"

#include <sys/param.h>

#include "base/clock.h"
#include "memory/memory.h"

/** A descriptor that has started. */
struct slot {
    struct weft_put put; /* a send or a receive uses only its work */
    struct weft_channel_state *channel;
    uint64_t ticket;
};

struct weft_channel_state {
    struct weft_channel shown; /* first, so that its calls can find the rest */
    struct weft_comm *comm;
    unsigned number;
    char *memory; /* the staging, the ring and the signals */
    struct weft_registration *registration;
    struct weft_flows flows; /* of sends and receives */
    uint64_t started;        /* the latest ticket */
    struct slot slots[WEFT_CHANNEL_DEPTH];
};

static weft_status end_descriptor(struct weft_work *work)
{
    const struct slot *slot = WEFT_CONTAINER(work, struct slot, put.work);
    uint64_t *done = slot->channel->shown.for_kernels.ring->done;

    __atomic_store_n(&done[slot->ticket % WEFT_CHANNEL_DEPTH], slot->ticket, __ATOMIC_RELEASE);
    return WEFT_OK;
}

static weft_status start(struct weft_channel_state *self, const struct weft_descriptor *descriptor)
{
    const struct weft_layout *layout = &self->comm->layout;
    struct weft_channels *channels = self->comm->channels;
    struct slot *slot = &self->slots[++self->started % WEFT_CHANNEL_DEPTH];

    if (descriptor->peer < 0 || descriptor->peer >= layout->nranks ||
        descriptor->peer == layout->rank || descriptor->kind < WEFT_DESCRIPTOR_SEND ||
        descriptor->kind > WEFT_DESCRIPTOR_PUT)
        return weft_fail(
            WEFT_INTERNAL_ERROR, 0,
            "a component of rank %d has posted a descriptor of kind %d for rank %d; tell its maker",
            layout->rank, descriptor->kind, descriptor->peer);
    channels->is_in_use = true;
    slot->channel = self;
    slot->ticket = self->started;
    slot->put.work = (struct weft_work){ .data = descriptor->data,
                                         .bytes = descriptor->bytes,
                                         .tag = (int)(descriptor->signature & INT_MAX),
                                         .on_device = descriptor->on_device && descriptor->bytes,
                                         .on_end = end_descriptor };
    if (descriptor->kind == WEFT_DESCRIPTOR_PUT)
        return weft_put_start(&channels->puts, &slot->put, descriptor, self->number);
    return weft_flow_post(&self->flows, descriptor->peer, descriptor->kind == WEFT_DESCRIPTOR_SEND,
                          &slot->put.work);
}

static weft_status start_those_of_kernels(struct weft_channel_state *self, bool *moved)
{
    const struct weft_descriptor_ring *ring = self->shown.for_kernels.ring;
    weft_status status = WEFT_OK;

    while (status == WEFT_OK) {
        size_t index = (self->started + 1) % WEFT_CHANNEL_DEPTH;
        if (__atomic_load_n(&ring->entries[index].posted, __ATOMIC_ACQUIRE) != self->started + 1)
            break;
        status = start(self, &ring->entries[index].descriptor);
        *moved = true;
    }
    return status;
}

static weft_status drive_descriptors(struct weft_channel_state *self, double now, bool *moved,
                                     struct weft_channel_fault *fault)
{
    struct weft_flow_fault in_flow = { .progress.peer = -1 };

    weft_status status = start_those_of_kernels(self, moved);
    if (status == WEFT_OK)
        status = weft_flows_progress(&self->flows, now, moved, &in_flow);
    if (status != WEFT_OK && in_flow.work) {
        const struct slot *slot = WEFT_CONTAINER(in_flow.work, struct slot, put.work);
        fault->sequence = self->shown.for_kernels.ring->entries[slot->ticket % WEFT_CHANNEL_DEPTH]
                              .descriptor.sequence;
    }
    if (status != WEFT_OK || in_flow.progress.peer >= 0)
        fault->progress = in_flow.progress;
    return status;
}

/* Puts that come are nobody's progress, so *own_moved leaves them out. */
static weft_status drive(struct weft_channels *self, double now, bool *own_moved,
                         struct weft_channel_fault *fault)
{
    struct weft_flow_fault in_flow = { .progress.peer = -1 };
    weft_status status = WEFT_OK;

    *fault = (struct weft_channel_fault){ .progress.peer = -1 };
    self->driven_at = now;
    for (size_t i = 0; i < WEFT_MAX_CHANNELS && status == WEFT_OK; i++)
        if (self->all[i])
            status = drive_descriptors(self->all[i], now, own_moved, fault);
    if (status != WEFT_OK)
        return status;
    status = weft_puts_send(&self->puts, now, own_moved, &in_flow);
    if (status == WEFT_OK && in_flow.progress.peer >= 0)
        fault->progress.peer = in_flow.progress.peer;
    if (status == WEFT_OK)
        status = weft_puts_receive(&self->puts, now, &self->has_moved, &in_flow);
    if (status != WEFT_OK)
        fault->progress = in_flow.progress;
    if (self->has_moved && !self->is_in_use)
        self->is_in_use = true;
    return status;
}

weft_status weft_channels_progress(struct weft_channels *self, double now, bool *moved,
                                   struct weft_channel_fault *fault)
{
    weft_status status = self->is_closed ? WEFT_OK : drive(self, now, moved, fault);

    *moved |= self->has_moved;
    self->has_moved = false;
    return status;
}

/* A component's calls */

static bool reaches(struct weft_channel *channel, int peer, const void *data, size_t bytes,
                    bool sends)
{
    struct weft_comm *comm = ((struct weft_channel_state *)channel)->comm;

    return weft_nics_reach(comm, weft_memory_of_nics(comm, peer, sends), data, bytes);
}

static weft_status post(struct weft_channel *channel, const struct weft_descriptor *descriptor,
                        uint64_t *ticket)
{
    struct weft_channel_state *self = (struct weft_channel_state *)channel;
    uint64_t next = self->started + 1;

    if (next > WEFT_CHANNEL_DEPTH && !weft_channel_is_done(channel, next - WEFT_CHANNEL_DEPTH))
        return WEFT_IN_PROGRESS;
    *ticket = next;
    return start(self, descriptor);
}

static weft_status poll_channels(struct weft_channel *channel, struct weft_progress *progress)
{
    struct weft_channel_fault fault;

    weft_status status = drive(((struct weft_channel_state *)channel)->comm->channels, weft_now(),
                               &progress->moved, &fault);
    progress->mismatch = fault.progress.mismatch;
    if (status != WEFT_OK || progress->peer < 0)
        progress->peer = fault.progress.peer;
    return status;
}

/* Opening and closing */

static weft_status open_puts(struct weft_puts *puts, struct weft_comm *comm)
{
    puts->comm = comm;
    for (size_t i = 0; i < WEFT_PUT_FLOWS; i++) {
        bool is_data = i == WEFT_PUT_DATA_OUT || i == WEFT_PUT_DATA_IN;
        puts->flows[i] = weft_flows_of(comm, is_data ? WEFT_TRAFFIC_PUT_DATA : WEFT_TRAFFIC_PUT);
        if (!comm->layout.host_memory)
            puts->flows[i].piece_bytes = WEFT_LANDING_BYTES;
    }
    puts->peers = calloc((size_t)comm->layout.nranks, sizeof(*puts->peers));
    return puts->peers ? WEFT_OK : weft_fail_memory();
}

static weft_status open_all(struct weft_comm *comm)
{
    const struct weft_accel *accel = &comm->accel;
    struct weft_channels *self = calloc(1, sizeof(*self));

    if (!self)
        return weft_fail_memory();
    weft_status status = open_puts(&self->puts, comm);
    if (status != WEFT_OK) {
        free(self);
        return status;
    }
    if (accel->gpu)
        status = accel->memory->reserve(accel->context, WEFT_SPACE_EXCHANGE,
                                        (1 + WEFT_MAX_CHANNELS) * sizeof(uint64_t),
                                        (void **)&self->gpu_words);
    if (accel->gpu && status == WEFT_OK)
        status = weft_lander_open(&self->puts.lander, comm, self->gpu_words);
    comm->channels = self;
    return status;
}

static void free_channel(struct weft_channel_state *self)
{
    const struct weft_accel *accel = &self->comm->accel;

    weft_flows_free(&self->flows);
    weft_mr_cache_remove(&self->comm->memory->mr_cache, self->registration);
    if (accel->gpu)
        accel->memory->release(accel->context, WEFT_SPACE_PINNED, self->memory);
    else
        free(self->memory);
    free(self);
}

static weft_status take_memory(struct weft_channel_state *self, size_t staging_bytes,
                               size_t all_bytes)
{
    const struct weft_accel *accel = &self->comm->accel;
    weft_status status = WEFT_OK;

    if (accel->gpu)
        status = accel->memory->reserve(accel->context, WEFT_SPACE_PINNED, all_bytes,
                                        (void **)&self->memory);
    else if (!(self->memory = calloc(1, all_bytes)))
        status = weft_fail_memory();
    if (status != WEFT_OK || !staging_bytes)
        return status;
    struct weft_extent staging = { .data = self->memory,
                                   .bytes = staging_bytes,
                                   .memory = WEFT_MEMORY_HOST };
    return weft_mr_cache_add(&self->comm->memory->mr_cache, staging, &self->registration);
}

static weft_status add_channel(struct weft_comm *comm, unsigned number, size_t staging_bytes,
                               size_t signals)
{
    struct weft_channels *channels = comm->channels;
    struct weft_channel_state *self = calloc(1, sizeof(*self));
    size_t ring_at = roundup(staging_bytes, (size_t)128);
    size_t signals_at = ring_at + sizeof(struct weft_descriptor_ring);

    if (!self)
        return weft_fail_memory();
    self->comm = comm;
    self->number = number;
    self->flows = weft_flows_of(comm, WEFT_TRAFFIC_CHANNEL + number);
    weft_status status = take_memory(
        self, staging_bytes, signals_at + (size_t)comm->layout.nranks * signals * sizeof(uint64_t));
    if (status != WEFT_OK) {
        free_channel(self);
        return status;
    }
    self->shown = (struct weft_channel){
        .size = sizeof(self->shown),
        .staging = self->memory,
        .signals = (uint64_t *)(self->memory + signals_at),
        .for_kernels = { .ring = (struct weft_descriptor_ring *)(self->memory + ring_at),
                         .tickets = channels->gpu_words ? channels->gpu_words + 1 + number : NULL,
                         .landing = channels->puts.lander.for_kernels },
        .reaches = reaches,
        .post = post,
        .poll = poll_channels,
    };
    channels->puts.signals[number].per_peer = signals;
    channels->puts.signals[number].counters = (uint64_t *)(self->memory + signals_at);
    channels->all[number] = self;
    return WEFT_OK;
}

weft_status weft_channel_open(struct weft_comm *comm, unsigned number, size_t staging_bytes,
                              size_t signals, struct weft_channel **channel)
{
    weft_status status = comm->channels ? WEFT_OK : open_all(comm);

    if (status == WEFT_OK && !comm->channels->all[number])
        status = add_channel(comm, number, staging_bytes, signals);
    if (status == WEFT_OK)
        *channel = &comm->channels->all[number]->shown;
    return status;
}

void weft_transfers_close(struct weft_comm *comm)
{
    struct weft_channels *self = comm->channels;

    if (!self || self->is_closed) {
        weft_links_free(comm);
        return;
    }
    self->is_closed = true;
    for (size_t i = 0; i < WEFT_MAX_CHANNELS; i++)
        if (self->all[i])
            weft_flows_cancel(&self->all[i]->flows);
    for (size_t i = 0; i < WEFT_PUT_FLOWS; i++)
        weft_flows_cancel(&self->puts.flows[i]);
    weft_links_free(comm);
    weft_puts_drop_outboxes(&self->puts);
    weft_puts_drop_inboxes(&self->puts);
}

void weft_channels_stop(struct weft_comm *comm)
{
    if (comm->channels)
        weft_lander_stop(&comm->channels->puts.lander);
}

void weft_channels_free(struct weft_comm *comm)
{
    struct weft_channels *self = comm->channels;

    if (!self)
        return;
    for (size_t i = 0; i < WEFT_MAX_CHANNELS; i++)
        if (self->all[i])
            free_channel(self->all[i]);
    for (size_t i = 0; i < WEFT_PUT_FLOWS; i++)
        weft_flows_free(&self->puts.flows[i]);
    weft_lander_free(&self->puts.lander);
    free(self->puts.peers);
    if (comm->accel.gpu)
        comm->accel.memory->release(comm->accel.context, WEFT_SPACE_EXCHANGE, self->gpu_words);
    free(self);
    comm->channels = NULL;
}
