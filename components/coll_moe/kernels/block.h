/*
 * What the threads of a block share, and how they wait and give up.
 *
 * A dispatch takes rows in chunks. Every block of a team works out the whole of a chunk's routing
 * for itself, so blocks need not meet, and leaves it as a list. Their warps then share out its
 * rows.
 *
 * A short call's time is that of the loads which wait for each other. So each stage makes all the
 * loads that it can before it uses any, and often those of the next stage too.
 */
#ifndef WEFT_MOE_KERNELS_BLOCK_H
#define WEFT_MOE_KERNELS_BLOCK_H

#include <weft/device/channel.h>

#include "launch.h"

#define LIKELY(condition) __builtin_expect(!!(condition), true)
#define UNLIKELY(condition) __builtin_expect(!!(condition), false)
#define IS_FIRST_THREAD (weft_thread_index() == 0)

#ifdef WEFT_IS_GPU /* which then need not find out at each access what memory it is */
#define GLOBAL __attribute__((address_space(1)))
#else
#define GLOBAL
#endif
#define WORD_AT(address) (*(GLOBAL moe_word *)(address))

/* Fp8 is made 16 values to a lane, and a warp takes whole groups of those that share a scale. */
#define FP8_PARTS_OF_SCALE (WEFT_MOE_SCALED_VALUES / 16)
#define FP8_PARTS_OF_TILE (WEFT_WARP < 4 ? FP8_PARTS_OF_SCALE : 2 * WEFT_WARP)

typedef const struct moe_launch arguments;

struct block {
    char *pointers[MOE_CHUNK_PAIRS]; /* the list: where each pair's row is copied to, or NULL */

    /* A bit for each row of the chunk that goes to a target, or to an expert. Kept at zero. */
    uint32_t masks[MOE_MASK_WORDS];
    union {
        struct {                              /* at a source */
            uint32_t *notes[MOE_CHUNK_PAIRS]; /* beside the pointers */
            uint32_t routes[MOE_CHUNK_PAIRS];
            uint32_t next_slots[WEFT_MOE_MAX_RANKS];
            uint32_t magnitudes[WEFT_WARPS][FP8_PARTS_OF_TILE];

            struct weft_descriptor puts[MOE_MOST_PUTS];
            uint64_t tickets[MOE_MOST_PUTS];
        };
        struct {                                 /* at the experts */
            uint32_t positions[MOE_CHUNK_PAIRS]; /* or until those are known, local experts */
            uint32_t entries[MOE_CHUNK_ROWS];    /* each row's index in the buffer */
            uint32_t numbers[3 * WEFT_MOE_MAX_EXPERTS + 4]; /* experts.h divides them up */
        };
    };

    char *buffers[MOE_MAX_GPU_MEMBERS];
    uint32_t has_failed;

    struct moe_launch launch; /* reading the argument from here spares registers */

    /* With more than one island. */
    struct weft_landing_piece piece;
    uint32_t must_land;
};

static WEFT_SHARED struct block shared_block;
#define BLOCK ((struct block *)&shared_block)

/* Most loops have one turn or none, and unrolled they would only be more code to fetch. */
#define EACH_IN_BLOCK(index, count)                                                                \
    WEFT_NOT_UNROLLED                                                                              \
    WEFT_EACH_IN_BLOCK(index, count)

/** The same, for work that goes on beside that of the first threads. */
#define EACH_FROM_LAST_THREAD(index, count)                                                        \
    WEFT_NOT_UNROLLED                                                                              \
    for (uint32_t index = WEFT_THREADS - 1 - weft_thread_index(); (index) < (count);               \
         (index) += WEFT_THREADS)

/** The numbers below @p count, in batches whose loads do not wait for each other. */
#define BATCH 8U
#define EACH_BATCH(first, count)                                                                   \
    WEFT_NOT_UNROLLED                                                                              \
    for (uint32_t first = 0; (first) < (count); (first) += BATCH)

/** The blocks that share some work, and which of them this one is. */
struct team {
    uint32_t index, size;
};

WEFT_INLINE struct team all_blocks(arguments *launch)
{
    return (struct team){ weft_block_index(), launch->call.shape.blocks };
}

/** Whether this block stores what all of its team have worked out. It has the fewest rows. */
WEFT_INLINE bool is_in_charge(struct team team)
{
    return team.index == team.size - 1;
}

/** A thread's index in its team. It counts from the last warps, which have the fewest rows. */
WEFT_INLINE uint32_t index_in(struct team team)
{
    return ((WEFT_WARPS - 1 - weft_warp_index()) * team.size + team.index) * WEFT_WARP +
           weft_lane_index();
}

#define EACH_IN_TEAM(index, count, team)                                                           \
    WEFT_NOT_UNROLLED                                                                              \
    for (uint32_t index = index_in(team); (index) < (count); (index) += (team).size * WEFT_THREADS)

/** The rows from `first` up to `end`. */
struct range {
    uint32_t first, end;
};

WEFT_INLINE uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

/** A row, and which of its ids. */
struct pair {
    uint32_t row, k;
};

WEFT_INLINE struct pair pair_numbered(arguments *launch, uint32_t number)
{
    uint32_t row = moe_divide(number, launch->by_top_k);

    return (struct pair){ row, number - row * launch->call.shape.top_k };
}

/** A barrier of the block. False, on all its threads, if one has failed before it. */
WEFT_INLINE bool meet(void)
{
    weft_rejoin_block();
    bool is_well = !BLOCK->has_failed;
    weft_sync_block();
    return is_well;
}

WEFT_NOINLINE void report_fault(struct moe_fault *to, uint64_t *faults, uint32_t *abort_flag,
                                uint32_t kind, uint32_t rank, uint32_t token, int64_t value)
{
    /* Only the first is reported. What follows an abort is no fault of the input. */
    if (__atomic_exchange_n(&BLOCK->has_failed, 1, __ATOMIC_RELAXED) ||
        __atomic_fetch_add(faults, 1, __ATOMIC_RELAXED) || weft_load_relaxed(abort_flag))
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
    report_fault(launch->fault, launch->faults, launch->watchdog.abort_flag, kind, rank, token,
                 value);
}

WEFT_INLINE void refuse_handle(arguments *launch)
{
    refuse(launch, MOE_BAD_HANDLE, 0, 0, 0);
}

/** One turn of a thread's wait for @p peer. False if it must give up. */
WEFT_INLINE bool keep_waiting(arguments *launch, struct weft_spin *spin, uint64_t epoch,
                              const int32_t *peer)
{
    if (LIKELY(!weft_spin_is_long(spin)))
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
    if (UNLIKELY(spin->since))
        weft_store_relaxed(&launch->report->waiting, (uint64_t)0);
}

/** After a barrier. @p has_stored is false if the flags speak only for earlier kernels. */
WEFT_INLINE void raise_flags(const struct moe_shape *shape, uint64_t epoch, uint8_t signature,
                             bool has_stored)
{
    EACH_IN_BLOCK(member, shape->members) {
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
    const uint64_t *flags = moe_flags(shape, launch->call.own_buffer, epoch);

    EACH_IN_BLOCK(i, shape->members * shape->blocks) {
        const int32_t *peer = shape->member_ranks + moe_divide(i, launch->by_blocks);
        struct weft_spin spin = { 0, 0 };
        uint64_t flag;

        WEFT_NOT_UNROLLED
        do
            flag = weft_poll(flags + i);
        while (flag < moe_flag(epoch, 0) && keep_waiting(launch, &spin, epoch, peer));
        if (UNLIKELY(flag < moe_flag(epoch, 0)))
            break;
        end_waiting(launch, &spin);
        if (UNLIKELY(flag != moe_flag(epoch, signature)))
            refuse(launch, MOE_OTHER_CALL, (uint32_t)*peer, signature, (uint8_t)flag);
    }
    return meet();
}

/* Numbering a chunk's rows by their keys */

/** The masks need a barrier before they are used. */
WEFT_INLINE void clear_marks(struct moe_numbering numbering)
{
    EACH_IN_BLOCK(i, numbering.keys * numbering.words)
        BLOCK->masks[i] = 0;
}

WEFT_INLINE void mark(struct moe_numbering numbering, uint32_t key, uint32_t row)
{
    __atomic_fetch_or(&BLOCK->masks[key * numbering.words + row / 32], 1U << row % 32,
                      __ATOMIC_RELAXED);
}

WEFT_INLINE uint32_t marks_before(struct moe_numbering numbering, uint32_t key, uint32_t row)
{
    const uint32_t *mask = &BLOCK->masks[key * numbering.words];
    uint32_t count = (uint32_t)__builtin_popcount(mask[row / 32] & ((1U << row % 32) - 1));

    WEFT_FOR(word, MOE_CHUNK_ROWS / 32 - 1)
        count += (uint32_t)__builtin_popcount(mask[smaller(word, row / 32)]) * (word < row / 32);
    return count;
}

/** Add each key's marks to its number in @p next, and clear them. */
WEFT_INLINE void take_marks(struct moe_numbering numbering, uint32_t *next)
{
    EACH_FROM_LAST_THREAD(key, numbering.keys) {
        uint32_t *mask = &BLOCK->masks[key * numbering.words];
        uint32_t count = next[key];

        WEFT_FOR(word, MOE_CHUNK_ROWS / 32)
            if (word < numbering.words) {
                count += (uint32_t)__builtin_popcount(mask[word]);
                mask[word] = 0;
            }
        next[key] = count;
    }
}

#endif
