/*
 * Moves entries between this rank's buffer and the layout that the caller wants. Entries are
 * numbered across all sources, in the order of those.
 */
#ifndef WEFT_MOE_KERNELS_EXPERTS_H
#define WEFT_MOE_KERNELS_EXPERTS_H

#include "rows.h"

struct entry {
    uint32_t source, slot;
    uint32_t index; /* in the buffer */
};

WEFT_INLINE uint32_t entry_count(const struct moe_shape *shape)
{
    return BLOCK->starts[shape->nranks];
}

WEFT_INLINE uint32_t *group_starts(const struct moe_shape *shape)
{
    return &BLOCK->starts[shape->nranks + 1];
}

WEFT_INLINE struct moe_entries all_entries(const struct moe_shape *shape)
{
    return moe_region(shape, own_buffer(shape), 0);
}

/** The index of the last of @p count rising starts that is not above @p number. The first is 0. */
WEFT_INLINE uint32_t last_start_up_to(const uint32_t *starts, uint32_t count, uint32_t number)
{
    uint32_t index = 0;

    for (uint32_t end = count; end - index > 1;) {
        uint32_t middle = (index + end) / 2;
        if (starts[middle] <= number)
            index = middle;
        else
            end = middle;
    }
    return index;
}

WEFT_INLINE struct entry entry_numbered(const struct moe_shape *shape, uint32_t number)
{
    uint32_t source = last_start_up_to(BLOCK->starts, shape->nranks, number);
    uint32_t slot = number - BLOCK->starts[source];
    return (struct entry){ source, slot, source * shape->max_tokens + slot };
}

/** Number the entries by @p counts. It ends as meet() does. */
WEFT_INLINE bool number_entries(arguments *launch, const uint32_t *counts)
{
    const struct moe_shape *shape = &launch->call.shape;

    WEFT_EACH_IN_BLOCK(source, shape->nranks) {
        BLOCK->starts[source + 1] = counts[source];
        if (BLOCK->starts[source + 1] > shape->max_tokens)
            refuse_handle(launch);
    }
    weft_rejoin_block();
    if (weft_thread_index() == 0) {
        uint32_t total = BLOCK->starts[0] = 0;
        for (uint32_t source = 0; source < shape->nranks; source++)
            BLOCK->starts[source + 1] = total += BLOCK->starts[source + 1];
    }
    return meet();
}

WEFT_INLINE uint32_t entries_of(uint32_t source)
{
    return BLOCK->starts[source + 1] - BLOCK->starts[source];
}

/** Copy each entry's row to its row of a layout by rank, or back. It ends with a barrier. */
WEFT_INLINE void copy_by_rank(const struct moe_call *call, char *rows)
{
    const struct moe_shape *shape = &call->shape;
    uint32_t row_bytes = moe_row_bytes(shape, call->format);

    for (uint32_t first = 0; first < entry_count(shape); first += CHUNK_ROWS) {
        uint32_t count = (uint32_t)weft_min(CHUNK_ROWS, entry_count(shape) - first);

        WEFT_EACH_IN_BLOCK(row, count) {
            struct entry entry = entry_numbered(shape, first + row);
            char *inside = moe_row(all_entries(shape), entry.index);
            char *outside =
                rows + (uint64_t)(group_starts(shape)[entry.source] + entry.slot) * row_bytes;
            BLOCK->rows[row] = call->combines ? outside : inside;
            BLOCK->pointers[row] = call->combines ? inside : outside;
        }
        weft_rejoin_block();
        copy_rows((struct list){ count, 1, row_bytes, shape->blocks });
        weft_rejoin_block();
    }
}

/* Dispatch */

WEFT_INLINE void count_for_experts(const struct moe_call *call)
{
    const struct moe_shape *shape = &call->shape;

    WEFT_EACH_IN_BLOCK(group, call->groups)
        group_starts(shape)[group] = 0;
    weft_rejoin_block();
    WEFT_EACH_IN_BLOCK(number, entry_count(shape)) {
        const uint32_t *note = moe_note(all_entries(shape), entry_numbered(shape, number).index);
        for (uint32_t k = 0; k < shape->top_k; k++) {
            uint32_t expert = moe_local_expert(shape, note[k]);
            if (expert != MOE_NOWHERE)
                __atomic_fetch_add(&group_starts(shape)[expert], 1, __ATOMIC_RELAXED);
        }
    }
    weft_rejoin_block();
}

WEFT_INLINE void refuse_entry(arguments *launch, uint32_t index)
{
    const struct moe_shape *shape = &launch->call.shape;

    refuse(launch, MOE_OVER_CAPACITY, index / shape->max_tokens,
           moe_note(all_entries(shape), index)[MOE_NOTE_TOKEN(shape)], launch->call.capacity);
}

/* One thread turns the groups' counts into their starts. By rank, it sees there whether all fit. */
WEFT_INLINE void lay_out_groups(arguments *launch)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    bool is_by_expert = weft_moe_is_by_expert(call->layout);
    bool tells = weft_block_index() == 0;
    uint32_t start = 0;

    for (uint32_t group = 0; group < call->groups; group++) {
        uint32_t count = is_by_expert ? group_starts(shape)[group] : entries_of(group);
        uint32_t limit = moe_group_limit(call, group);
        if (!is_by_expert && count && start + count > limit)
            refuse_entry(launch, group * shape->max_tokens + (limit > start ? limit - start : 0));
        if (tells && call->dispatch.counts)
            call->dispatch.counts[group] = (int32_t)count;
        group_starts(shape)[group] = start;
        start = moe_next_start(call, start, count);
    }
    group_starts(shape)[call->groups] = start;
}

WEFT_INLINE void publish_layout(const struct moe_call *call)
{
    const struct moe_shape *shape = &call->shape;
    struct moe_handle handle = moe_handle_of(call);

    WEFT_EACH_IN_BLOCK(source, shape->nranks) {
        handle.counts[source] = entries_of(source);
        if (!weft_moe_is_by_expert(call->layout))
            handle.starts[source] = group_starts(shape)[source];
    }
    if (call->dispatch.offsets)
        WEFT_EACH_IN_BLOCK(group, call->groups + 1)
            call->dispatch.offsets[group] = (int32_t)group_starts(shape)[group];
}

/* The ids and weights of all rows, also of those that belong to no group. */
WEFT_INLINE void describe_rows_by_rank(const struct moe_call *call)
{
    const struct moe_shape *shape = &call->shape;
    const uint32_t *starts = group_starts(shape);

    for (uint32_t first = 0; first < call->rows; first += WEFT_MOE_MAX_ALL_TOKENS) {
        uint32_t rows = (uint32_t)weft_min(WEFT_MOE_MAX_ALL_TOKENS, call->rows - first);
        EACH_IN_GRID(pair, rows * shape->top_k, shape->blocks) {
            uint32_t row = first + pair / shape->top_k;
            uint32_t k = pair % shape->top_k;
            uint32_t source = last_start_up_to(starts, shape->nranks, row);
            uint32_t expert = MOE_NOWHERE;
            uint32_t weight = 0;

            if (row - starts[source] < entries_of(source)) {
                const uint32_t *note =
                    moe_note(all_entries(shape), source * shape->max_tokens + row - starts[source]);
                weight = note[MOE_NOTE_WEIGHTS(shape) + k];
                expert = moe_local_expert(shape, note[k]);
            }
            uint64_t at = (uint64_t)row * shape->top_k + k;
            if (call->dispatch.row_ids)
                call->dispatch.row_ids[at] = (int32_t)expert;
            if (call->dispatch.row_weights)
                call->dispatch.row_weights[at] = weft_as_float(expert == MOE_NOWHERE ? 0 : weight);
        }
    }
}

/** One warp copies an entry's scales to those of @p row. */
WEFT_INLINE void copy_scales(const struct moe_call *call, uint32_t index, uint64_t row)
{
    const struct moe_shape *shape = &call->shape;
    const uint32_t *scales = moe_note(all_entries(shape), index) + MOE_NOTE_SCALES(shape);

    WEFT_EACH_IN_WARP(i, shape->scales)
        call->dispatch.row_scales[row * shape->scales + i] = weft_as_float(scales[i]);
}

WEFT_INLINE void deliver_by_rank(const struct moe_call *call)
{
    const struct moe_shape *shape = &call->shape;
    struct list entries = { .rows = entry_count(shape), .blocks = shape->blocks };

    if (call->dispatch.row_ids || call->dispatch.row_weights)
        describe_rows_by_rank(call);
    if (call->format != WEFT_MOE_PLAIN) {
        EACH_TILE(number, entries, 1) {
            struct entry entry = entry_numbered(shape, number);
            copy_scales(call, entry.index, group_starts(shape)[entry.source] + entry.slot);
        }
    }
    if (!call->is_in_place)
        copy_by_rank(call, call->dispatch.rows);
}

WEFT_INLINE void list_entries(const struct moe_shape *shape, uint32_t first, uint32_t rows)
{
    WEFT_EACH_IN_BLOCK(row, rows) {
        BLOCK->entries[row] = entry_numbered(shape, first + row).index;
        BLOCK->rows[row] = moe_row(all_entries(shape), BLOCK->entries[row]);
    }
    weft_rejoin_block();
}

WEFT_INLINE void find_experts(const struct moe_shape *shape, uint32_t rows,
                              struct numbering numbering)
{
    WEFT_EACH_IN_BLOCK(pair, rows * shape->top_k) {
        uint32_t row = pair / shape->top_k;
        uint32_t id = moe_note(all_entries(shape), BLOCK->entries[row])[pair % shape->top_k];

        BLOCK->places[pair] = moe_local_expert(shape, id);
        if (BLOCK->places[pair] != MOE_NOWHERE)
            mark(numbering, BLOCK->places[pair], row);
    }
    weft_rejoin_block();
}

WEFT_INLINE void find_positions(arguments *launch, uint32_t rows, struct numbering numbering)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;

    WEFT_EACH_IN_BLOCK(pair, rows * shape->top_k) {
        uint32_t row = pair / shape->top_k;
        uint32_t expert = BLOCK->places[pair];

        BLOCK->pointers[pair] = NULL;
        if (expert == MOE_NOWHERE)
            continue;
        uint32_t position = group_starts(shape)[expert] + marks_before(numbering, expert, row);
        if (position >= moe_group_limit(call, expert))
            refuse_entry(launch, BLOCK->entries[row]);
        BLOCK->places[pair] = position;
        BLOCK->pointers[pair] =
            (char *)call->dispatch.rows + (uint64_t)position * moe_row_bytes(shape, call->format);
    }
}

WEFT_INLINE void describe_rows_by_expert(const struct moe_call *call, uint32_t rows)
{
    const struct moe_shape *shape = &call->shape;
    struct list pairs = { .rows = rows * shape->top_k, .blocks = shape->blocks };

    EACH_IN_GRID(pair, pairs.rows, shape->blocks) {
        uint32_t index = BLOCK->entries[pair / shape->top_k];
        uint32_t k = pair % shape->top_k;
        uint32_t position = BLOCK->places[pair];

        moe_handle_of(call).positions[index * shape->top_k + k] = position;
        if (position != MOE_NOWHERE && call->dispatch.row_weights)
            call->dispatch.row_weights[position] =
                weft_as_float(moe_note(all_entries(shape), index)[MOE_NOTE_WEIGHTS(shape) + k]);
    }
    if (call->format == WEFT_MOE_PLAIN)
        return;
    EACH_TILE(pair, pairs, 1)
        if (BLOCK->places[pair] != MOE_NOWHERE)
            copy_scales(call, BLOCK->entries[pair / shape->top_k], BLOCK->places[pair]);
}

WEFT_INLINE bool deliver_by_expert(arguments *launch)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    struct numbering numbering = begin_numbering(call->groups, shape->top_k);

    for (uint32_t first = 0; first < entry_count(shape); first += numbering.rows) {
        uint32_t rows = (uint32_t)weft_min(numbering.rows, entry_count(shape) - first);

        list_entries(shape, first, rows);
        find_experts(shape, rows, numbering);
        find_positions(launch, rows, numbering);
        if (!meet())
            return false;
        take_marks(numbering, call->groups, group_starts(shape));
        describe_rows_by_expert(call, rows);
        copy_rows(
            (struct list){ rows, shape->top_k, moe_row_bytes(shape, call->format), shape->blocks });
        weft_rejoin_block();
    }
    return true;
}

WEFT_INLINE void deliver(arguments *launch)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    bool is_by_expert = weft_moe_is_by_expert(call->layout);

    if (!number_entries(launch, moe_counts(shape, own_buffer(shape))))
        return;
    if (is_by_expert)
        count_for_experts(call);
    if (weft_thread_index() == 0)
        lay_out_groups(launch);
    if (!meet())
        return;
    if (weft_block_index() == 0)
        publish_layout(call);
    if (!is_by_expert)
        deliver_by_rank(call);
    else if (!deliver_by_expert(launch))
        return;
    if (weft_block_index() || weft_thread_index())
        return;
    if (group_starts(shape)[call->groups] > call->rows)
        refuse(launch, MOE_NO_ROOM_TO_ALIGN, 0, 0, group_starts(shape)[call->groups]);
    else
        *moe_handle_of(call).stamp = call->stamp;
}

/* Combine */

WEFT_INLINE bool collect_by_rank(arguments *launch)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;

    WEFT_EACH_IN_BLOCK(source, shape->nranks) {
        group_starts(shape)[source] = moe_handle_of(call).starts[source];
        if ((uint64_t)group_starts(shape)[source] + entries_of(source) > call->rows)
            refuse_handle(launch);
    }
    if (!meet())
        return false;
    EACH_IN_GRID(pair, call->combine.returns_weights ? entry_count(shape) * shape->top_k : 0,
                 shape->blocks) {
        struct entry entry = entry_numbered(shape, pair / shape->top_k);
        uint64_t row = group_starts(shape)[entry.source] + entry.slot;
        uint32_t k = pair % shape->top_k;

        moe_note(all_entries(shape), entry.index)[MOE_NOTE_WEIGHTS(shape) + k] =
            weft_float_bits(call->combine.row_weight_gradients[row * shape->top_k + k]);
    }
    if (!call->is_in_place)
        copy_by_rank(call, (char *)call->combine.rows);
    weft_rejoin_block();
    return true;
}

WEFT_INLINE void list_outputs(arguments *launch, uint32_t rows)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;

    WEFT_EACH_IN_BLOCK(pair, rows * shape->top_k) {
        uint32_t index = BLOCK->entries[pair / shape->top_k];
        uint32_t k = pair % shape->top_k;
        uint32_t position = moe_handle_of(call).positions[index * shape->top_k + k];

        BLOCK->pointers[pair] = NULL;
        if (position >= call->rows) {
            if (position != MOE_NOWHERE)
                refuse_handle(launch);
            continue;
        }
        BLOCK->pointers[pair] =
            (char *)call->combine.rows + (uint64_t)position * moe_row_bytes(shape, WEFT_MOE_PLAIN);
        BLOCK->weights[pair] = call->combine.row_weights ? call->combine.row_weights[position] : 1;
        if (call->combine.returns_weights && is_in_charge(shape, pair / shape->top_k))
            moe_note(all_entries(shape), index)[MOE_NOTE_WEIGHTS(shape) + k] =
                weft_float_bits(call->combine.row_weight_gradients[position]);
    }
}

WEFT_INLINE bool collect_by_expert(arguments *launch)
{
    const struct moe_shape *shape = &launch->call.shape;

    for (uint32_t first = 0; first < entry_count(shape); first += rows_in_chunk(shape->top_k)) {
        uint32_t rows = (uint32_t)weft_min(rows_in_chunk(shape->top_k), entry_count(shape) - first);

        list_entries(shape, first, rows);
        list_outputs(launch, rows);
        if (!meet())
            return false;
        sum_rows(shape->type,
                 (struct list){ rows, shape->top_k, moe_row_bytes(shape, WEFT_MOE_PLAIN),
                                shape->blocks },
                 true);
        weft_rejoin_block();
    }
    return true;
}

/** Leave each result where its entry was. It ends with a barrier. False if it has failed. */
WEFT_INLINE bool collect(arguments *launch)
{
    if (!number_entries(launch, moe_handle_of(&launch->call).counts))
        return false;
    return weft_moe_is_by_expert(launch->call.layout) ? collect_by_expert(launch)
                                                      : collect_by_rank(launch);
}

#endif
