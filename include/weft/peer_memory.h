/* Maps a range of each rank's memory into the others: share, then map whom you need, then unmap. */
#ifndef WEFT_PEER_MEMORY_H
#define WEFT_PEER_MEMORY_H

#include <weft/accel.h>

/** One rank's range, as another knows it. Keep one per rank, all zero at first. */
struct weft_peer_memory {
    struct weft_shared shared; /* its allocation; the id is 0 if that cannot be shared */
    uint64_t address, bytes;   /* in the owner */
    void *base;                /* where this rank has mapped the allocation, or NULL */
};

/** Collective. Tell all ranks of this one's range. With a NULL @p accel, none can map it. */
static inline weft_status weft_share_with_peers(struct weft_team *team,
                                                const struct weft_accel *accel, const void *pointer,
                                                size_t bytes, struct weft_peer_memory peers[])
{
    struct weft_peer_memory own = { { 0, 0, 0, { 0 } }, (uintptr_t)pointer, bytes, NULL };

    if (!accel || !pointer || !accel->memory->share(accel->context, pointer, bytes, &own.shared))
        own.shared.id = 0;
    return team->all_gather(team, &own, peers, sizeof(own));
}

/**
 * *at gets the address here of the range of @p rank, another one; or NULL if it has shared none.
 */
static inline weft_status weft_map_peer(const struct weft_accel *accel,
                                        struct weft_peer_memory peers[], int rank, void **at)
{
    struct weft_peer_memory *peer = &peers[rank];
    weft_status status = peer->shared.id
                             ? accel->memory->map(accel->context, rank, &peer->shared, &peer->base)
                             : WEFT_OK;

    peer->base = status == WEFT_OK ? peer->base : NULL;
    *at = peer->base ? (char *)peer->base + (peer->address - peer->shared.address) : NULL;
    return status;
}

static inline void weft_unmap_peers(const struct weft_accel *accel, struct weft_peer_memory peers[],
                                    int nranks)
{
    for (int rank = 0; peers && rank < nranks; rank++) {
        if (peers[rank].base)
            accel->memory->unmap(accel->context, peers[rank].base, peers[rank].shared.bytes);
        peers[rank].base = NULL;
    }
}

/**
 * Collective, for ranks that all reach each other's GPUs. Reserve @p bytes on this one's, and map
 * everyone else's. at[] gets each rank's. Whatever the result, the caller unmaps the peers and
 * releases its own.
 */
static inline weft_status weft_reserve_with_peers(const struct weft_services *services,
                                                  struct weft_team *team,
                                                  const struct weft_accel *accel, size_t bytes,
                                                  struct weft_peer_memory peers[], void *at[])
{
    int own = team->layout->rank;

    weft_status status =
        accel->memory->reserve(accel->context, WEFT_SPACE_EXCHANGE, bytes, &at[own]);
    if (status == WEFT_OK)
        status = weft_share_with_peers(team, accel, at[own], bytes, peers);
    for (int rank = 0; rank < team->layout->nranks && status == WEFT_OK; rank++) {
        if (rank != own)
            status = weft_map_peer(accel, peers, rank, &at[rank]);
        if (status == WEFT_OK && !at[rank])
            status = services->fail(WEFT_DEVICE_ERROR, 0,
                                    "the driver will not share the GPU memory of rank %d", rank);
    }
    return status;
}

#endif
