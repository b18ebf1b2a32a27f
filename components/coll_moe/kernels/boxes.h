/*
 * Awaits the pieces of other islands' boxes, and lets blocks tell each other how far they have
 * come. All threads of a block call these together.
 */
#ifndef WEFT_MOE_KERNELS_BOXES_H
#define WEFT_MOE_KERNELS_BOXES_H

#include "block.h"

#ifdef __AMDGCN__ /* where such a call would need a stack */
#define OUT_OF_LINE WEFT_INLINE
#else
#define OUT_OF_LINE WEFT_NOINLINE
#endif

/**
 * Each thread that has a @p count waits for it. The peer may be waiting for this rank to land what
 * it has put, so the block does so meanwhile. It ends as meet() does.
 */
OUT_OF_LINE bool await_counts(const uint64_t *count, uint64_t due, const int32_t *peer,
                              uint64_t epoch)
{
    arguments *launch = &BLOCK->launch;
    const struct weft_landing *landing = &launch->crossing.channel.landing;

    for (struct weft_spin spin = { 0, 0 };; weft_land(landing, &BLOCK->piece)) {
        while (count) {
            if (weft_poll(count) >= due) {
                end_waiting(launch, &spin);
                count = NULL;
            } else if (!keep_waiting(launch, &spin, epoch, peer)) {
                count = NULL;
            } else if ((spin.turns & (launch->crossing.turns_between_landings - 1)) == 0 &&
                       weft_has_pieces_to_land(landing)) {
                __atomic_store_n(&BLOCK->must_land, 1, __ATOMIC_RELAXED);
                break;
            }
        }
        weft_rejoin_block();
        bool must_land = BLOCK->must_land;
        bool has_failed = BLOCK->has_failed;
        weft_sync_block();
        if (has_failed || !must_land)
            return !has_failed;
        if (IS_FIRST_THREAD)
            BLOCK->must_land = 0;
    }
}

/*
 * A block's steps in a call. In a dispatch, all blocks fill all boxes. In a combine, a team fills
 * each, and a block that has several does so in rounds.
 */
#define STEP_BITS 16
#define HAS_BEGUN 1U

WEFT_INLINE uint32_t has_filled(uint32_t round, uint32_t piece)
{
    return HAS_BEGUN + 1 + round * MOE_MOST_PIECES + piece;
}

#define HAS_FILLED_ALL ((1U << STEP_BITS) - 1)

/** After a barrier. The block says in @p table that it has come to @p step. */
WEFT_INLINE void tell_step(arguments *launch, uint32_t table, uint64_t epoch, uint32_t step)
{
    uint64_t *steps = moe_table(&launch->call.shape, launch->call.own_buffer, table);

    if (!IS_FIRST_THREAD)
        return;
    weft_fence_device();
    weft_store_relaxed(steps + weft_block_index(), epoch << STEP_BITS | step);
}

/**
 * Wait until @p blocks have said so. It names no peer: if this wait is long, so is that of a block
 * which knows for whom. It ends as meet() does.
 */
WEFT_INLINE bool await_step(struct range blocks, uint32_t table, uint64_t epoch, uint32_t step)
{
    arguments *launch = &BLOCK->launch;
    const uint64_t *steps = moe_table(&launch->call.shape, launch->call.own_buffer, table);

    EACH_IN_BLOCK(i, blocks.end - blocks.first) {
        struct weft_spin spin = { 0, 0 };

        while (weft_poll(steps + blocks.first + i) < (epoch << STEP_BITS | step)) {
            if (weft_spin_is_long(&spin) && weft_spin_must_end(&spin, launch->watchdog)) {
                BLOCK->has_failed = 1;
                break;
            }
        }
        weft_acquire_polled();
    }
    return meet();
}

WEFT_INLINE uint32_t signal_of(arguments *launch, uint64_t epoch, uint32_t piece)
{
    uint32_t signal =
        moe_signal(launch->crossing.first_signal, launch->call.buffer, moe_is_combine(epoch));

    return piece ? moe_piece_signal(signal) : signal;
}

/**
 * Wait for a piece of the box of each of @p links, after the one before. It ends as meet() does.
 * The signals are in the host's memory, and many loads from there would delay each other and the
 * NICs. So only the block @p watcher looks, and tells the others that wait for the same.
 */
WEFT_INLINE bool await_pieces(struct moe_links links, uint32_t piece, uint64_t epoch,
                              uint8_t signature, uint32_t watcher)
{
    arguments *launch = &BLOCK->launch;
    uint32_t buffer = launch->call.buffer;

    if (weft_block_index() != watcher)
        return await_step((struct range){ watcher, watcher + 1 }, MOE_ARRIVALS, epoch, piece + 1);

    WEFT_NOT_UNROLLED
    for (uint32_t first = links.first; first < links.end; first += WEFT_THREADS) {
        uint32_t index = smaller(first + weft_thread_index(), links.end - 1);
        bool waits = first + weft_thread_index() < links.end;
        const struct moe_link *link = &launch->call.shape.links[index];
        const struct moe_box_header *box = moe_box(&launch->call, index);
        const uint64_t *signal = launch->crossing.signals + (uint32_t)link->rank * MOE_SIGNALS +
                                 signal_of(launch, epoch, piece);
        uint64_t due = piece ? link->piece_signals_before[buffer] + box->pieces_put_before + piece
                             : moe_signals_due(link, buffer, epoch);

        if (!await_counts(waits ? signal : NULL, due, &link->rank, epoch))
            return false;
        if (waits && !piece && box->flag != moe_flag(epoch, signature))
            refuse(launch, MOE_OTHER_CALL, (uint32_t)link->rank, signature, (uint8_t)box->flag);
    }
    if (!meet())
        return false;
    tell_step(launch, MOE_ARRIVALS, epoch, piece + 1);
    return true;
}

WEFT_INLINE struct range entries_of_piece(const struct moe_pieces *pieces, uint32_t piece)
{
    return (struct range){ piece ? pieces->ends[piece - 1] : 0, pieces->ends[piece] };
}

WEFT_INLINE struct range tokens_of_piece(arguments *launch, uint32_t piece)
{
    uint32_t first = piece * launch->crossing.tokens_of_piece;

    return (struct range){ first,
                           smaller(first + launch->crossing.tokens_of_piece, launch->call.count) };
}

#endif
