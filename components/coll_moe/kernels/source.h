/* A source's work: it stores its tokens at their targets, and sums what they leave there. */
#ifndef WEFT_MOE_KERNELS_SOURCE_H
#define WEFT_MOE_KERNELS_SOURCE_H

#include "quantize.h"

/** A source, and the blocks that act for it. */
struct work {
    struct moe_source source;
    struct team team;
    struct cursor first; /* of this warp, in any range of tokens */
    bool crosses;        /* a constant: a target may be another island */
    bool is_aligned;
};

WEFT_INLINE struct work work_of(arguments *launch, struct moe_source source, struct team team,
                                bool crosses)
{
    return (struct work){ .source = source,
                          .team = team,
                          .first = first_tile(launch, team),
                          .crosses = crosses,
                          .is_aligned = are_aligned(source.rows, launch->row_bytes) };
}

WEFT_INLINE struct work own_work(arguments *launch, bool crosses)
{
    struct moe_source own = launch->own;

    own.is_own = true; /* as the compiler now knows */
    own.tokens = NULL;
    return work_of(launch, own, all_blocks(launch), crosses);
}

WEFT_INLINE struct moe_entries entries_at(arguments *launch, const struct work *work,
                                          uint32_t place)
{
    uint32_t target = moe_target_at(place);

    return work->crosses
               ? moe_entries_at(&launch->call, BLOCK->buffers, work->source.rank, target)
               : moe_region(&launch->call.shape, BLOCK->buffers[target], work->source.rank);
}

/* Dispatch */

/** The tokens from `first` on that a list holds. */
struct chunk {
    uint32_t first, rows;
};

WEFT_INLINE struct chunk first_chunk(arguments *launch, struct range tokens)
{
    return (struct chunk){ tokens.first, smaller(launch->targets.rows, tokens.end - tokens.first) };
}

#define PAIRS_OF_THREAD (MOE_CHUNK_PAIRS / WEFT_THREADS)
#define EACH_PAIR_OF_THREAD(i, number, pairs)                                                      \
    WEFT_UNROLLED                                                                                  \
    for (uint32_t i = 0, (number) = weft_thread_index();                                           \
         (i) < PAIRS_OF_THREAD && (number) < (pairs); (i)++, (number) += WEFT_THREADS)

/** What a thread loads of a chunk before anything is known of its routing. */
struct ahead {
    uint32_t low_ids[PAIRS_OF_THREAD], high_ids[PAIRS_OF_THREAD];
    uint32_t note_word;
    struct tile tile;
};

WEFT_INLINE bool quantizes(arguments *launch, const struct work *work)
{
    return work->source.is_own && launch->call.format == WEFT_MOE_TO_FP8;
}

/* Each note is padded to a power of two of words, so that threads share them out by shifts. */
WEFT_INLINE uint32_t note_words(arguments *launch, const struct work *work)
{
    return moe_note_words(&launch->call.shape, work->source.scales ? WEFT_MOE_FP8 : WEFT_MOE_PLAIN);
}

WEFT_INLINE uint32_t note_shift(arguments *launch, const struct work *work)
{
    return 32 - (uint32_t)__builtin_clz(note_words(launch, work) - 1);
}

WEFT_INLINE uint32_t load_note_word(arguments *launch, const struct work *work, struct chunk chunk,
                                    uint32_t number)
{
    uint32_t row = number >> note_shift(launch, work);
    uint32_t word = number - (row << note_shift(launch, work));

    return row < chunk.rows && word < note_words(launch, work)
               ? moe_note_word(&launch->call.shape, &work->source, chunk.first + row, word)
               : 0;
}

WEFT_INLINE struct list list_of(const struct work *work, struct chunk chunk)
{
    return (struct list){ .base =
                              work->source.rows + (uint64_t)chunk.first * work->source.row_pitch,
                          .pitch = work->source.row_pitch,
                          .rows = chunk.rows,
                          .is_aligned = work->is_aligned };
}

WEFT_INLINE void load_ids(arguments *launch, const struct work *work, struct chunk chunk,
                          struct ahead *ahead)
{
    EACH_PAIR_OF_THREAD(i, number, chunk.rows * launch->call.shape.top_k) {
        struct pair pair = pair_numbered(launch, number);
        const moe_word *id = moe_id_at(&work->source, chunk.first + pair.row, pair.k);

        ahead->low_ids[i] = WORD_AT(id);
        ahead->high_ids[i] = WORD_AT(id + work->source.has_wide_ids);
    }
}

/** Of the first chunk of @p tokens. */
WEFT_INLINE void load_ahead(arguments *launch, const struct work *work, struct range tokens,
                            struct ahead *ahead)
{
    struct chunk chunk = first_chunk(launch, tokens);

    load_ids(launch, work, chunk, ahead);
    if (work->first.row < chunk.rows && work->is_aligned && !quantizes(launch, work))
        load_tile(&ahead->tile, row_of(list_of(work, chunk), work->first.row), work->first.tile,
                  launch->row_bytes);
    if (index_in(work->team) >> note_shift(launch, work) < chunk.rows)
        ahead->note_word = load_note_word(launch, work, chunk, index_in(work->team));
}

/* A route is a target above an id. The target of one that leads nowhere is NO_TARGET. */
#define ID_BITS 16
#define NO_TARGET (MOE_NOWHERE >> ID_BITS)

WEFT_INLINE void find_targets(arguments *launch, const struct work *work, struct chunk chunk,
                              const struct ahead *ahead)
{
    const struct moe_shape *shape = &launch->call.shape;

    EACH_PAIR_OF_THREAD(i, number, chunk.rows * shape->top_k) {
        uint32_t row = pair_numbered(launch, number).row;
        int64_t id = work->source.has_wide_ids
                         ? (int64_t)((uint64_t)ahead->high_ids[i] << 32 | ahead->low_ids[i])
                         : (int32_t)ahead->low_ids[i];
        uint32_t target = MOE_NOWHERE;

        if (UNLIKELY((uint64_t)id + 1 > shape->experts))
            refuse(launch, MOE_BAD_ID, work->source.rank, chunk.first + row, id);
        else
            target = moe_target_of(shape, &work->source, id);
        if (target != MOE_NOWHERE)
            mark(launch->targets, target, row);
        BLOCK->routes[number] = target << ID_BITS | (uint16_t)id;
    }
}

/** The least of the bits in which a pair's route differs from each earlier one of its token. */
WEFT_INLINE uint32_t least_difference(uint32_t number, uint32_t k)
{
    uint32_t least = MOE_NOWHERE;

    EACH_BATCH(first, k)
        WEFT_FOR(i, BATCH)
            least = smaller(least, BLOCK->routes[number] ^
                                       BLOCK->routes[number - smaller(first + i + 1, k)]);
    return least;
}

WEFT_INLINE void find_slots(arguments *launch, const struct work *work, struct chunk chunk)
{
    const struct moe_shape *shape = &launch->call.shape;

    EACH_IN_BLOCK(number, chunk.rows * shape->top_k) {
        struct pair pair = pair_numbered(launch, number);
        uint32_t target = BLOCK->routes[number] >> ID_BITS;
        int32_t id = (int16_t)BLOCK->routes[number];
        uint32_t place = MOE_NOWHERE;
        char *row = NULL;
        uint32_t *note = NULL;

        if (LIKELY(target != NO_TARGET)) {
            uint32_t slot =
                BLOCK->next_slots[target] + marks_before(launch->targets, target, pair.row);
            struct moe_entries entries = entries_at(launch, work, target << MOE_SLOT_BITS);
            uint32_t difference = least_difference(number, pair.k);
            bool is_repeat = difference >> ID_BITS == 0;

            if (UNLIKELY(!difference))
                refuse(launch, MOE_REPEATED_ID, work->source.rank, chunk.first + pair.row, id);
            place = target << MOE_SLOT_BITS | slot | (is_repeat ? MOE_REPEAT : 0);
            row = is_repeat ? NULL : moe_row(entries, slot);
            note = is_repeat ? NULL : moe_note(entries, slot);
        }
        BLOCK->pointers[number] = row;
        BLOCK->notes[number] = note;
        if (!is_in_charge(work->team))
            continue;
        WORD_AT(work->source.places + chunk.first * shape->top_k + number) = place;
        if (work->source.is_own && launch->call.dispatch.ids) /* else it has come from there */
            WORD_AT(launch->handle.ids + chunk.first * shape->top_k + number) = (uint32_t)id;
    }
}

WEFT_INLINE void store_notes(arguments *launch, const struct work *work, struct chunk chunk,
                             uint32_t value)
{
    uint32_t top_k = launch->call.shape.top_k;
    uint32_t shift = note_shift(launch, work);

    EACH_IN_TEAM(number, chunk.rows << shift, work->team) {
        uint32_t *const *notes = &BLOCK->notes[(number >> shift) * top_k];
        uint32_t word = number & ((1U << shift) - 1);

        if (word >= note_words(launch, work))
            continue;
        if (UNLIKELY(number >= work->team.size * WEFT_THREADS))
            value = load_note_word(launch, work, chunk, number);
        EACH_BATCH(first, top_k)
            WEFT_FOR(i, BATCH) {
                uint32_t *note = notes[smaller(first + i, top_k - 1)];
                if (note)
                    WORD_AT(note + word) = value;
            }
    }
}

/** It needs a barrier before the first scatter() of a source. */
WEFT_INLINE void begin_scatter(arguments *launch)
{
    clear_marks(launch->targets);
    EACH_FROM_LAST_THREAD(target, launch->targets.keys)
        BLOCK->next_slots[target] = 0;
}

/**
 * @p tokens follow those of the last call, and load_ahead() has been called for them. After the
 * source's last token it tells the members their counts. It ends with a barrier. False if it has
 * failed.
 */
WEFT_INLINE bool scatter(arguments *launch, const struct work *work, struct range tokens,
                         struct ahead *ahead)
{
    const struct moe_shape *shape = &launch->call.shape;

    WEFT_NOT_UNROLLED
    for (;; load_ahead(launch, work, tokens, ahead)) {
        struct chunk chunk = first_chunk(launch, tokens);

        find_targets(launch, work, chunk, ahead);
        weft_rejoin_block();
        find_slots(launch, work, chunk);
        if (UNLIKELY(!meet()))
            return false;
        store_notes(launch, work, chunk, ahead->note_word);
        if (UNLIKELY(quantizes(launch, work)))
            quantize_list(launch, list_of(work, chunk), work->team);
        else
            copy_list(launch, list_of(work, chunk), work->first, &ahead->tile);
        take_marks(launch->targets, BLOCK->next_slots);
        tokens.first += chunk.rows;
        if (tokens.first == work->source.count && is_in_charge(work->team))
            EACH_FROM_LAST_THREAD(member, shape->members)
                WORD_AT(moe_counts(shape, BLOCK->buffers[member]) + work->source.rank) =
                    BLOCK->next_slots[member];
        weft_rejoin_block();
        if (LIKELY(tokens.first == tokens.end))
            return true;
    }
}

/** Add to next_slots what scatter() would, and move nothing. It ends with a barrier. */
WEFT_INLINE void count_for_targets(arguments *launch, const struct work *work, struct range tokens)
{
    WEFT_NOT_UNROLLED
    while (tokens.first < tokens.end) {
        struct chunk chunk = first_chunk(launch, tokens);
        struct ahead ahead = { .note_word = 0 };

        load_ids(launch, work, chunk, &ahead);
        find_targets(launch, work, chunk, &ahead);
        weft_rejoin_block();
        take_marks(launch->targets, BLOCK->next_slots);
        weft_rejoin_block();
        tokens.first += chunk.rows;
    }
}

/* Combine */

/** Of the token of the warp's tile @p at, if it is among @p tokens. */
WEFT_INLINE void load_places(arguments *launch, const struct work *work, struct range tokens,
                             struct cursor at, struct words *places)
{
    if (tokens.first + at.row < tokens.end)
        load_words(places, work->source.places, tokens.first + at.row, launch->call.shape.top_k);
}

WEFT_INLINE uint32_t checked_place(arguments *launch, uint32_t place)
{
    if (LIKELY(moe_is_valid_place(&launch->call.shape, place)))
        return place;
    refuse_handle(launch);
    return MOE_NOWHERE;
}

WEFT_INLINE void fetch_weight_gradients(arguments *launch, const struct work *work,
                                        struct range tokens)
{
    const struct moe_shape *shape = &launch->call.shape;

    EACH_IN_TEAM(number, (tokens.end - tokens.first) * shape->top_k, work->team) {
        struct pair pair = pair_numbered(launch, number);
        uint64_t token = tokens.first + pair.row;
        uint32_t place = checked_place(launch, work->source.places[token * shape->top_k + pair.k]);

        work->source.weights[token * work->source.weight_pitch + pair.k] =
            place == MOE_NOWHERE ? 0
                                 : moe_note(entries_at(launch, work, place),
                                            moe_slot_at(place))[MOE_NOTE_WEIGHTS(shape) + pair.k];
    }
}

/** load_places() has been called for the warp's first tile. It ends as meet() does. */
WEFT_INLINE bool sum_results(arguments *launch, const struct work *work, struct range tokens,
                             struct words *places)
{
    EACH_TILE(at, work->first, tokens.end - tokens.first) {
        struct terms terms = { .present = 0 };

        EACH_ID_OF_LANE(i, launch->call.shape.top_k) {
            uint32_t place = checked_place(launch, places->of[i]);
            set_term(&terms, i,
                     moe_is_repeat(place)
                         ? NULL
                         : moe_row(entries_at(launch, work, place), moe_slot_at(place)));
        }
        load_places(launch, work, tokens, next_tile(at), places);
        sum_tile(launch,
                 work->source.rows + (uint64_t)(tokens.first + at.row) * work->source.row_pitch,
                 &terms, at.tile, work->is_aligned);
    }
    if (UNLIKELY(launch->call.combine.returns_weights))
        fetch_weight_gradients(launch, work, tokens);
    return meet();
}

#endif
