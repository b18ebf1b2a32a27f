/* A kernel's side of a channel, which weft/channel.h describes. */
#ifndef WEFT_DEVICE_CHANNEL_H
#define WEFT_DEVICE_CHANNEL_H

#include <weft/channel.h>
#include <weft/device/flags.h>

/** What bounds one thread's wait, and where it says that it has waited long. */
struct weft_channel_wait {
    struct weft_watchdog watchdog;
    struct weft_kernel_report *report; /* whose peer and class the caller has set */
    uint32_t sequence;                 /* of the call */
};

WEFT_INLINE bool weft_await_done(const uint64_t *done, uint64_t ticket,
                                 struct weft_channel_wait wait)
{
    struct weft_spin spin = { 0, 0 };

    while (weft_poll(done) < ticket) {
        if (!weft_spin_is_long(&spin))
            continue;
        weft_fence_release();
        weft_store_relaxed(&wait.report->waiting,
                           weft_report_word(wait.sequence, (uint32_t)ticket));
        if (weft_spin_must_end(&spin, wait.watchdog))
            return false;
    }
    if (spin.since)
        weft_store_relaxed(&wait.report->waiting, (uint64_t)0);
    weft_acquire_polled();
    return true;
}

/** One thread waits until a descriptor is done. False if it has had to give up. */
WEFT_INLINE bool weft_channel_await(const struct weft_kernel_channel *channel, uint64_t ticket,
                                    struct weft_channel_wait wait)
{
    return weft_await_done(&channel->ring->done[ticket % WEFT_CHANNEL_DEPTH], ticket, wait);
}

/**
 * One thread posts a descriptor, after a barrier with the threads that wrote its data. Returns its
 * ticket, or 0 if it has had to give up. A kernel must not end before its descriptors are done.
 */
WEFT_INLINE uint64_t weft_channel_post(const struct weft_kernel_channel *channel,
                                       struct weft_descriptor descriptor,
                                       struct weft_channel_wait wait)
{
    uint64_t ticket = __atomic_fetch_add(channel->tickets, 1, __ATOMIC_RELAXED) + 1;
    uint64_t index = ticket % WEFT_CHANNEL_DEPTH;

    if (ticket > WEFT_CHANNEL_DEPTH &&
        !weft_channel_await(channel, ticket - WEFT_CHANNEL_DEPTH, wait))
        return 0;
    channel->ring->entries[index].descriptor = descriptor;
    weft_fence_release();
    weft_store_relaxed(&channel->ring->entries[index].posted, ticket);
    return ticket;
}

/** A warp must come to the block's barrier whole, and one thread may have gone round a loop alone.
 */
WEFT_INLINE void weft_rejoin_block(void)
{
    weft_sync_warp();
    weft_sync_block();
}

/**
 * A kernel that waits for a signal must ask this now and then, and call weft_land() if it is true.
 * The host lands pieces too, but its call to the driver may be waiting for that very kernel.
 */
WEFT_INLINE bool weft_has_pieces_to_land(const struct weft_landing *landing)
{
    return weft_load_relaxed(&landing->ring->filled) != weft_load_relaxed(&landing->ring->emptied);
}

/**
 * All threads of a block copy the pieces that have come into their windows, unless another block is
 * doing so. @p piece is in the block's shared memory.
 */
WEFT_INLINE void weft_land(const struct weft_landing *landing, struct weft_landing_piece *piece)
{
    struct weft_landing_ring *ring = landing->ring;
    bool is_first = weft_thread_index() == 0;
    bool has_lock = is_first && !__atomic_exchange_n(landing->lock, 1, __ATOMIC_RELAXED);
    uint64_t next = 0;

    if (has_lock) {
        (void)weft_poll(landing->lock); /* what acquires it, where an atomic exchange does not */
        weft_acquire_polled();
        next = ring->emptied;
    }
    for (bool goes_on = true; goes_on;) {
        if (is_first)
            piece->bytes = 0;
        if (has_lock && weft_poll(&ring->filled) != next &&
            !weft_load_relaxed(landing->abort_flag)) {
            weft_acquire_polled();
            *piece = ring->pieces[next % WEFT_LANDING_DEPTH];
        }
        weft_rejoin_block();
        goes_on = piece->bytes != 0;
        if (goes_on)
            weft_copy(piece->pointers, 1, (uint32_t)piece->bytes,
                      (struct weft_warp_group){ weft_warp_index(), WEFT_WARPS });
        weft_rejoin_block();
        if (has_lock && goes_on) {
            weft_fence_release();
            weft_store_relaxed(&ring->emptied, ++next);
        }
    }
    if (has_lock) {
        weft_fence_release();
        weft_store_relaxed(landing->lock, (uint64_t)0);
    }
}

#endif
