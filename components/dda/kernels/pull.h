/*
 * Long calls: each block meets its peers at a barrier and reads their inputs. A rank whose input
 * they cannot reach stages it through its scratch, a tile at a time. Where all ranks reach all
 * outputs, each writes its share of a result, or its input to a gather, straight there.
 */
#ifndef WEFT_DDA_PULL_H
#define WEFT_DDA_PULL_H

#include "dda/kernels/barrier.h"
#include "dda/kernels/turn.h"

/** How the ranks' buffers can be reached. */
struct access {
    bool any_stages, any_is_read; /* an input, where it lies */
    bool any_is_closed;           /* an output cannot be written along with the others */
    bool any_is_in_place;         /* of those that are exposed */
};

/* Every lane of a warp calls it. */
WEFT_INLINE struct access access_of(const struct part *part)
{
    uint64_t of_root = contents_of(part, OUTPUTS)[part->call->root];
    struct access own = { false, false, false, false };

    WEFT_NOT_UNROLLED
    WEFT_EACH_IN_WARP(rank, part->launch->nranks) {
        uint64_t input = contents_of(part, INPUTS)[rank], output = contents_of(part, OUTPUTS)[rank];
        own.any_is_read |= has_readers(part, rank) && is_exposed(input);
        own.any_stages |= has_readers(part, rank) && !is_exposed(input);
        own.any_is_closed |=
            receives(part, rank) && (!is_exposed(output) || ((output ^ of_root) % 16 != 0));
        own.any_is_in_place |= is_exposed(input) && (input == output);
    }
    return (struct access){ weft_ballot(own.any_stages), weft_ballot(own.any_is_read),
                            weft_ballot(own.any_is_closed), weft_ballot(own.any_is_in_place) };
}

/*
 * A rank that must stage has given up its share beforehand, and has staged for one shot. That would
 * overwrite an all-reduce's input in place while the peers read it, so such ranks must stage too.
 */
WEFT_INLINE void settle_shares(struct part *part, struct access *access)
{
    bool is_all_reduce = part->call->cut.shape & DDA_SHARES_IF_IN_PLACE;
    bool is_wanted = !is_all_reduce || access->any_is_in_place;

    if (is_wanted && !access->any_stages && !access->any_is_closed)
        return;
    give_up_shares(part);
    if (!is_all_reduce) {
        *access = access_of(part); /* the root has no readers now */
    } else if (access->any_is_in_place) {
        access->any_stages = true;
        part->shape |= STAGES_IN_PLACE | (part->call->send == part->call->recv ? STAGES_INPUT : 0);
    }
}

WEFT_INLINE void learn_access(struct part *part)
{
    struct access access = access_of(part);

    if (part->call->cut.shape & DDA_SHARES_IF_DIRECT)
        settle_shares(part, &access);
    bool would_write =
        part->shape & DDA_SHARES || (part->shape & DDA_PUSHES_IF_DIRECT && !access.any_stages);

    part->shape |= access.any_stages ? ANY_STAGES : 0;
    if (would_write && !access.any_is_closed)
        part->shape |= WRITES_OUTPUTS | TOUCHES_PEERS;
    else
        part->shape |= (part->shape & DDA_SHARES ? GATHERS_SHARES : 0) |
                       (access.any_is_read ? TOUCHES_PEERS : 0);
}

/* Returns the flags that any of the block's parts then has. */
WEFT_INLINE uint32_t learn_all_access(struct block *block)
{
    uint32_t shapes = 0;

    if (block->has_one_call) {
        learn_access(&block->only);
        return block->only.shape;
    }
    for (uint32_t i = weft_warp_index(); i < BATCHES->parts; i += WEFT_WARPS) {
        struct part part = part_at(block, i);
        learn_access(&part);
        weft_sync_warp();
        if (weft_lane_index() == 0)
            keep_part(entry_at(i), &part);
    }
    synchronize();
    for (uint32_t i = 0; i < BATCHES->parts; i++)
        shapes |= entry_at(i)->shape;
    return shapes;
}

/* Only a batch of one part has more than one. */
WEFT_INLINE uint32_t count_chunks(const struct block *block)
{
    struct part part = part_at(block, 0);
    uint64_t bytes = part.end - part.begin;
    uint32_t most = chunk_bytes_of(&part);

    return bytes <= most ? 1 : (uint32_t)((bytes - 1) / 256) / (most / 256) + 1;
}

/* False if the call has failed. */
WEFT_INLINE bool meet(struct block *block, bool is_first, bool has_written)
{
    struct headers headers = { is_first ? parts_of(block) : 1, is_first ? HEADER_LINES : SCALARS };
    enum release release = is_first ? RELEASES_EARLIER_KERNELS : RELEASES_NOTHING;

    block->round++;
    send_headers(block, headers, has_written ? RELEASES_BLOCK : release);
    await_headers(block, headers, true);
    return end_round(block);
}

/* A spilled register would come back from L2, since each acquire empties the block's own cache. */
WEFT_INLINE void park(struct moves *moves, const struct block *block, struct progress progress)
{
    if (weft_lane_index() == 0)
        moves->parked = (struct parked){ progress, block->only.shape, block->only.begin,
                                         block->only.end, block->round };
    weft_sync_warp();
}

WEFT_INLINE struct progress unpark(const struct moves *moves, struct block *block)
{
    weft_sync_warp();
    block->round = moves->parked.round;
    block->only.block = block->index = own_block(block->launch); /* cheaper than to keep it */
    if (block->has_one_call) {
        block->only.shape = moves->parked.shape;
        block->only.begin = moves->parked.begin;
        block->only.end = moves->parked.end;
    }
    return moves->parked.progress;
}

WEFT_INLINE struct progress take_turn(struct block *block, struct moves *moves, struct progress at)
{
    struct part part;

    park(moves, block, at);
    EACH_OWN_PART(part, block)
        work_in_turn((struct turn){ &part, block->round, moves }, at.number, at.chunks);
    at = unpark(moves, block);
    EACH_OWN_PART(part, block)
        copy_in_turn((struct turn){ &part, block->round, moves }, at.number, at.chunks);
    return unpark(moves, block);
}

WEFT_INLINE bool is_last_turn(struct progress at)
{
    return at.number == at.chunks + (at.shapes & GATHERS_SHARES ? 2 : 1);
}

/*
 * The first turn, and the meeting after it. If that shows that more ranks must stage, both are done
 * again. A block on trial stages only the second time, since a block whose trial has failed may
 * already work on the same bytes. Sets @p shapes to the flags that any part then has. False if it
 * has failed.
 */
WEFT_INLINE bool stage_and_meet(struct block *block, struct moves *moves, uint32_t *shapes)
{
    uint32_t needs_repeating = block->is_on_trial ? ANY_STAGES : STAGES_IN_PLACE;
    struct part part;

    *shapes = first_shapes(block);
    WEFT_NOT_UNROLLED
    for (bool is_first = true;; is_first = false) {
        bool stages = *shapes & STAGES_INPUT && !block->is_on_trial;
        if (stages) {
            EACH_OWN_PART(part, block)
                copy_in_turn((struct turn){ &part, block->round, moves }, 1, 1);
            synchronize();
        }
        if (!meet(block, is_first, stages))
            return false;
        if (!is_first)
            return true;
        *shapes = learn_all_access(block);
        if (__builtin_expect(!(*shapes & needs_repeating), true))
            return true;
    }
}

WEFT_INLINE bool needs_no_tiles(const struct part *part)
{
    return !(part->shape & (STAGES_INPUT | ANY_STAGES | GATHERS_SHARES)) &&
           part->end - part->begin <= DIRECT_CHUNK_BYTES;
}

/* The turns of such a part. With their numbers as constants, they take a microsecond less. */
WEFT_INLINE bool finish_without_tiles(struct block *block, struct moves *moves)
{
    struct turn turn = { &block->only, block->round, moves };

    if (!needs_no_tiles(turn.part))
        __builtin_unreachable();
    block->only.shape &= ~(uint32_t)(STAGES_INPUT | ANY_STAGES | GATHERS_SHARES);
    park(moves, block, (struct progress){ 0 });
    if (has_own_work(turn.part))
        work_in_turn(turn, 2, 1);
    else
        copy_in_turn(turn, 2, 1);
    unpark(moves, block);
    if (!(block->only.shape & TOUCHES_PEERS))
        return true;
    synchronize();
    return meet(block, false, block->only.shape & WRITES_OUTPUTS);
}

/* False if it has failed. */
WEFT_INLINE bool run_in_turns(struct block *block, struct moves *moves)
{
    struct progress at = { .number = 2 };

    if (!stage_and_meet(block, moves, &at.shapes))
        return false;
    if (block->only.only_sums_floats && needs_no_tiles(&block->only))
        return finish_without_tiles(block, moves);
    WEFT_NOT_UNROLLED
    for (at.chunks = count_chunks(block);; at.number++) {
        at = take_turn(block, moves, at);

        /* What peers touch in place must stay until all say so, as before a gathering. */
        if (is_last_turn(at) && (at.shapes & GATHERS_SHARES || !(at.shapes & TOUCHES_PEERS)))
            return true;
        synchronize();
        bool has_staged = at.shapes & STAGES_INPUT && at.number <= at.chunks;
        if (!meet(block, false, has_staged || at.shapes & (WRITES_OUTPUTS | GATHERS_SHARES)))
            return false;
        if (is_last_turn(at))
            return true;
    }
}

#endif
