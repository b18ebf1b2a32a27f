/* A source's work: it stores its tokens at their targets, and sums what they leave there. */
#ifndef WEFT_MOE_KERNELS_SOURCE_H
#define WEFT_MOE_KERNELS_SOURCE_H

#include "quantize.h"

/** The tokens from `first` on that a list holds. */
struct chunk {
    uint32_t first, rows;
};

WEFT_INLINE struct moe_entries entries_at(const struct moe_call *call,
                                          const struct moe_source *source, uint32_t place)
{
    return moe_entries_at(call, BLOCK->buffers, source->rank, moe_target_at(place));
}

WEFT_INLINE char *row_at(const struct moe_call *call, const struct moe_source *source,
                         uint32_t place)
{
    return moe_is_repeat(place) ? NULL
                                : moe_row(entries_at(call, source, place), moe_slot_at(place));
}

WEFT_INLINE void list_tokens(const struct moe_source *source, struct chunk chunk)
{
    WEFT_EACH_IN_BLOCK(row, chunk.rows)
        BLOCK->rows[row] = source->rows + (uint64_t)(chunk.first + row) * source->row_pitch;
}

/* Dispatch */

WEFT_INLINE void find_targets(arguments *launch, const struct moe_source *source,
                              struct chunk chunk, struct numbering numbering)
{
    const struct moe_shape *shape = &launch->call.shape;

    WEFT_EACH_IN_BLOCK(pair, chunk.rows * shape->top_k) {
        uint32_t row = pair / shape->top_k;
        int64_t id = moe_id_of(source, chunk.first + row, pair % shape->top_k);
        uint32_t target = MOE_NOWHERE;

        if (id < -1 || id >= shape->experts)
            refuse(launch, MOE_BAD_ID, source->rank, chunk.first + row, id);
        else
            target = moe_target_of(shape, source, id);
        if (target != MOE_NOWHERE)
            mark(numbering, target, row);
        BLOCK->targets[pair] = (uint16_t)target;
    }
}

WEFT_INLINE void find_slots(arguments *launch, const struct moe_source *source, struct chunk chunk,
                            struct numbering numbering)
{
    const struct moe_shape *shape = &launch->call.shape;

    WEFT_EACH_IN_BLOCK(pair, chunk.rows * shape->top_k) {
        uint32_t row = pair / shape->top_k;
        uint32_t k = pair % shape->top_k;
        uint32_t token = chunk.first + row;
        uint32_t target = BLOCK->targets[pair];
        uint32_t place = MOE_NOWHERE;
        int64_t id = moe_id_of(source, token, k);

        if (target != (uint16_t)MOE_NOWHERE) {
            place = target << MOE_SLOT_BITS |
                    (BLOCK->next_slots[target] + marks_before(numbering, target, row));
            for (uint32_t earlier = 0; earlier < k; earlier++) {
                if (BLOCK->targets[pair - k + earlier] != target)
                    continue;
                place |= MOE_REPEAT;
                if (moe_id_of(source, token, earlier) == id)
                    refuse(launch, MOE_REPEATED_ID, source->rank, token, id);
            }
        }
        BLOCK->places[pair] = place;
        BLOCK->pointers[pair] = row_at(&launch->call, source, place);
        if (!is_in_charge(shape, row))
            continue;
        source->places[token * shape->top_k + k] = place;
        if (source->is_own && launch->call.dispatch.ids) /* else it has come from there */
            moe_handle_of(&launch->call).ids[token * shape->top_k + k] = (int32_t)id;
    }
}

WEFT_INLINE void store_notes(const struct moe_call *call, const struct moe_source *source,
                             struct chunk chunk)
{
    const struct moe_shape *shape = &call->shape;
    uint32_t words = moe_note_words(shape, source->scales ? WEFT_MOE_FP8 : WEFT_MOE_PLAIN);

    EACH_IN_GRID(i, chunk.rows * words, shape->blocks) {
        uint32_t row = i / words;
        uint32_t value = moe_note_word(shape, source, chunk.first + row, i % words);

        for (uint32_t k = 0; k < shape->top_k; k++) {
            uint32_t place = BLOCK->places[row * shape->top_k + k];
            if (!moe_is_repeat(place))
                moe_note(entries_at(call, source, place), moe_slot_at(place))[i % words] = value;
        }
    }
}

/** It ends with a barrier, and leaves the targets' counts in next_slots. False if it has failed. */
WEFT_INLINE bool scatter(arguments *launch, const struct moe_source *source)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;
    uint32_t targets = shape->members + shape->other_islands;
    struct numbering numbering = begin_numbering(targets, shape->top_k);

    WEFT_EACH_IN_BLOCK(target, targets)
        BLOCK->next_slots[target] = 0;
    weft_rejoin_block();
    for (uint32_t first = 0; first < source->count; first += numbering.rows) {
        struct chunk chunk = { first, (uint32_t)weft_min(numbering.rows, source->count - first) };
        struct list list = { chunk.rows, shape->top_k, moe_row_bytes(shape, call->format),
                             shape->blocks };

        find_targets(launch, source, chunk, numbering);
        list_tokens(source, chunk);
        weft_rejoin_block();
        find_slots(launch, source, chunk, numbering);
        if (!meet())
            return false;
        take_marks(numbering, targets, BLOCK->next_slots);
        store_notes(call, source, chunk);
        if (source->is_own && call->format == WEFT_MOE_TO_FP8)
            quantize_rows(call, list);
        else
            copy_rows(list);
        weft_rejoin_block();
    }
    if (weft_block_index() == 0)
        WEFT_EACH_IN_BLOCK(member, shape->members)
            moe_counts(shape, BLOCK->buffers[member])[source->rank] = BLOCK->next_slots[member];
    weft_rejoin_block();
    return true;
}

/* Combine */

WEFT_INLINE struct chunk chunk_at(const struct moe_shape *shape, const struct moe_source *source,
                                  uint32_t first)
{
    return (struct chunk){ first,
                           (uint32_t)weft_min(rows_in_chunk(shape->top_k), source->count - first) };
}

WEFT_INLINE void list_results(arguments *launch, const struct moe_source *source,
                              struct chunk chunk)
{
    const struct moe_shape *shape = &launch->call.shape;

    WEFT_EACH_IN_BLOCK(pair, chunk.rows * shape->top_k) {
        uint32_t place = source->places[chunk.first * shape->top_k + pair];
        if (!moe_is_valid_place(shape, place)) {
            refuse_handle(launch);
            continue;
        }
        BLOCK->places[pair] = place;
        BLOCK->pointers[pair] = row_at(&launch->call, source, place);
    }
    list_tokens(source, chunk);
}

WEFT_INLINE void fetch_weight_gradients(const struct moe_call *call,
                                        const struct moe_source *source, struct chunk chunk)
{
    const struct moe_shape *shape = &call->shape;

    EACH_IN_GRID(pair, chunk.rows * shape->top_k, shape->blocks) {
        uint32_t place = BLOCK->places[pair];
        uint32_t k = pair % shape->top_k;
        uint64_t token = chunk.first + pair / shape->top_k;

        source->weights[token * source->weight_pitch + k] =
            place == MOE_NOWHERE ? 0
                                 : moe_note(entries_at(call, source, place),
                                            moe_slot_at(place))[MOE_NOTE_WEIGHTS(shape) + k];
    }
}

/** With @p is_listed, the first chunk's list is there already. It ends with a barrier. */
WEFT_INLINE bool sum_results(arguments *launch, const struct moe_source *source, bool is_listed)
{
    const struct moe_call *call = &launch->call;
    const struct moe_shape *shape = &call->shape;

    for (uint32_t first = 0; first < source->count; first += rows_in_chunk(shape->top_k)) {
        struct chunk chunk = chunk_at(shape, source, first);

        if (first || !is_listed) {
            list_results(launch, source, chunk);
            if (!meet())
                return false;
        }
        if (call->combine.returns_weights)
            fetch_weight_gradients(call, source, chunk);
        sum_rows(shape->type,
                 (struct list){ chunk.rows, shape->top_k, moe_row_bytes(shape, WEFT_MOE_PLAIN),
                                shape->blocks },
                 false);
        weft_rejoin_block();
    }
    return true;
}

#endif
