/*
 * Long calls: each block meets its peers at a barrier and reads their inputs. A rank whose input
 * they cannot reach stages it through its scratch, a tile at a time. Where all ranks reach all
 * outputs, each writes its share of a result, or its input to a gather, straight there.
 */
#ifndef WEFT_DDA_PULL_H
#define WEFT_DDA_PULL_H

#include "dda/kernels/barrier.h"
#include "dda/kernels/turn.h"

/* How the ranks' buffers can be reached, as flags of a part. Every lane of a warp calls it. */
WEFT_INLINE uint32_t access_of(const struct part *part)
{
    const char *of_root = buffer_of(part, OUTPUTS, part->call->root);
    bool any_stages = false, any_is_read = false, any_is_closed = false;

    WEFT_NOT_UNROLLED
    WEFT_EACH_IN_WARP(rank, part->launch->nranks) {
        const char *output = buffer_of(part, OUTPUTS, rank);
        bool is_exposed = buffer_of(part, INPUTS, rank) != NULL;
        any_is_read |= has_readers(part, rank) && is_exposed;
        any_stages |= has_readers(part, rank) && !is_exposed;
        any_is_closed |=
            receives(part, rank) && (!output || weft_phase_of(output) != weft_phase_of(of_root));
    }
    uint32_t access = weft_ballot(any_stages) ? ANY_STAGES : 0;
    bool would_write = part->shape & DDA_SHARES || (part->shape & DDA_PUSHES_IF_DIRECT && !access);

    if (would_write && !weft_ballot(any_is_closed))
        return access | WRITES_OUTPUTS | TOUCHES_PEERS;
    return access | (part->shape & DDA_SHARES ? GATHERS_SHARES : 0) |
           (weft_ballot(any_is_read) ? TOUCHES_PEERS : 0);
}

/* A rank that must stage has given up its share beforehand, and has staged for one shot. */
WEFT_INLINE void learn_access(struct part *part)
{
    uint32_t access = access_of(part);

    if (part->shape & DDA_SHARES_IF_DIRECT && access & (ANY_STAGES | GATHERS_SHARES)) {
        give_up_shares(part);
        access = access_of(part);
    }
    part->shape |= access;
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
        moves->parked = (struct parked){ progress,          block->only.shape, block->is_on_trial,
                                         block->only.begin, block->only.end,   block->round };
    weft_sync_warp();
}

WEFT_INLINE struct progress unpark(const struct moves *moves, struct block *block)
{
    weft_sync_warp();
    block->round = moves->parked.round;
    if (block->has_one_call) {
        block->only.shape = moves->parked.shape;
        block->only.begin = moves->parked.begin;
        block->only.end = moves->parked.end;
    } else {
        block->is_on_trial = moves->parked.is_on_trial;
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

WEFT_INLINE bool stages_in(const struct block *block, struct progress at)
{
    return first_shapes(block) & STAGES_INPUT && at.number <= at.chunks;
}

WEFT_INLINE bool is_last_turn(struct progress at)
{
    return at.number == at.chunks + (at.shapes & GATHERS_SHARES ? 2 : 1);
}

/* False if it has failed. */
WEFT_INLINE bool run_in_turns(struct block *block, struct moves *moves)
{
    WEFT_NOT_UNROLLED
    for (struct progress at = { .number = 1, .chunks = 1 };; at.number++) {
        if (at.number > 1 || stages_in(block, at)) {
            at = take_turn(block, moves, at);
            /* What peers touch in place must stay until all say so, as before a gathering. */
            if (is_last_turn(at) && (at.shapes & GATHERS_SHARES || !(at.shapes & TOUCHES_PEERS)))
                return true;
            synchronize();
        }
        if (!meet(block, at.number == 1,
                  stages_in(block, at) || at.shapes & (WRITES_OUTPUTS | GATHERS_SHARES)))
            return false;
        if (is_last_turn(at))
            return true;
        if (at.number == 1) {
            at.shapes = learn_all_access(block);
            at.chunks = count_chunks(block);
        }
    }
}

#endif
