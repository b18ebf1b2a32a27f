/*
 * A batch is a block's parts of the calls that share its rounds. Each rank proposes as many of its
 * launch's next calls as fit, and says so in its first header. All then go on with the fewest.
 * What a rank has sent for the others is dropped, and sent again with the next batch.
 *
 * A short call's time is mostly that of its instructions, which each run once. So a launch of one
 * call has kernels of its own, in which the compiler drops all that only batches need.
 */
#ifndef WEFT_DDA_BATCH_H
#define WEFT_DDA_BATCH_H

#include "dda/kernels/part.h"

/** What is kept of a part in shared memory. */
struct entry {
    uint64_t begin, end;
    uint32_t shape, place;
    uint32_t room; /* that it takes from its place on; the same on all ranks */
    uint32_t most; /* that a batch with it may take; 0 if the block has no part in the call */
};

struct batches {
    struct dda_arguments launch;
    struct entry entries[DDA_MAX_CALLS]; /* by call */

    /* Of the current one. */
    uint32_t calls[DDA_MAX_CALLS]; /* by part */
    uint32_t proposed, room, shapes;
    uint32_t has_more; /* calls follow it */
};

static WEFT_SHARED struct batches shared_batches;

#define BATCHES ((struct batches *)&shared_batches)

/** Where a block is. */
struct block {
    launch_arguments *launch;
    uint32_t index;
    uint64_t round;    /* the last */
    uint32_t parts;    /* of its batch: those proposed, and then those agreed on */
    bool has_one_call; /* a constant */
    struct part only;
};

/* The grid begins at the first call's first block. */
WEFT_INLINE uint32_t own_block(launch_arguments *launch)
{
    return wrap(launch->calls[0].first_block + weft_block_index(), launch->max_blocks);
}

WEFT_INLINE uint32_t proposal_of(const struct block *block)
{
    return block->has_one_call ? 1 : BATCHES->proposed;
}

/* The flags that any proposed part had at first. */
WEFT_INLINE uint32_t proposed_shapes(const struct block *block)
{
    return block->has_one_call ? block->only.shape : BATCHES->shapes;
}

WEFT_INLINE bool is_last_batch(const struct block *block)
{
    return block->has_one_call || (block->parts == BATCHES->proposed && !BATCHES->has_more);
}

WEFT_INLINE struct entry *entry_at(uint32_t number)
{
    return &BATCHES->entries[BATCHES->calls[number]];
}

/* Parts get warps by their room. This warp's place among them may lie outside. */
WEFT_INLINE struct weft_warp_group warps_of(const struct entry *entry)
{
    uint32_t first = entry->place * WEFT_WARPS / BATCHES->room;
    uint32_t end = (entry->place + entry->room) * WEFT_WARPS / BATCHES->room;

    return (struct weft_warp_group){ weft_warp_index() - first, end > first ? end - first : 1 };
}

WEFT_INLINE struct part part_at(const struct block *block, uint32_t number)
{
    if (block->has_one_call)
        return block->only;
    const struct entry *entry = entry_at(number);
    return (struct part){ .launch = block->launch,
                          .call = &block->launch->calls[BATCHES->calls[number]],
                          .begin = entry->begin,
                          .end = entry->end,
                          .shape = entry->shape,
                          .block = block->index,
                          .place = entry->place,
                          .number = number,
                          .warps = warps_of(entry) };
}

WEFT_INLINE void keep_part(struct entry *entry, const struct part *part)
{
    entry->begin = part->begin;
    entry->end = part->end;
    entry->shape = part->shape;
}

/* A bit for each of the block's parts that this warp works on. */
WEFT_INLINE uint64_t own_parts(const struct block *block)
{
    uint64_t own = 0;

    if (block->has_one_call)
        return 1;
    for (uint32_t first = 0; first < block->parts; first += WEFT_WARP) {
        uint32_t number = first + weft_lane_index();
        struct weft_warp_group group = warps_of(entry_at(number < block->parts ? number : 0));
        own |= weft_ballot(number < block->parts && group.index < group.warps) << first;
    }
    return own;
}

#define EACH_OWN_PART(part, block)                                                                 \
    for (uint64_t parts_left = own_parts(block);                                                   \
         parts_left && ((part) = part_at(block, (uint32_t)__builtin_ctzll(parts_left)), true);     \
         parts_left &= parts_left - 1)

WEFT_INLINE void make_entry(const struct block *block, uint32_t call)
{
    const struct dda_call *of = &block->launch->calls[call];
    bool is_in_lines = of->shape & DDA_IN_LINES;
    struct part part = part_of(block->launch, of, block->index, is_in_lines);
    struct entry *entry = &BATCHES->entries[call];
    uint64_t room = 16ULL * of->span_vectors;

    if (is_in_lines)
        room = line_room(&part);
    if (is_in_lines ? !(of->shape & DDA_ONLY_ROOT_SENDS) : of->shape & DDA_SHARES_IF_DIRECT)
        room *= block->launch->nranks;
    keep_part(entry, &part);
    entry->most = is_in_lines ? DDA_FLAGGED_BYTES : turn_bytes(&part);
    entry->room = (uint32_t)weft_min(room, entry->most + 1);
    if (position_of(&part) >= of->blocks)
        entry->most = 0;
}

/* One thread does it. A part that takes several turns has a batch to itself. */
WEFT_INLINE void propose_batch(launch_arguments *launch, uint32_t call)
{
    uint32_t most_parts = DDA_HEADERS >> launch->log_ranks;
    uint32_t ncalls = launch->ncalls;
    uint32_t count = 0, used = 0, shapes = 0;

    for (; call < ncalls && count < most_parts; call++) {
        struct entry entry = BATCHES->entries[call];
        if (!entry.most)
            continue;
        if (count && (used + entry.room > entry.most || (entry.shape ^ shapes) & DDA_IN_LINES))
            break;
        BATCHES->entries[call].place = used;
        BATCHES->calls[count++] = call;
        used += entry.room;
        shapes |= entry.shape;
        if (entry.room > entry.most)
            most_parts = 1;
    }
    BATCHES->proposed = count;
    BATCHES->room = used ? used : 1;
    BATCHES->shapes = shapes;
    BATCHES->has_more = call < ncalls;
}

#endif
