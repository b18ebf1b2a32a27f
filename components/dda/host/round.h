/* The flag exchange that shm_segment.h describes. Inline, since a short call is little else. */
#ifndef WEFT_DDA_HOST_ROUND_H
#define WEFT_DDA_HOST_ROUND_H

#include "dda/host/state.h"

static inline struct dda_slot *slot_of(const struct dda_host *host, int rank, int number)
{
    return dda_slot_at(host->peers.of[rank].segment, host->peers.chunk_bytes, host->round, number);
}

static inline void begin_round(struct dda_host *host, bool per_reader)
{
    host->round++;
    host->slot_number = per_reader ? own_rank(host) : rank_count(host);
    host->awaited = rank_count(host) - 1;
}

static inline void publish(const struct dda_host *host, struct dda_slot *slot)
{
    slot->signature = host->call->signature;
    DDA_TSAN_ANNOTATE(release, &host->peers.of[own_rank(host)], &slot->round);
    atomic_store_explicit(&slot->round, host->round, memory_order_release);
}

static inline void publish_flag(struct dda_host *host)
{
    begin_round(host, false);
    publish(host, slot_of(host, own_rank(host), rank_count(host)));
}

static inline weft_status await_round(struct dda_host *host, struct weft_progress *progress)
{
    for (; host->awaited; host->awaited--) {
        int peer = peer_at(host, rank_count(host) - host->awaited);
        const struct dda_slot *slot = slot_of(host, peer, host->slot_number);
        progress->peer = peer;
        if (atomic_load_explicit(&slot->round, memory_order_acquire) != host->round)
            return WEFT_IN_PROGRESS;
        if (slot->signature != host->call->signature) {
            progress->mismatch = true;
            return WEFT_INVALID_USAGE;
        }
        DDA_TSAN_ANNOTATE(acquire, &host->peers.of[peer], &slot->round);
        __builtin_prefetch((const char *)slot + 64);
    }
    return WEFT_OK;
}

/*
 * Take back the cache lines of the next round's slots, which all readers have finished with, so
 * that the next short call writes without waiting for them. The flag's line is left where a single
 * reader is about to poll it.
 */
static inline void claim_next_slots(const struct dda_host *host)
{
    struct dda_shm_segment *segment = host->peers.of[own_rank(host)].segment;
    size_t end = sizeof(struct dda_slot) + host->block_bytes + (host->block_bytes > 480 ? 32 : 0);
    int last = host->shape.per_reader ? rank_count(host) - 1 : 1;

    for (int distance = last; distance > 0; distance--) {
        int reader = host->shape.per_reader ? peer_at(host, distance) : rank_count(host);
        char *slot = (char *)dda_slot_at(segment, host->peers.chunk_bytes, host->round + 1, reader);
        for (size_t at = rank_count(host) == 2 ? 64 : 0; at < end; at += 64)
            __builtin_prefetch(slot + at, 1);
    }
}

#endif
