/*
 * A batch is a block's parts of the calls that share its rounds.
 *
 * The first round of a launch with several calls is a trial, whose headers have a flag that
 * others never have. If every peer's header has that flag and the same digest, all go on. Otherwise
 * the round is done again, and each call runs as it would alone. All blocks of a rank come to the
 * same verdict, since each has a part in some call alone, and so meets a launch of every peer with
 * that call.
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
    uint32_t most; /* that a batch with it may take */
    uint32_t first_warp, warps;
};

struct batches {
    struct dda_arguments launch;
    struct entry entries[DDA_MAX_CALLS]; /* by call */
    uint32_t calls_left;                 /* a bit for each in which the block has a part to come */
    uint32_t runs_alone;                 /* each call does */

    /* Of the current one. */
    uint32_t calls[DDA_MAX_PARTS]; /* by part */
    uint32_t parts, shapes;
};

static WEFT_SHARED struct batches shared_batches;

#define BATCHES ((struct batches *)&shared_batches)

/** Where a block is. */
struct block {
    launch_arguments *launch;
    uint32_t index;
    uint64_t round; /* the last */
    bool is_on_trial;
    bool has_one_call; /* a constant */
    struct part only;
};

WEFT_INLINE uint32_t own_block(launch_arguments *launch)
{
    return wrap(launch->first_block + weft_block_index(), launch->max_blocks);
}

WEFT_INLINE uint64_t *kept_round(const struct block *block)
{
    return &scratch_of(block->launch, block->index, block->launch->rank)->round;
}

WEFT_INLINE uint32_t flag_of(const struct block *block)
{
    uint32_t flag = weft_flag_of(block->round);

    return block->is_on_trial ? (flag | 1U << 30) & ~(1U << 31) : flag;
}

WEFT_INLINE uint32_t parts_of(const struct block *block)
{
    return block->has_one_call ? 1 : BATCHES->parts;
}

/* The flags that any part had at first. */
WEFT_INLINE uint32_t first_shapes(const struct block *block)
{
    return block->has_one_call ? block->only.shape : BATCHES->shapes;
}

WEFT_INLINE bool is_last_batch(const struct block *block)
{
    return block->has_one_call || !BATCHES->calls_left;
}

WEFT_INLINE struct entry *entry_at(uint32_t number)
{
    return &BATCHES->entries[BATCHES->calls[number]];
}

/* This warp's place among the part's may lie outside them. */
WEFT_INLINE struct weft_warp_group warps_of(const struct entry *entry)
{
    return (struct weft_warp_group){ weft_warp_index() - entry->first_warp, entry->warps };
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
WEFT_INLINE uint32_t own_parts(const struct block *block)
{
    uint32_t own = 0;

    if (block->has_one_call)
        return 1;
    WEFT_NOT_UNROLLED
    for (uint32_t first = 0; first < BATCHES->parts; first += WEFT_WARP) {
        uint32_t number = first + weft_lane_index();
        struct weft_warp_group group = warps_of(entry_at(number < BATCHES->parts ? number : 0));
        own |= (uint32_t)weft_ballot(number < BATCHES->parts && group.index < group.warps) << first;
    }
    return own;
}

#define EACH_OWN_PART(part, block)                                                                 \
    for (uint32_t parts_left = own_parts(block);                                                   \
         parts_left && ((part) = part_at(block, (uint32_t)__builtin_ctz(parts_left)), true);       \
         parts_left &= parts_left - 1)

WEFT_INLINE const struct dda_cut *cut_alone(launch_arguments *launch, uint32_t call)
{
    return (const struct dda_cut *)(launch->calls + launch->ncalls) + call;
}

WEFT_INLINE bool has_part_in(const struct block *block, const struct dda_cut *cut)
{
    return position_in(block->launch, cut, block->index) < cut->blocks;
}

WEFT_INLINE void make_entry(const struct block *block, uint32_t call)
{
    struct part part = part_of(block->launch, &block->launch->calls[call], block->index, false);
    struct entry *entry = &BATCHES->entries[call];
    bool is_in_lines = part.shape & DDA_IN_LINES;
    uint64_t room = is_in_lines ? line_room(&part)
                                : (part.end - part.begin + DDA_PART_PADDING - 1) /
                                      DDA_PART_PADDING * DDA_PART_PADDING;

    if (is_in_lines ? !(part.shape & DDA_ONLY_ROOT_SENDS) : part.shape & DDA_SHARES_IF_DIRECT)
        room *= block->launch->nranks;
    if (!is_in_lines)
        stage_unless_exposed(&part);
    keep_part(entry, &part);
    entry->most = is_in_lines ? DDA_FLAGGED_BYTES : turn_bytes(&part);
    entry->room = (uint32_t)weft_min(room, entry->most + 1);
}

/* One warp does it. */
WEFT_INLINE void make_entries(const struct block *block)
{
    uint32_t calls = 0;

    WEFT_NOT_UNROLLED
    for (uint32_t first = 0; first < block->launch->ncalls; first += WEFT_WARP) {
        uint32_t call = first + weft_lane_index();
        bool has_part =
            call < block->launch->ncalls && has_part_in(block, &block->launch->calls[call].cut);
        if (has_part)
            make_entry(block, call);
        calls |= (uint32_t)weft_ballot(has_part) << first;
    }
    if (weft_lane_index() == 0)
        BATCHES->calls_left = calls;
    weft_sync_warp();
}

/* One thread does it. A part that takes several turns has a batch to itself. Returns their room. */
WEFT_INLINE uint32_t take_parts(void)
{
    uint32_t most_parts = BATCHES->runs_alone ? 1 : DDA_MAX_PARTS;
    uint32_t left = BATCHES->calls_left;
    uint32_t count = 0, used = 0, shapes = 0, most = UINT32_MAX;

    WEFT_NOT_UNROLLED
    for (; left && count < most_parts; left &= left - 1) {
        uint32_t call = (uint32_t)__builtin_ctz(left);
        struct entry *entry = &BATCHES->entries[call];
        most = (uint32_t)weft_min(most, entry->most);
        if (count && used + entry->room > most)
            break;
        entry->place = used;
        used += entry->room;
        shapes |= entry->shape;
        BATCHES->calls[count++] = call;
    }
    BATCHES->calls_left = left;
    BATCHES->parts = count;
    BATCHES->shapes = shapes;
    return used;
}

/* One warp does it. Parts get warps by their room. */
WEFT_INLINE void form_batch(void)
{
    uint32_t room = weft_shuffle(weft_lane_index() == 0 ? take_parts() : 0, 0);

    weft_sync_warp();
    WEFT_NOT_UNROLLED
    WEFT_EACH_IN_WARP(number, BATCHES->parts) {
        struct entry *entry = entry_at(number);
        uint32_t first = room ? (entry->place * WEFT_WARPS + room / 2) / room : 0;
        uint32_t end = room ? ((entry->place + entry->room) * WEFT_WARPS + room / 2) / room : 0;
        entry->first_warp = (uint32_t)weft_min(first, WEFT_WARPS - 1);
        entry->warps = end > first ? end - first : 1;
    }
}

#endif
