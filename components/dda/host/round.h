/* The flag exchange that shm_segment.h describes. Inline, since a short call is little else. */
#ifndef WEFT_DDA_HOST_ROUND_H
#define WEFT_DDA_HOST_ROUND_H

#include "dda/host/state.h"

static inline struct dda_slot *slot_of(const struct dda_host *host, int rank, int number)
{
    return dda_slot_at(host->peers.of[rank].segment, host->peers.chunk_bytes, host->round, number);
}

/* With one reader, all calls take the same two slots, which then stay in the cache. */
static inline void begin_round(struct dda_host *host, bool per_reader)
{
    host->round++;
    host->slot_number = per_reader && rank_count(host) != 2 ? own_rank(host) : rank_count(host);
    host->awaited = rank_count(host) - 1;
}

/* Where this rank writes for @p reader in the current round. */
static inline struct dda_slot *slot_for(const struct dda_host *host, int reader)
{
    bool is_common = host->slot_number == rank_count(host);

    return slot_of(host, own_rank(host), is_common ? rank_count(host) : reader);
}

static inline void publish(const struct dda_host *host, struct dda_slot *slot)
{
    atomic_store_explicit(&slot->signature, host->call->signature + host->imbalance,
                          memory_order_relaxed);
    DDA_TSAN_ANNOTATE(release, &host->peers.of[own_rank(host)], &slot->round);
    atomic_store_explicit(&slot->round, host->round, memory_order_release);
}

static inline void publish_flag(struct dda_host *host)
{
    begin_round(host, false);
    publish(host, slot_of(host, own_rank(host), rank_count(host)));
}

/*
 * A short block's lines come side by side, and a longer one's first starts the CPU's own prefetch.
 * A line that nobody needs would still be taken from its writer.
 */
static inline __attribute__((always_inline)) void prefetch_data(const struct dda_host *host,
                                                                const struct dda_slot *slot)
{
    size_t end = host->block_bytes <= DDA_BESIDE_FLAG_BYTES ? host->block_bytes : 64;

    for (size_t at = DDA_WITH_FLAG_BYTES; at < end; at += 64)
        __builtin_prefetch(slot->contents + at);
}

static inline weft_status await_round(struct dda_host *host, struct weft_progress *progress)
{
    for (; host->awaited; host->awaited--) {
        int peer = peer_at(host, rank_count(host) - host->awaited);
        const struct dda_slot *slot = slot_of(host, peer, host->slot_number);
        progress->peer = peer;
        if (atomic_load_explicit(&slot->round, memory_order_acquire) != host->round)
            return WEFT_IN_PROGRESS;
        if (atomic_load_explicit(&slot->signature, memory_order_relaxed) != host->call->signature) {
            progress->mismatch = true;
            return WEFT_INVALID_USAGE;
        }
        DDA_TSAN_ANNOTATE(acquire, &host->peers.of[peer], &slot->round);
        prefetch_data(host, slot);
    }
    return WEFT_OK;
}

/*
 * Of two ranks: take back the cache lines of the next round's slot, which the reader has finished
 * with, so that the next call writes without waiting for them. The flag's line is left where it is
 * about to be polled. GCC drops a call of a function that only prefetches, unless it is inlined.
 */
static inline __attribute__((always_inline)) void claim_next_slot(const struct dda_host *host)
{
    struct dda_slot *slot = dda_slot_at(host->peers.of[own_rank(host)].segment,
                                        host->peers.chunk_bytes, host->round + 1, rank_count(host));
    const char *end = dda_slot_data(slot, host->block_bytes) + host->block_bytes;

    for (const char *line = (const char *)slot + 64; line < end; line += 64)
        __builtin_prefetch(line, 1);
}

#endif
