/*
 * What the threads of a block share, and how they wait and give up.
 *
 * Rows are taken in chunks. Every block works out the whole of a chunk's routing for itself, so
 * blocks need not meet, and leaves it as a list. The warps of all blocks then share out its rows.
 */
#ifndef WEFT_MOE_KERNELS_BLOCK_H
#define WEFT_MOE_KERNELS_BLOCK_H

#include <weft/device/channel.h>

#include "launch.h"

#define CHUNK_ROWS 256U
#define CHUNK_PAIRS 2048U /* of a row and one of its ids */
#define MASK_WORDS WEFT_MOE_MAX_EXPERTS

/* Fp8 is made 16 values to a lane, and a warp takes whole groups of those that share a scale. */
#define FP8_PARTS_OF_SCALE (WEFT_MOE_SCALED_VALUES / 16)
#define FP8_PARTS_OF_TILE (WEFT_WARP < 4 ? FP8_PARTS_OF_SCALE : 2 * WEFT_WARP)

typedef const struct moe_launch arguments;

struct block {
    /* The list. Each row is copied to its pairs' pointers, or is their sum. Those may be NULL. */
    char *rows[CHUNK_ROWS];
    char *pointers[CHUNK_PAIRS];
    union {
        uint32_t places[CHUNK_PAIRS]; /* or, at the experts, positions */
        float weights[CHUNK_PAIRS];
    };
    uint32_t entries[CHUNK_ROWS]; /* at the experts: each row's index in the buffer */

    /* A bit for each row of the chunk that goes to a target, or to an expert. Kept at zero. */
    uint32_t masks[MASK_WORDS];
    union {
        struct { /* at a source */
            uint32_t next_slots[WEFT_MOE_MAX_RANKS];
            union {
                uint16_t targets[CHUNK_PAIRS]; /* until the places are known */
                uint32_t magnitudes[WEFT_WARPS][FP8_PARTS_OF_TILE];
            };
        };

        /* At the experts: the entries before each source and in all; then the same of groups' rows.
         */
        uint32_t starts[WEFT_MOE_MAX_EXPERTS + 4];
    };

    char *buffers[MOE_MAX_GPU_MEMBERS];
    uint32_t has_failed;

    struct moe_launch launch; /* reading the argument from here spares registers */

    /* With more than one island. */
    struct weft_landing_piece piece;
    uint64_t tickets[MOE_STAGES];
    bool goes_on;
};

static WEFT_SHARED struct block shared_block;
#define BLOCK ((struct block *)&shared_block)

/** Share out the numbers below @p count among all threads. It begins where the rows' warps end. */
#define EACH_IN_GRID(index, count, blocks)                                                         \
    for (uint32_t index =                                                                          \
             ((WEFT_WARPS - 1 - weft_warp_index()) * (blocks) + weft_block_index()) * WEFT_WARP +  \
             weft_lane_index();                                                                    \
         (index) < (count); (index) += (blocks)*WEFT_THREADS)

/** Whether this block is the one to store what all have worked out about a row of a chunk. */
WEFT_INLINE bool is_in_charge(const struct moe_shape *shape, uint32_t row)
{
    return row % shape->blocks == weft_block_index();
}

WEFT_INLINE char *own_buffer(const struct moe_shape *shape)
{
    return BLOCK->buffers[shape->member];
}

/** A barrier of the block. False, on all its threads, if one has failed before it. */
WEFT_INLINE bool meet(void)
{
    weft_rejoin_block();
    bool is_well = !BLOCK->has_failed;
    weft_sync_block();
    return is_well;
}

WEFT_NOINLINE void report_fault(struct moe_fault *to, uint32_t *abort_flag, uint32_t kind,
                                uint32_t rank, uint32_t token, int64_t value)
{
    /* All blocks meet the same fault. What follows an abort is no fault of the input. */
    if (__atomic_exchange_n(&BLOCK->has_failed, 1, __ATOMIC_RELAXED) || weft_block_index() ||
        weft_load_relaxed(abort_flag))
        return;
    to->rank = rank;
    to->token = token;
    to->value = value;
    weft_fence_release();
    weft_store_relaxed(&to->kind, kind);
    weft_fence_release();
    weft_store_relaxed(abort_flag, (uint32_t)WEFT_KERNEL_ABORTED);
}

WEFT_INLINE void refuse(arguments *launch, uint32_t kind, uint32_t rank, uint32_t token,
                        int64_t value)
{
    report_fault(launch->fault, launch->watchdog.abort_flag, kind, rank, token, value);
}

WEFT_INLINE void refuse_handle(arguments *launch)
{
    refuse(launch, MOE_BAD_HANDLE, 0, 0, 0);
}

/** One turn of a thread's wait for @p peer. False if it must give up. */
WEFT_INLINE bool keep_waiting(arguments *launch, struct weft_spin *spin, uint64_t epoch,
                              const int32_t *peer)
{
    if (!weft_spin_is_long(spin))
        return true;
    launch->report->peer = *peer;
    launch->report->op_class = launch->op_class;
    weft_fence_release();
    weft_store_relaxed(&launch->report->waiting,
                       weft_report_word((uint32_t)epoch, launch->call.buffer));
    if (!weft_spin_must_end(spin, launch->watchdog))
        return true;
    BLOCK->has_failed = 1;
    return false;
}

WEFT_INLINE void end_waiting(arguments *launch, const struct weft_spin *spin)
{
    weft_acquire_polled();
    if (spin->since)
        weft_store_relaxed(&launch->report->waiting, (uint64_t)0);
}

/** After a barrier. @p has_stored is false if the flags speak only for earlier kernels. */
WEFT_INLINE void raise_flags(const struct moe_shape *shape, uint64_t epoch, uint8_t signature,
                             bool has_stored)
{
    WEFT_EACH_IN_BLOCK(member, shape->members) {
        if (has_stored)
            weft_fence_release();
        else
            weft_fence_earlier_kernels();
        weft_store_relaxed(moe_flags(shape, BLOCK->buffers[member], epoch) +
                               shape->member * shape->blocks + weft_block_index(),
                           moe_flag(epoch, signature));
    }
}

/** Wait for every block of every member. It ends as meet() does. */
WEFT_INLINE bool await_flags(arguments *launch, uint64_t epoch, uint8_t signature)
{
    const struct moe_shape *shape = &launch->call.shape;
    const uint64_t *flags = moe_flags(shape, own_buffer(shape), epoch);

    WEFT_EACH_IN_BLOCK(i, shape->members * shape->blocks) {
        const int32_t *peer = shape->member_ranks + i / shape->blocks;
        struct weft_spin spin = { 0, 0 };
        uint64_t flag = weft_poll(flags + i);

        while (flag < moe_flag(epoch, 0) && keep_waiting(launch, &spin, epoch, peer))
            flag = weft_poll(flags + i);
        if (flag < moe_flag(epoch, 0))
            break;
        end_waiting(launch, &spin);
        if (flag != moe_flag(epoch, signature))
            refuse(launch, MOE_OTHER_CALL, (uint32_t)*peer, signature, (uint8_t)flag);
    }
    return meet();
}

/* Numbering a chunk's rows by their keys, which are targets or experts */

struct numbering {
    uint32_t rows, words; /* of a chunk, and of a key's mask */
};

WEFT_INLINE uint32_t rows_in_chunk(uint32_t top_k)
{
    return (uint32_t)weft_min(CHUNK_ROWS, CHUNK_PAIRS / top_k);
}

/** It also clears the masks, which need a barrier before they are used. */
WEFT_INLINE struct numbering begin_numbering(uint32_t keys, uint32_t top_k)
{
    uint32_t rows = (uint32_t)weft_min(rows_in_chunk(top_k), MASK_WORDS / (keys ? keys : 1) * 32);
    struct numbering numbering = { rows, (rows + 31) / 32 };

    WEFT_EACH_IN_BLOCK(i, keys * numbering.words)
        BLOCK->masks[i] = 0;
    return numbering;
}

WEFT_INLINE void mark(struct numbering numbering, uint32_t key, uint32_t row)
{
    __atomic_fetch_or(&BLOCK->masks[key * numbering.words + row / 32], 1U << row % 32,
                      __ATOMIC_RELAXED);
}

WEFT_INLINE uint32_t marks_before(struct numbering numbering, uint32_t key, uint32_t row)
{
    const uint32_t *mask = &BLOCK->masks[key * numbering.words];
    uint32_t count = (uint32_t)__builtin_popcount(mask[row / 32] & ((1U << row % 32) - 1));

    for (uint32_t word = 0; word < row / 32; word++)
        count += (uint32_t)__builtin_popcount(mask[word]);
    return count;
}

/** Add each key's marks to its number in @p next, and clear them. */
WEFT_INLINE void take_marks(struct numbering numbering, uint32_t keys, uint32_t *next)
{
    WEFT_EACH_IN_BLOCK(key, keys) {
        for (uint32_t at = key * numbering.words; at < (key + 1) * numbering.words; at++) {
            next[key] += (uint32_t)__builtin_popcount(BLOCK->masks[at]);
            BLOCK->masks[at] = 0;
        }
    }
}

#endif
