/*
 * Long calls: each block meets its twins and reads their inputs. A rank whose input the peers
 * cannot reach stages it through its board, a tile per round. Nobody writes another rank's buffers.
 */
#ifndef WEFT_GPU_PULL_H
#define WEFT_GPU_PULL_H

#include "common/gpu/kernels/meeting.h"

#define DIRECT_CHUNK_BYTES (1U << 29)

struct walk {
    struct meeting *meeting;
    uint64_t round;
    uint64_t at, end; /* within what goes from one rank to one other */
    uint64_t chunk;
    bool any_staged, any_direct;
};

/* Tiles are numbered by reader, and the one for all readers comes last. */
INLINE char *tile_of(call *c, uint32_t rank, uint64_t round, uint32_t number)
{
    return (char *)(board_of(c, rank) + 1) + (2 * number + round % 2) * c->tile_bytes;
}

/* The last shares of two shots may be short, or empty. */
INLINE uint32_t chunk_bytes(call *c, const struct walk *walk, uint32_t owner)
{
    uint64_t end = walk->end;

    if (c->shape & GPU_TWO_SHOT)
        end = smaller(end, c->bytes - smaller(c->bytes, owner * c->block_bytes));
    return (uint32_t)smaller(walk->chunk, end - smaller(end, walk->at));
}

INLINE bool has_readers(call *c, uint32_t rank)
{
    return sends(c, rank) &&
           (c->shape & GPU_TWO_SHOT || !(c->shape & GPU_ONLY_ROOT_RECEIVES) || rank != c->root);
}

/* False if the call has failed. */
INLINE bool meet(call *c, struct walk *walk, bool has_written)
{
    sync_block();
    walk->round++;
    send_headers(c, walk->round, clean_if_due(c, walk->round) || has_written);
    await_headers(c, walk->meeting, walk->round, true);
    sync_block();
    return !walk->meeting->failed;
}

INLINE void set_span(struct meeting *meeting, uint32_t index, struct span span)
{
    span.bytes = span.to == span.from ? 0 : span.bytes;
    meeting->spans[index] = span;
    if (is_ragged(span))
        meeting->ragged = true;
}

INLINE const char *address_of(const struct meeting *meeting, uint32_t rank)
{
    uint64_t address = meeting->addresses[rank][0] | (uint64_t)meeting->addresses[rank][1] << 32;
    return (const char *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Where this rank reads the current chunk of @p source. */
INLINE const char *chunk_of(call *c, const struct walk *walk, uint32_t source)
{
    const char *input = source == c->rank ? c->send : address_of(walk->meeting, source);

    if (input)
        return input + input_for(c, c->rank) + walk->at;
    return tile_of(c, source, walk->round, c->shape & GPU_PERSONAL ? c->rank : c->nranks);
}

/* Each of these three fills in the spans of one copy, and returns how many there are. */

INLINE uint32_t plan_staging(call *c, const struct walk *walk)
{
    uint32_t count = c->shape & GPU_PERSONAL ? c->nranks - 1U : 1;

    EACH_OF(i, count) {
        uint32_t reader = c->shape & GPU_PERSONAL ? peer_at(c, i + 1) : c->nranks;
        set_span(walk->meeting, i,
                 (struct span){ tile_of(c, c->rank, walk->round + 1, reader),
                                c->send + input_for(c, reader) + walk->at,
                                chunk_bytes(c, walk, reader) });
    }
    return count;
}

INLINE uint32_t plan_reading(call *c, const struct walk *walk)
{
    uint32_t count = c->shape & GPU_ONLY_ROOT_SENDS ? 1 : c->nranks;

    EACH_OF(i, count) {
        uint32_t source = c->shape & GPU_ONLY_ROOT_SENDS ? c->root : peer_at(c, i);
        const char *from = c->shape & GPU_TWO_SHOT ? tile_of(c, source, walk->round, c->nranks)
                                                   : chunk_of(c, walk, source);
        set_span(walk->meeting, i,
                 (struct span){ c->recv + output_from(c, source) + walk->at, from,
                                chunk_bytes(c, walk, source) });
    }
    return count;
}

INLINE void plan_reduction(call *c, const struct walk *walk)
{
    struct gpu_reduction *reduction = &walk->meeting->reduction;

    EACH_OF(source, c->nranks) {
        reduction->operands[source].data = chunk_of(c, walk, source);
        if ((uintptr_t)reduction->operands[source].data % 16)
            walk->meeting->ragged = true;
    }
    if (thread_index() == 0) {
        reduction->to = c->shape & GPU_TWO_SHOT ? tile_of(c, c->rank, walk->round + 1, c->nranks)
                                                : c->recv + walk->at;
        reduction->count = chunk_bytes(c, walk, c->rank) / c->size;
    }
}

INLINE void learn_access(call *c, struct walk *walk)
{
    for (uint32_t rank = 0; rank < c->nranks; rank++) {
        walk->any_direct |= has_readers(c, rank) && address_of(walk->meeting, rank);
        walk->any_staged |= has_readers(c, rank) && !address_of(walk->meeting, rank);
    }
    if (!walk->any_staged && !(c->shape & GPU_TWO_SHOT))
        walk->chunk = DIRECT_CHUNK_BYTES;
}

/* The meeting's tables are rewritten only after a synchronization that follows their last use. */
INLINE bool pull_chunk(call *c, struct walk *walk, bool is_first)
{
    struct meeting *meeting = walk->meeting;
    bool stages = has_readers(c, c->rank) && !c->send_at[0] && c->nranks > 1;

    if (stages) {
        sync_block();
        uint32_t count = plan_staging(c, walk);
        sync_block();
        move_spans(meeting->spans, count, meeting->ragged);
    }
    if (!is_first && !walk->any_staged)
        sync_block();
    else if (!meet(c, walk, stages))
        return false;
    if (is_first)
        learn_access(c, walk);

    if (c->shape & GPU_REDUCES && (c->shape & GPU_TWO_SHOT || receives(c, c->rank))) {
        plan_reduction(c, walk);
        sync_block();
        reduce(&meeting->reduction, !meeting->ragged, false);
    }
    if (c->shape & GPU_TWO_SHOT && !meet(c, walk, true))
        return false;
    if (receives(c, c->rank) && (c->shape & GPU_TWO_SHOT || !(c->shape & GPU_REDUCES))) {
        uint32_t count = plan_reading(c, walk);
        sync_block();
        move_spans(meeting->spans, count, meeting->ragged);
    }
    return true;
}

KERNEL weft_dda_pull_1(struct gpu_dda_arguments arguments);
KERNEL weft_dda_pull_1(struct gpu_dda_arguments arguments)
{
    call *c = &arguments;
    struct walk walk = { .meeting = (struct meeting *)&shared_meeting, .chunk = c->tile_bytes };

    walk.round = open_meeting(c, walk.meeting);
    walk.at = block_index() * c->span;
    walk.end = smaller(walk.at + c->span, c->block_bytes);
    for (bool is_first = true; is_first || walk.at < walk.end;
         is_first = false, walk.at += walk.chunk)
        if (!pull_chunk(c, &walk, is_first))
            return;
    /* An input that is read in place must stay until all say so, as a share already has. */
    if (walk.any_direct && !(c->shape & GPU_TWO_SHOT))
        meet(c, &walk, false);
    if (thread_index() == 0)
        board_of(c, c->rank)->round = walk.round;
}

#endif
