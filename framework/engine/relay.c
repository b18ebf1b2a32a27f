#include "engine/relay.h"

#include <sys/param.h>

#include "comm/window.h"
#include "engine/engine.h"

#define SLOTS (2 * (WEFT_RELAY_PLAN_SLOTS + WEFT_RELAY_P2P_SLOTS))
#define ALIGNMENT 256UL

enum phase {
    START,
    AWAIT_SLOT,
    LOAD,   /* a send's data into its slot */
    CARRY,  /* the data, or the notice */
    UNLOAD, /* a receive's data to its place */
    RECEIPT,
    DONE,
};

struct pool {
    uint32_t taken; /* a bit per slot */
    int first, count;
    uint64_t next_ticket, turn;
};

struct peer {
    struct weft_shared shared;
    void *mapped;
};

struct weft_relay {
    size_t slot_bytes;
    char *on_device; /* the slots, then the scratch */
    size_t device_bytes;
    char *pinned;            /* a word for scalars, then the slots if any link needs them */
    struct pool pools[2][2]; /* by traffic and by whether it sends */
    struct peer peers[];
};

static bool is_direct(const struct weft_comm *comm, int peer)
{
    return comm->host_of[peer] == comm->host_of[comm->layout.rank] && !comm->layout.p2p_too_far;
}

static weft_status meet_neighbours(struct weft_comm *comm, struct weft_relay *relay)
{
    const struct weft_accel_ops *accel = &comm->accel->ops.accel;
    struct peer own = { .mapped = NULL };

    if (!accel->share(comm->accel->context, relay->on_device, relay->device_bytes, &own.shared))
        own.shared.id = 0;
    weft_status status = weft_wireup_all_gather(&comm->wireup, &own, relay->peers, sizeof(own));
    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        struct peer *peer = &relay->peers[rank];
        peer->mapped = NULL;
        if (status == WEFT_OK && rank != comm->layout.rank && is_direct(comm, rank))
            status = accel->map(comm->accel->context, rank, &peer->shared, &peer->mapped);
    }
    return status;
}

weft_status weft_relay_open(struct weft_comm *comm, struct weft_relay **made)
{
    const struct weft_core_config *config = &comm->runtime->core;
    const struct weft_module *accel = comm->accel;
    struct weft_relay *relay = *made =
        calloc(1, sizeof(*relay) + (size_t)comm->layout.nranks * sizeof(struct peer));
    struct weft_promise *promise;

    if (!relay)
        return weft_fail_memory();
    for (int i = 0, first = 0; i < 4; i++) {
        int count = i / 2 == WEFT_TRAFFIC_P2P ? WEFT_RELAY_P2P_SLOTS : WEFT_RELAY_PLAN_SLOTS;
        relay->pools[i / 2][i % 2] = (struct pool){ .first = first, .count = count };
        first += count;
    }
    relay->slot_bytes = comm->layout.nranks > 1 ? roundup(config->message_bytes, ALIGNMENT) : 0;
    relay->device_bytes = SLOTS * relay->slot_bytes + (size_t)config->lanes * config->scratch_bytes;
    bool uses_host = comm->layout.nhosts > 1 || comm->layout.p2p_too_far;
    struct weft_extent pinned = { .bytes = ALIGNMENT + (uses_host ? SLOTS * relay->slot_bytes : 0),
                                  .memory = WEFT_MEMORY_HOST };

    weft_status status = accel->ops.accel.reserve(accel->context, WEFT_SPACE_EXCHANGE,
                                                  relay->device_bytes, (void **)&relay->on_device);
    if (status == WEFT_OK)
        status = accel->ops.accel.reserve(accel->context, WEFT_SPACE_PINNED, pinned.bytes,
                                          (void **)&relay->pinned);
    if (status == WEFT_OK)
        status = weft_comm_promise(comm, relay->on_device, relay->device_bytes, &promise);
    pinned.data = relay->pinned;
    if (status == WEFT_OK && comm->registers && !weft_pins_promise(&comm->pins, pinned))
        status = weft_fail_memory();
    return status == WEFT_OK ? meet_neighbours(comm, relay) : status;
}

void weft_relay_close(struct weft_comm *comm, struct weft_relay *relay)
{
    if (!relay)
        return;
    const struct weft_module *accel = comm->accel;
    for (int rank = 0; rank < comm->layout.nranks; rank++)
        if (relay->peers[rank].mapped)
            accel->ops.accel.unmap(accel->context, relay->peers[rank].mapped,
                                   relay->peers[rank].shared.bytes);
    accel->ops.accel.release(accel->context, WEFT_SPACE_EXCHANGE, relay->on_device);
    accel->ops.accel.release(accel->context, WEFT_SPACE_PINNED, relay->pinned);
    free(relay);
}

char *weft_relay_scratch(const struct weft_relay *relay)
{
    return relay->on_device + SLOTS * relay->slot_bytes;
}

uint64_t weft_relay_read_scalar(const struct weft_comm *comm, const void *scalar, size_t bytes)
{
    uint64_t value = 0;

    comm->accel->ops.accel.copy(comm->accel->context, comm->engine->relay->pinned, scalar, bytes,
                                false);
    memcpy(&value, comm->engine->relay->pinned, bytes);
    return value;
}

static struct pool *pool_of(struct weft_relay *relay, const struct weft_link *link)
{
    return &relay->pools[link->traffic][link->sends];
}

static bool nic_reaches(struct weft_comm *comm, const struct weft_link *link, const void *data,
                        size_t bytes)
{
    unsigned memory = link->gdr ? weft_pins_promised(&comm->pins, data, bytes) : 0;
    return memory & link->memory || (memory && link->memory & WEFT_MEMORY_DEVICE);
}

/* Decide where the message is: where the data is, unless it needs a slot. */
static enum phase choose_buffer(struct weft_comm *comm, struct weft_relay *relay,
                                struct weft_transfer *transfer)
{
    struct weft_relayed *relayed = &transfer->relayed;
    const struct weft_link *link = transfer->link;
    bool in_place;

    *relayed = (struct weft_relayed){
        .link = transfer->link, .data = transfer->data, .bytes = transfer->bytes, .slot = -1
    };
    if (is_direct(comm, link->peer)) {
        in_place = !link->sends ||
                   (uintptr_t)relayed->data - (uintptr_t)relay->on_device < relay->device_bytes;
        transfer->on_device = true;
    } else {
        in_place = nic_reaches(comm, link, relayed->data, relayed->bytes);
        transfer->on_device = in_place || nic_reaches(comm, link, relay->on_device, 1);
    }
    if (in_place || !relayed->bytes)
        return LOAD;
    relayed->slot_ticket = pool_of(relay, link)->next_ticket++;
    return AWAIT_SLOT;
}

static bool take_slot(struct weft_relay *relay, struct weft_transfer *transfer)
{
    struct pool *pool = pool_of(relay, transfer->link);

    if (pool->turn != transfer->relayed.slot_ticket ||
        __builtin_popcount(pool->taken) == pool->count)
        return false;
    int slot = transfer->relayed.slot = __builtin_ctz(~pool->taken);
    pool->taken |= 1U << slot;
    pool->turn++;
    transfer->data = (transfer->on_device ? relay->on_device : relay->pinned + ALIGNMENT) +
                     (size_t)(pool->first + slot) * relay->slot_bytes;
    return true;
}

static bool has_copied(const struct weft_comm *comm, struct weft_relayed *relayed, void *to,
                       const void *from)
{
    const struct weft_module *accel = comm->accel;

    if (to == from || !relayed->bytes)
        return true;
    if (!relayed->copy)
        relayed->copy = accel->ops.accel.start_copy(accel->context, to, from, relayed->bytes);
    return relayed->copy && accel->ops.accel.copy_is_done(accel->context, relayed->copy);
}

/* Make the transfer the next message of a direct exchange: a notice, or a receipt. */
static void aim(struct weft_transfer *transfer, struct weft_link *link, size_t bytes)
{
    *transfer = (struct weft_transfer){ .link = link,
                                        .ticket = transfer->ticket,
                                        .data = transfer->relayed.notice,
                                        .bytes = bytes,
                                        .tag = transfer->tag,
                                        .relayed = transfer->relayed };
}

static weft_status carry(struct weft_comm *comm, struct weft_transfer *transfer,
                         struct weft_progress *progress)
{
    weft_status status = weft_transfer_drive(comm, transfer, progress);

    if (status != WEFT_OK || transfer->link)
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    transfer->link = transfer->relayed.link;
    return WEFT_OK;
}

static weft_status unload(struct weft_comm *comm, const struct weft_relay *relay,
                          struct weft_transfer *transfer, struct weft_progress *progress)
{
    struct weft_relayed *relayed = &transfer->relayed;
    const struct peer *peer = &relay->peers[relayed->link->peer];
    const char *from = transfer->data;

    if (peer->mapped) {
        progress->mismatch = relayed->notice[1] != relayed->bytes ||
                             relayed->notice[0] > peer->shared.bytes ||
                             relayed->bytes > peer->shared.bytes - relayed->notice[0];
        progress->peer = progress->mismatch ? relayed->link->peer : progress->peer;
        if (progress->mismatch)
            return WEFT_INVALID_USAGE;
        from = (const char *)peer->mapped + relayed->notice[0];
    }
    return has_copied(comm, relayed, relayed->data, from) ? WEFT_OK : WEFT_IN_PROGRESS;
}

/* WEFT_OK once the phase is over. */
static weft_status advance(struct weft_comm *comm, struct weft_relay *relay,
                           struct weft_transfer *transfer, struct weft_progress *progress)
{
    struct weft_relayed *relayed = &transfer->relayed;
    struct weft_link *link = relayed->link;
    bool direct = relay->peers[link->peer].mapped;

    if (relayed->phase == AWAIT_SLOT)
        return take_slot(relay, transfer) ? WEFT_OK : WEFT_IN_PROGRESS;
    if (relayed->phase == CARRY || relayed->phase == RECEIPT)
        return direct || relayed->phase == CARRY ? carry(comm, transfer, progress) : WEFT_OK;
    if (relayed->phase == LOAD) {
        if (link->sends && !has_copied(comm, relayed, transfer->data, relayed->data))
            return WEFT_IN_PROGRESS;
        relayed->notice[0] =
            relayed->bytes ? (uintptr_t)transfer->data - (uintptr_t)relay->on_device : 0;
        relayed->notice[1] = relayed->bytes;
        if (direct)
            aim(transfer, link, sizeof(relayed->notice));
        return WEFT_OK;
    }
    weft_status status = link->sends ? WEFT_OK : unload(comm, relay, transfer, progress);
    if (status != WEFT_OK || !direct)
        return status;
    struct weft_link *back =
        weft_link_to(comm, link->peer, link->traffic + WEFT_TRAFFIC_RECEIPTS, !link->sends);
    if (back)
        aim(transfer, back, 0);
    return back ? WEFT_OK : weft_fail_memory();
}

weft_status weft_relay_drive(struct weft_comm *comm, struct weft_transfer *transfer,
                             struct weft_progress *progress)
{
    struct weft_relay *relay = comm->engine->relay;
    struct weft_relayed *relayed = &transfer->relayed;
    weft_status status = WEFT_OK;

    if (relayed->phase == START) {
        enum phase phase = choose_buffer(comm, relay, transfer);
        relayed->phase = (int)phase;
    }
    while (relayed->phase != DONE &&
           (status = advance(comm, relay, transfer, progress)) == WEFT_OK) {
        relayed->phase++;
        progress->moved = true;
    }
    if (status == WEFT_IN_PROGRESS)
        return comm->accel->ops.accel.health(comm->accel->context);
    if (status != WEFT_OK)
        return status;
    if (relayed->slot >= 0)
        pool_of(relay, relayed->link)->taken &= ~(1U << relayed->slot);
    transfer->link = NULL;
    return WEFT_OK;
}
