#include "exec_gpu/host_fed/staging.h"

#include <sys/param.h>
#include <weft/peer_memory.h>

#include "transfer/window.h"

/* Per direction. A stage of a plan may have no more transfers than the first. */
#define PLAN_SLOTS 32
#define P2P_SLOTS 16
#define P2P_FLOWS 8

#define SLOTS (2 * (PLAN_SLOTS + P2P_SLOTS))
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

struct weft_staging {
    struct weft_offload offload; /* first, so that the rest can be found from it */
    size_t slot_bytes;
    char *on_device; /* the slots, then the scratch */
    size_t device_bytes;
    char *pinned;            /* a word for scalars, then the slots if any link needs them */
    struct pool pools[2][2]; /* by traffic and by whether it sends */
    struct weft_peer_memory peers[];
};

static bool is_direct(const struct weft_comm *comm, int peer)
{
    return comm->host_of[peer] == comm->host_of[comm->layout.rank] && !comm->layout.p2p_too_far;
}

static weft_status meet_neighbours(struct weft_comm *comm, struct weft_staging *staging)
{
    const struct weft_accel_ops *accel = &comm->accel->ops.accel;
    void *context = comm->accel->context;
    void *at;

    weft_status status = weft_share_with_peers(&comm->team, accel, context, staging->on_device,
                                               staging->device_bytes, staging->peers);
    for (int rank = 0; rank < comm->layout.nranks && status == WEFT_OK; rank++)
        if (rank != comm->layout.rank && is_direct(comm, rank))
            status = weft_map_peer(accel, context, staging->peers, rank, &at);
    return status;
}

/* A worker kernel must be waiting. */
static uint64_t read_scalar(const struct weft_comm *comm, const void *scalar, size_t bytes)
{
    uint64_t value = 0;

    comm->accel->ops.accel.copy(
        comm->accel->context, ((struct weft_staging *)comm->offload)->pinned, scalar, bytes, false);
    memcpy(&value, ((struct weft_staging *)comm->offload)->pinned, bytes);
    return value;
}

static struct pool *pool_of(struct weft_staging *staging, const struct weft_link *link)
{
    return &staging->pools[link->traffic][link->sends];
}

static bool nic_reaches(struct weft_comm *comm, const struct weft_link *link, const void *data,
                        size_t bytes)
{
    unsigned memory = link->gdr ? weft_mr_cache_memory_of(comm->mr_cache, data, bytes) : 0;
    return memory & link->memory || (memory && link->memory & WEFT_MEMORY_DEVICE);
}

/* Decide where the message is: where the data is, unless it needs a slot. */
static enum phase choose_buffer(struct weft_comm *comm, struct weft_staging *staging,
                                struct weft_transfer *transfer)
{
    struct weft_staged *staged = &transfer->staged;
    const struct weft_link *link = transfer->link;
    bool in_place;

    *staged = (struct weft_staged){
        .link = transfer->link, .data = transfer->data, .bytes = transfer->bytes, .slot = -1
    };
    if (is_direct(comm, link->peer)) {
        in_place = !link->sends ||
                   (uintptr_t)staged->data - (uintptr_t)staging->on_device < staging->device_bytes;
        transfer->on_device = true;
    } else {
        in_place = nic_reaches(comm, link, staged->data, staged->bytes);
        transfer->on_device = in_place || nic_reaches(comm, link, staging->on_device, 1);
    }
    if (in_place || !staged->bytes)
        return LOAD;
    staged->slot_ticket = pool_of(staging, link)->next_ticket++;
    return AWAIT_SLOT;
}

static bool take_slot(struct weft_staging *staging, struct weft_transfer *transfer)
{
    struct pool *pool = pool_of(staging, transfer->link);

    if (pool->turn != transfer->staged.slot_ticket ||
        __builtin_popcount(pool->taken) == pool->count)
        return false;
    int slot = transfer->staged.slot = __builtin_ctz(~pool->taken);
    pool->taken |= 1U << slot;
    pool->turn++;
    transfer->data = (transfer->on_device ? staging->on_device : staging->pinned + ALIGNMENT) +
                     (size_t)(pool->first + slot) * staging->slot_bytes;
    return true;
}

static bool has_copied(const struct weft_comm *comm, struct weft_staged *staged, void *to,
                       const void *from)
{
    const struct weft_module *accel = comm->accel;

    if (to == from || !staged->bytes)
        return true;
    if (!staged->copy)
        staged->copy = accel->ops.accel.start_copy(accel->context, to, from, staged->bytes);
    return staged->copy && accel->ops.accel.copy_is_done(accel->context, staged->copy);
}

/* Make the transfer the next message of a direct exchange: a notice, or a receipt. */
static void aim(struct weft_transfer *transfer, struct weft_link *link, size_t bytes)
{
    *transfer = (struct weft_transfer){ .link = link,
                                        .ticket = transfer->ticket,
                                        .data = transfer->staged.notice,
                                        .bytes = bytes,
                                        .tag = transfer->tag,
                                        .staged = transfer->staged };
}

static weft_status carry(struct weft_comm *comm, struct weft_transfer *transfer,
                         struct weft_progress *progress)
{
    weft_status status = weft_transfer_drive(comm, transfer, progress);

    if (status != WEFT_OK || transfer->link)
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    transfer->link = transfer->staged.link;
    return WEFT_OK;
}

static weft_status unload(struct weft_comm *comm, const struct weft_staging *staging,
                          struct weft_transfer *transfer, struct weft_progress *progress)
{
    struct weft_staged *staged = &transfer->staged;
    const struct weft_peer_memory *peer = &staging->peers[staged->link->peer];
    const char *from = transfer->data;

    if (peer->base) {
        progress->mismatch = staged->notice[1] != staged->bytes ||
                             staged->notice[0] > peer->shared.bytes ||
                             staged->bytes > peer->shared.bytes - staged->notice[0];
        progress->peer = progress->mismatch ? staged->link->peer : progress->peer;
        if (progress->mismatch)
            return WEFT_INVALID_USAGE;
        from = (const char *)peer->base + staged->notice[0];
    }
    return has_copied(comm, staged, staged->data, from) ? WEFT_OK : WEFT_IN_PROGRESS;
}

/* WEFT_OK once the phase is over. */
static weft_status advance(struct weft_comm *comm, struct weft_staging *staging,
                           struct weft_transfer *transfer, struct weft_progress *progress)
{
    struct weft_staged *staged = &transfer->staged;
    struct weft_link *link = staged->link;
    bool direct = staging->peers[link->peer].base;

    if (staged->phase == AWAIT_SLOT)
        return take_slot(staging, transfer) ? WEFT_OK : WEFT_IN_PROGRESS;
    if (staged->phase == CARRY || staged->phase == RECEIPT)
        return direct || staged->phase == CARRY ? carry(comm, transfer, progress) : WEFT_OK;
    if (staged->phase == LOAD) {
        if (link->sends && !has_copied(comm, staged, transfer->data, staged->data))
            return WEFT_IN_PROGRESS;
        staged->notice[0] =
            staged->bytes ? (uintptr_t)transfer->data - (uintptr_t)staging->on_device : 0;
        staged->notice[1] = staged->bytes;
        if (direct)
            aim(transfer, link, sizeof(staged->notice));
        return WEFT_OK;
    }
    weft_status status = link->sends ? WEFT_OK : unload(comm, staging, transfer, progress);
    if (status != WEFT_OK || !direct)
        return status;
    struct weft_link *back =
        weft_link_to(comm, link->peer, link->traffic + WEFT_TRAFFIC_RECEIPTS, !link->sends);
    if (back)
        aim(transfer, back, 0);
    return back ? WEFT_OK : weft_fail_memory();
}

static weft_status drive(struct weft_comm *comm, struct weft_transfer *transfer,
                         struct weft_progress *progress)
{
    struct weft_staging *staging = (struct weft_staging *)comm->offload;
    struct weft_staged *staged = &transfer->staged;
    weft_status status = WEFT_OK;

    if (staged->phase == START) {
        enum phase phase = choose_buffer(comm, staging, transfer);
        staged->phase = (int)phase;
    }
    while (staged->phase != DONE &&
           (status = advance(comm, staging, transfer, progress)) == WEFT_OK) {
        staged->phase++;
        progress->moved = true;
    }
    if (status == WEFT_IN_PROGRESS)
        return comm->accel->ops.accel.health(comm->accel->context);
    if (status != WEFT_OK)
        return status;
    if (staged->slot >= 0)
        pool_of(staging, staged->link)->taken &= ~(1U << staged->slot);
    transfer->link = NULL;
    return WEFT_OK;
}

weft_status weft_staging_open(struct weft_comm *comm, struct weft_staging **made)
{
    const struct weft_core_config *config = &comm->runtime->core;
    const struct weft_module *accel = comm->accel;
    struct weft_staging *staging = *made =
        calloc(1, sizeof(*staging) + (size_t)comm->layout.nranks * sizeof(struct weft_peer_memory));
    struct weft_registration *registration;

    if (!staging)
        return weft_fail_memory();
    for (int i = 0, first = 0; i < 4; i++) {
        int count = i / 2 == WEFT_TRAFFIC_P2P ? P2P_SLOTS : PLAN_SLOTS;
        staging->pools[i / 2][i % 2] = (struct pool){ .first = first, .count = count };
        first += count;
    }
    staging->slot_bytes = comm->layout.nranks > 1 ? roundup(config->message_bytes, ALIGNMENT) : 0;
    staging->device_bytes =
        SLOTS * staging->slot_bytes + (size_t)config->lanes * config->scratch_bytes;
    bool uses_host = comm->layout.nhosts > 1 || comm->layout.p2p_too_far;
    struct weft_extent pinned = { .bytes =
                                      ALIGNMENT + (uses_host ? SLOTS * staging->slot_bytes : 0),
                                  .memory = WEFT_MEMORY_HOST };

    weft_status status = accel->ops.accel.reserve(
        accel->context, WEFT_SPACE_EXCHANGE, staging->device_bytes, (void **)&staging->on_device);
    if (status == WEFT_OK)
        status = accel->ops.accel.reserve(accel->context, WEFT_SPACE_PINNED, pinned.bytes,
                                          (void **)&staging->pinned);
    if (status == WEFT_OK)
        status =
            weft_register_buffer(comm, staging->on_device, staging->device_bytes, &registration);
    pinned.data = staging->pinned;
    if (status == WEFT_OK && comm->registers && !weft_mr_cache_add(comm->mr_cache, pinned))
        status = weft_fail_memory();
    if (status != WEFT_OK)
        return status;
    staging->offload = (struct weft_offload){
        drive,      read_scalar, staging->on_device + SLOTS * staging->slot_bytes,
        PLAN_SLOTS, P2P_FLOWS,   P2P_SLOTS / P2P_FLOWS
    };
    comm->offload = &staging->offload;
    return meet_neighbours(comm, staging);
}

void weft_staging_close(struct weft_comm *comm, struct weft_staging *staging)
{
    if (!staging)
        return;
    const struct weft_module *accel = comm->accel;
    weft_unmap_peers(&accel->ops.accel, accel->context, staging->peers, comm->layout.nranks);
    accel->ops.accel.release(accel->context, WEFT_SPACE_EXCHANGE, staging->on_device);
    accel->ops.accel.release(accel->context, WEFT_SPACE_PINNED, staging->pinned);
    free(staging);
}
