/*
 * A relay's work for the sources on other islands. The blocks form a team for each source, so that
 * all boxes are emptied as they come. If there are more sources than blocks, each takes several.
 */
#ifndef WEFT_MOE_KERNELS_RELAY_H
#define WEFT_MOE_KERNELS_RELAY_H

#include "boxes.h"
#include "source.h"

#define EACH_SOURCE_OF_BLOCK(i, shape)                                                             \
    WEFT_NOT_UNROLLED                                                                              \
    for (uint32_t i = (shape)->relayed_sources ? weft_block_index() % (shape)->relayed_sources     \
                                               : 0;                                                \
         (i) < (shape)->relayed_sources; (i) += (shape)->blocks)

WEFT_INLINE struct work relayed_work(arguments *launch, uint32_t i, uint32_t count)
{
    const struct moe_shape *shape = &launch->call.shape;
    uint32_t sources = shape->relayed_sources;
    struct team team = { weft_block_index() / sources,
                         (shape->blocks - i % shape->blocks + sources - 1) / sources };

    return work_of(launch, moe_relayed_source(&launch->call, shape->other_islands + i, count), team,
                   false);
}

WEFT_INLINE void keep_pieces(struct moe_pieces *to, const struct moe_pieces *pieces)
{
    if (IS_FIRST_THREAD)
        to->count = pieces->count;
    EACH_FROM_LAST_THREAD(piece, pieces->count)
        to->ends[piece] = pieces->ends[piece];
}

/** It ends with a barrier, or does nothing. False if it has failed. */
WEFT_INLINE bool scatter_relayed(uint64_t epoch)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_call *call = &launch->call;

    EACH_SOURCE_OF_BLOCK(i, &call->shape) {
        uint32_t link = call->shape.other_islands + i;
        const struct moe_pieces *pieces = &moe_box(call, link)->pieces;
        struct work work = relayed_work(launch, i, 0);

        begin_scatter(launch);
        WEFT_NOT_UNROLLED
        for (uint32_t piece = 0; !piece || piece < pieces->count; piece++) {
            struct ahead ahead = { .note_word = 0 };

            if (!await_pieces((struct moe_links){ link, link + 1 }, piece, epoch, call->signature,
                              i % call->shape.blocks))
                return false;
            struct range entries = entries_of_piece(pieces, piece);
            work.source.count = pieces->ends[pieces->count - 1];
            load_ahead(launch, &work, entries, &ahead);
            if (!scatter(launch, &work, entries, &ahead))
                return false;
        }
        if (is_in_charge(work.team))
            keep_pieces(&launch->handle.relayed_pieces[i], pieces);
    }
    return true;
}

WEFT_INLINE bool check_pieces(arguments *launch, const struct moe_pieces *pieces)
{
    EACH_IN_BLOCK(piece, MOE_MOST_PIECES) {
        struct range entries = entries_of_piece(pieces, piece);
        if (pieces->count - 1 >= MOE_MOST_PIECES ||
            (piece < pieces->count &&
             (entries.first > entries.end || entries.end > launch->call.shape.max_tokens)))
            refuse_handle(launch);
    }
    return meet();
}

/** False if it has failed. */
WEFT_INLINE bool sum_relayed(uint64_t epoch)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_shape *shape = &launch->call.shape;

    EACH_SOURCE_OF_BLOCK(i, shape) {
        const struct moe_pieces *pieces = &launch->handle.relayed_pieces[i];
        struct work work = relayed_work(launch, i, 0);

        if (!check_pieces(launch, pieces))
            return false;
        WEFT_NOT_UNROLLED
        for (uint32_t piece = 0, count = pieces->count; piece < count; piece++) {
            struct range entries = entries_of_piece(pieces, piece);
            struct words places = { { 0 } };
            uint32_t step = has_filled(i / shape->blocks, piece);

            load_places(launch, &work, entries, work.first, &places);
            if (!sum_results(launch, &work, entries, &places))
                return false;
            if (piece + 1 == count)
                step = i + shape->blocks < shape->relayed_sources
                           ? has_filled(i / shape->blocks, MOE_MOST_PIECES - 1)
                           : HAS_FILLED_ALL;
            tell_step(launch, MOE_PROGRESS, epoch, step);
        }
    }
    return true;
}

#endif
