/*
 * Moves entries between this rank's buffer and the layout that the caller wants. Entries are
 * numbered across all sources, in the order of those.
 */
#ifndef WEFT_MOE_KERNELS_EXPERTS_H
#define WEFT_MOE_KERNELS_EXPERTS_H

#include "rows.h"

/** The entries before each source, and in all. */
WEFT_INLINE uint32_t *source_starts(void)
{
    return BLOCK->numbers;
}

/** The first row of each group, and of one more. */
WEFT_INLINE uint32_t *group_starts(arguments *launch)
{
    return source_starts() + launch->call.shape.nranks + 1;
}

WEFT_INLINE uint32_t *expert_counts(arguments *launch)
{
    return group_starts(launch) + launch->call.groups + 1;
}

/** How many of each expert's rows come before those of the block's chunk. */
WEFT_INLINE uint32_t *earlier_rows(arguments *launch)
{
    return expert_counts(launch) + launch->call.groups;
}

WEFT_INLINE uint32_t entry_count(arguments *launch)
{
    return source_starts()[launch->call.shape.nranks];
}

WEFT_INLINE uint32_t entries_of(uint32_t source)
{
    return source_starts()[source + 1] - source_starts()[source];
}

/** The index of the last of @p count rising starts that is not above @p number. The first is 0. */
WEFT_INLINE uint32_t last_start_up_to(const uint32_t *starts, uint32_t count, uint32_t number)
{
    uint32_t index = 0;

    WEFT_NOT_UNROLLED
    for (uint32_t end = count; end - index > 1;) {
        uint32_t middle = (index + end) / 2;
        if (starts[middle] <= number)
            index = middle;
        else
            end = middle;
    }
    return index;
}

struct entry {
    uint32_t source, slot;
    uint32_t index; /* in the buffer */
};

WEFT_INLINE struct entry entry_numbered(arguments *launch, uint32_t number)
{
    uint32_t source = last_start_up_to(source_starts(), launch->call.shape.nranks, number);
    uint32_t slot = number - source_starts()[source];

    return (struct entry){ source, slot, source * launch->call.shape.max_tokens + slot };
}

WEFT_INLINE uint32_t *weight_in_note(arguments *launch, uint32_t index, uint32_t k)
{
    return moe_note(launch->entries, index) + MOE_NOTE_WEIGHTS(&launch->call.shape) + k;
}

/** Number the entries by @p counts. It ends as meet() does. */
WEFT_INLINE bool number_entries(arguments *launch, const uint32_t *counts)
{
    const struct moe_shape *shape = &launch->call.shape;

    EACH_IN_BLOCK(source, shape->nranks + 1) {
        uint32_t start = 0;
        uint32_t largest = 0;

        EACH_BATCH(first, source)
            WEFT_FOR(i, BATCH) {
                uint32_t count = WORD_AT(counts + smaller(first + i, source - 1));
                start += first + i < source ? count : 0;
                largest = count > largest ? count : largest;
            }
        if (UNLIKELY(largest > shape->max_tokens))
            refuse_handle(launch);
        source_starts()[source] = start;
    }
    return meet();
}

/** Copy each entry's row to its row of a layout by rank, or back. */
WEFT_INLINE void copy_by_rank(arguments *launch, char *rows, bool combines)
{
    uint32_t row_bytes = launch->row_bytes;

    EACH_TILE(at, first_tile(launch, all_blocks(launch)), entry_count(launch)) {
        struct entry entry = entry_numbered(launch, at.row);
        char *inside = moe_row(launch->entries, entry.index);
        char *outside =
            rows + (uint64_t)(group_starts(launch)[entry.source] + entry.slot) * row_bytes;
        char *to = combines ? inside : outside;
        const char *from = combines ? outside : inside;
        struct tile tile = { { { 0 } } };

        if (UNLIKELY(!are_aligned(rows, row_bytes))) {
            copy_tile_by_bytes(to, from, at.tile, row_bytes);
            continue;
        }
        load_tile(&tile, from, at.tile, row_bytes);
        store_tile(to, &tile, part_of(at.tile, row_bytes));
    }
}

/* Dispatch */

WEFT_INLINE void refuse_entry(arguments *launch, uint32_t index)
{
    refuse(launch, MOE_OVER_CAPACITY, moe_divide(index, launch->by_max_tokens),
           moe_note(launch->entries, index)[MOE_NOTE_TOKEN(&launch->call.shape)],
           launch->call.capacity);
}

/** Tell the caller of a group, or with the index after the last, where a next would start. */
WEFT_INLINE void publish_group(arguments *launch, uint32_t group, uint32_t start, uint32_t count)
{
    const struct moe_call *call = &launch->call;

    if (call->dispatch.offsets)
        WORD_AT(call->dispatch.offsets + group) = start;
    if (group == call->groups) {
        WORD_AT(launch->handle.stamp) = call->stamp;
        return;
    }
    if (call->dispatch.counts)
        WORD_AT(call->dispatch.counts + group) = count;
    if (!weft_moe_is_by_expert(call->layout)) {
        WORD_AT(launch->handle.counts + group) = count;
        WORD_AT(launch->handle.starts + group) = start;
    }
}

WEFT_INLINE uint32_t rows_of_group(arguments *launch, uint32_t group, bool is_by_expert)
{
    return is_by_expert ? expert_counts(launch)[group] : entries_of(group);
}

WEFT_INLINE uint32_t start_of_group(arguments *launch, uint32_t group, bool is_by_expert)
{
    const struct moe_call *call = &launch->call;
    uint32_t start = 0;

    if (weft_moe_is_padded(call->layout))
        return group * call->capacity;
    EACH_BATCH(first, group)
        WEFT_FOR(i, BATCH) {
            uint32_t rows = rows_of_group(launch, smaller(first + i, group - 1), is_by_expert);
            start += moe_aligned_rows(call, first + i < group ? rows : 0);
        }
    return start;
}

/* If it is more than the last group's padding that has no room, a token is named instead. */
WEFT_INLINE void refuse_padding(arguments *launch, uint32_t needed, bool is_by_expert)
{
    uint32_t rows = 0;

    WEFT_NOT_UNROLLED
    for (uint32_t group = launch->call.groups; !rows && group-- > 0;)
        rows = rows_of_group(launch, group, is_by_expert);
    if (needed - moe_aligned_rows(&launch->call, rows) + rows <= launch->call.rows)
        refuse(launch, MOE_NO_ROOM_TO_ALIGN, 0, 0, needed);
}

/* Turn the groups' counts into their starts. By rank, it sees there whether all fit. */
WEFT_INLINE void lay_out_groups(arguments *launch, bool is_by_expert)
{
    const struct moe_call *call = &launch->call;

    EACH_IN_BLOCK(group, call->groups + 1) {
        uint32_t count = group < call->groups ? rows_of_group(launch, group, is_by_expert) : 0;
        uint32_t start = start_of_group(launch, group, is_by_expert);
        uint32_t limit = moe_group_limit(call, group);
        if (UNLIKELY(!is_by_expert && count && start + count > limit))
            refuse_entry(launch,
                         group * call->shape.max_tokens + (limit > start ? limit - start : 0));
        if (UNLIKELY(group == call->groups && start > call->rows))
            refuse_padding(launch, start, is_by_expert);
        group_starts(launch)[group] = start;
        if (is_in_charge(all_blocks(launch)))
            publish_group(launch, group, start, count);
    }
}

/** A row's id and weight in a layout by rank, from those of its note. */
WEFT_INLINE void describe_by_rank(arguments *launch, uint64_t pair, uint32_t id, uint32_t weight)
{
    const struct weft_moe_dispatch *dispatch = &launch->call.dispatch;
    uint32_t expert = moe_local_expert(&launch->call.shape, id);

    if (dispatch->row_ids)
        WORD_AT(dispatch->row_ids + pair) = expert;
    if (dispatch->row_weights)
        WORD_AT(dispatch->row_weights + pair) = expert == MOE_NOWHERE ? 0 : weight;
}

/** One warp copies an entry's scales to those of @p row. */
WEFT_INLINE void copy_scales(arguments *launch, uint32_t index, uint64_t row)
{
    const struct moe_shape *shape = &launch->call.shape;
    const uint32_t *scales = moe_note(launch->entries, index) + MOE_NOTE_SCALES(shape);

    WEFT_NOT_UNROLLED
    WEFT_EACH_IN_WARP(i, shape->scales)
        WORD_AT(launch->call.dispatch.row_scales + row * shape->scales + i) = WORD_AT(scales + i);
}

/* Each row is its entry, so nothing has to be numbered, and no load waits for another. */
WEFT_INLINE void deliver_in_place(arguments *launch)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    const uint32_t *counts = moe_counts(shape, call->own_buffer);
    struct team team = all_blocks(launch);

    EACH_IN_TEAM(number, call->rows * shape->top_k, team) {
        struct pair pair = pair_numbered(launch, number);
        uint32_t source = moe_divide(pair.row, launch->by_max_tokens);
        uint32_t count = WORD_AT(counts + source);
        uint32_t id = WORD_AT(moe_note(launch->entries, pair.row) + pair.k);
        uint32_t weight = WORD_AT(weight_in_note(launch, pair.row, pair.k));
        uint32_t unused = pair.row - source * shape->max_tokens < count ? 0 : MOE_NOWHERE;

        describe_by_rank(launch, number, id | unused, weight);
    }
    if (is_in_charge(team))
        EACH_IN_BLOCK(source, shape->nranks + 1)
            publish_group(launch, source, source * shape->max_tokens,
                          WORD_AT(counts + smaller(source, shape->nranks - 1)));
    if (LIKELY(call->format == WEFT_MOE_PLAIN))
        return;
    EACH_ROW(at, team, call->rows) {
        uint32_t source = moe_divide(at.row, launch->by_max_tokens);
        if (at.row - source * shape->max_tokens < counts[source])
            copy_scales(launch, at.row, at.row);
    }
}

/* The ids and weights of all rows, also of those that belong to no group. */
WEFT_INLINE void describe_rows_by_rank(arguments *launch)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    const uint32_t *starts = group_starts(launch);

    WEFT_NOT_UNROLLED
    for (uint32_t first = 0; first < call->rows; first += WEFT_MOE_MAX_ALL_TOKENS) {
        uint32_t rows = smaller(WEFT_MOE_MAX_ALL_TOKENS, call->rows - first);

        EACH_IN_TEAM(number, rows * shape->top_k, all_blocks(launch)) {
            struct pair pair = pair_numbered(launch, number);
            uint32_t source = last_start_up_to(starts, shape->nranks, first + pair.row);
            uint32_t slot = first + pair.row - starts[source];
            uint32_t id = MOE_NOWHERE;
            uint32_t weight = 0;

            if (slot < entries_of(source)) {
                uint32_t index = source * shape->max_tokens + slot;
                id = WORD_AT(moe_note(launch->entries, index) + pair.k);
                weight = WORD_AT(weight_in_note(launch, index, pair.k));
            }
            describe_by_rank(launch, (uint64_t)first * shape->top_k + number, id, weight);
        }
    }
}

WEFT_INLINE void deliver_by_rank(arguments *launch)
{
    const struct moe_call *call = &launch->call;

    lay_out_groups(launch, false);
    if (UNLIKELY(!meet()))
        return;
    if (call->dispatch.row_ids || call->dispatch.row_weights)
        describe_rows_by_rank(launch);
    if (call->format != WEFT_MOE_PLAIN) {
        EACH_ROW(at, all_blocks(launch), entry_count(launch)) {
            struct entry entry = entry_numbered(launch, at.row);
            copy_scales(launch, entry.index, group_starts(launch)[entry.source] + entry.slot);
        }
    }
    copy_by_rank(launch, call->dispatch.rows, false);
}

/** Count each expert's rows among the entries before number @p end, and before @p first. */
WEFT_INLINE void count_for_experts(arguments *launch, uint32_t first, uint32_t end)
{
    const struct moe_shape *shape = &launch->call.shape;

    EACH_FROM_LAST_THREAD(number, end) {
        const uint32_t *note = moe_note(launch->entries, entry_numbered(launch, number).index);

        EACH_BATCH(k, shape->top_k) {
            uint32_t ids[BATCH];

            WEFT_FOR(i, BATCH)
                ids[i] = WORD_AT(note + smaller(k + i, shape->top_k - 1));
            WEFT_FOR(i, BATCH) {
                uint32_t expert = moe_local_expert(shape, ids[i]);
                if (k + i >= shape->top_k || expert == MOE_NOWHERE)
                    continue;
                __atomic_fetch_add(&expert_counts(launch)[expert], 1, __ATOMIC_RELAXED);
                if (number < first)
                    __atomic_fetch_add(&earlier_rows(launch)[expert], 1, __ATOMIC_RELAXED);
            }
        }
    }
}

WEFT_INLINE void find_experts(arguments *launch, uint32_t first, uint32_t rows)
{
    const struct moe_shape *shape = &launch->call.shape;

    EACH_IN_BLOCK(number, rows * shape->top_k) {
        struct pair pair = pair_numbered(launch, number);
        uint32_t index = entry_numbered(launch, first + pair.row).index;
        uint32_t expert =
            moe_local_expert(shape, WORD_AT(moe_note(launch->entries, index) + pair.k));

        if (pair.k == 0)
            BLOCK->entries[pair.row] = index;
        BLOCK->positions[number] = expert;
        if (expert != MOE_NOWHERE)
            mark(launch->experts, expert, pair.row);
    }
}

WEFT_INLINE void find_positions(arguments *launch, uint32_t rows)
{
    const struct moe_call *call = &launch->call;

    EACH_IN_BLOCK(number, rows * call->shape.top_k) {
        uint32_t row = pair_numbered(launch, number).row;
        uint32_t expert = BLOCK->positions[number];

        BLOCK->pointers[number] = NULL;
        if (expert == MOE_NOWHERE)
            continue;
        uint32_t start = weft_moe_is_padded(call->layout) ? expert * call->capacity
                                                          : group_starts(launch)[expert];
        uint32_t position =
            start + earlier_rows(launch)[expert] + marks_before(launch->experts, expert, row);
        if (UNLIKELY(position >= moe_group_limit(call, expert)))
            refuse_entry(launch, BLOCK->entries[row]);
        BLOCK->positions[number] = position;
        BLOCK->pointers[number] =
            (char *)call->dispatch.rows + (uint64_t)position * launch->row_bytes;
    }
}

WEFT_INLINE void describe_rows_by_expert(arguments *launch, uint32_t first, uint32_t rows,
                                         struct team team)
{
    const struct moe_call *call = &launch->call;
    uint32_t top_k = call->shape.top_k;

    EACH_IN_TEAM(number, rows * top_k, team) {
        struct pair pair = pair_numbered(launch, number);
        uint32_t index = BLOCK->entries[pair.row];
        uint32_t position = BLOCK->positions[number];

        if (pair.k == 0)
            WORD_AT(launch->handle.entries + first + pair.row) = index;
        WORD_AT(launch->handle.positions + first * top_k + number) = position;
        if (position != MOE_NOWHERE && call->dispatch.row_weights)
            WORD_AT(call->dispatch.row_weights + position) =
                WORD_AT(weight_in_note(launch, index, pair.k));
    }
    if (LIKELY(call->format == WEFT_MOE_PLAIN))
        return;
    EACH_ROW(at, team, rows)
        EACH_PRESENT(k, present_among(&BLOCK->pointers[at.row * top_k], top_k))
            copy_scales(launch, BLOCK->entries[at.row], BLOCK->positions[at.row * top_k + k]);
}

/* Each block takes a run of entries for itself. If those are few, all blocks share each. */
WEFT_INLINE struct range share_of_entries(arguments *launch, struct team *team)
{
    uint32_t count = entry_count(launch);
    uint32_t each = moe_divide(count + launch->call.shape.blocks - 1, launch->by_blocks);
    uint32_t first = smaller(weft_block_index() * each, count);

    *team = each <= 2 ? all_blocks(launch) : (struct team){ 0, 1 };
    return each <= 2 ? (struct range){ 0, count }
                     : (struct range){ first, smaller(first + each, count) };
}

/* Padded groups start where they do whatever their counts, so only the last block needs those. */
WEFT_INLINE void publish_padded_groups(arguments *launch)
{
    EACH_FROM_LAST_THREAD(group, launch->call.groups + 1) /* as in take_marks() */
        publish_group(launch, group, group * launch->call.capacity,
                      group < launch->call.groups ? earlier_rows(launch)[group] : 0);
}

WEFT_INLINE void deliver_by_expert(arguments *launch)
{
    bool is_padded = weft_moe_is_padded(launch->call.layout);
    struct team team;
    struct range share = share_of_entries(launch, &team);
    struct cursor at = first_tile(launch, team);
    struct list list = { .base = launch->entries.rows,
                         .pitch = launch->entries.row_pitch,
                         .indexes = BLOCK->entries,
                         .is_aligned = are_aligned(launch->call.dispatch.rows, launch->row_bytes) };

    if (IS_FIRST_THREAD && is_in_charge(all_blocks(launch)))
        WORD_AT(launch->handle.entry_count) = entry_count(launch);
    WEFT_NOT_UNROLLED
    for (uint32_t first = share.first;; weft_rejoin_block()) {
        struct tile tile = { { { 0 } } };

        list.rows = smaller(launch->experts.rows, share.end - first);
        if (at.row < list.rows && list.is_aligned)
            load_tile(&tile, moe_row(launch->entries, entry_numbered(launch, first + at.row).index),
                      at.tile, launch->row_bytes);
        find_experts(launch, first, list.rows);
        if (LIKELY(first == share.first))
            count_for_experts(launch, first, is_padded ? first : entry_count(launch));
        if (first == share.first && !is_padded) {
            weft_rejoin_block();
            lay_out_groups(launch, true);
        }
        weft_rejoin_block();
        find_positions(launch, list.rows);
        if (UNLIKELY(!meet()))
            return;
        describe_rows_by_expert(launch, first, list.rows, team);
        copy_list(launch, list, at, &tile);
        take_marks(launch->experts, earlier_rows(launch));
        first += list.rows;
        if (LIKELY(first == share.end))
            break;
    }
    if (is_padded && is_in_charge(all_blocks(launch)))
        publish_padded_groups(launch);
}

/** It needs a barrier before deliver(). */
WEFT_INLINE void begin_delivery(arguments *launch)
{
    if (!weft_moe_is_by_expert(launch->call.layout))
        return;
    clear_marks(launch->experts);
    EACH_FROM_LAST_THREAD(i, 2 * launch->call.groups)
        expert_counts(launch)[i] = 0; /* and the earlier rows */
}

WEFT_INLINE void deliver(arguments *launch)
{
    const struct moe_call *call = &launch->call;

    if (call->is_in_place)
        deliver_in_place(launch);
    else if (UNLIKELY(!number_entries(launch, moe_counts(&call->shape, call->own_buffer))))
        return;
    else if (weft_moe_is_by_expert(call->layout))
        deliver_by_expert(launch);
    else
        deliver_by_rank(launch);
}

/* Combine. Each result is left where its entry was. Both ways end as meet() does. */

WEFT_INLINE bool collect_by_rank(arguments *launch)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;

    EACH_FROM_LAST_THREAD(source, shape->nranks) {
        group_starts(launch)[source] = launch->handle.starts[source];
        if ((uint64_t)group_starts(launch)[source] + launch->handle.counts[source] > call->rows)
            refuse_handle(launch);
    }
    if (UNLIKELY(!number_entries(launch, launch->handle.counts)))
        return false;
    if (UNLIKELY(call->combine.returns_weights)) {
        EACH_IN_TEAM(number, entry_count(launch) * shape->top_k, all_blocks(launch)) {
            struct pair pair = pair_numbered(launch, number);
            struct entry entry = entry_numbered(launch, pair.row);
            uint64_t row = group_starts(launch)[entry.source] + entry.slot;

            *weight_in_note(launch, entry.index, pair.k) =
                weft_float_bits(call->combine.row_weight_gradients[row * shape->top_k + pair.k]);
        }
    }
    if (!call->is_in_place)
        copy_by_rank(launch, (char *)call->combine.rows, true);
    return meet();
}

/** What the handle has on the entry of a warp's tile. */
struct outputs {
    struct cursor at;
    uint32_t entry_count, index;
    struct words positions;
};

/* The count is not known yet when the first are loaded. */
WEFT_INLINE void load_outputs(arguments *launch, struct outputs *outputs, uint32_t most_entries)
{
    if (outputs->at.row >= most_entries)
        return;
    outputs->index = WORD_AT(launch->handle.entries + outputs->at.row);
    load_words(&outputs->positions, launch->handle.positions, outputs->at.row,
               launch->call.shape.top_k);
}

WEFT_INLINE uint32_t room_for_entries(arguments *launch)
{
    return launch->call.shape.nranks * launch->call.shape.max_tokens;
}

WEFT_INLINE void load_first_outputs(arguments *launch, struct outputs *outputs)
{
    outputs->entry_count = WORD_AT(launch->handle.entry_count);
    outputs->at = first_tile(launch, all_blocks(launch));
    load_outputs(launch, outputs, room_for_entries(launch));
}

/* Every lane of the warp calls it. */
WEFT_INLINE void find_terms(arguments *launch, const struct outputs *outputs, struct terms *terms)
{
    const struct weft_moe_combine *combine = &launch->call.combine;

    EACH_ID_OF_LANE(i, launch->call.shape.top_k) {
        uint32_t position = outputs->positions.of[i];
        bool is_row = position < launch->call.rows;

        if (UNLIKELY(!is_row && position != MOE_NOWHERE))
            refuse_handle(launch);
        set_term(terms, i,
                 is_row ? (const char *)combine->rows + (uint64_t)position * launch->row_bytes
                        : NULL);
        if (UNLIKELY(combine->returns_weights) && is_row && outputs->at.tile == 0)
            *weight_in_note(launch, outputs->index, k_of_lane(i)) =
                WORD_AT(combine->row_weight_gradients + position);
        terms->weights.of[i] = MOE_BITS_OF_ONE;
        if (is_row && combine->row_weights)
            terms->weights.of[i] = WORD_AT(combine->row_weights + position);
    }
}

/** After load_first_outputs(). */
WEFT_INLINE bool collect_by_expert(arguments *launch, struct outputs *outputs)
{
    WEFT_NOT_UNROLLED
    while (outputs->at.row < outputs->entry_count) {
        struct terms terms = { .are_weighted = true };
        char *result = moe_row(launch->entries, outputs->index);
        uint32_t tile = outputs->at.tile;

        if (UNLIKELY(outputs->entry_count > room_for_entries(launch) ||
                     outputs->index >= room_for_entries(launch))) {
            refuse_handle(launch);
            break;
        }
        find_terms(launch, outputs, &terms);
        outputs->at = next_tile(outputs->at);
        load_outputs(launch, outputs, outputs->entry_count);
        sum_tile(launch, result, &terms, tile,
                 are_aligned(launch->call.combine.rows, launch->row_bytes));
    }
    return meet();
}

#endif
