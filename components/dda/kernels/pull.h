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
    const char *of_root = buffer_of(part, OUTPUTS, CALL_OF(part).root);
    bool any_stages = false, any_is_read = false, any_is_closed = false;

    WEFT_EACH_IN_WARP(rank, LAUNCH->nranks) {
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
        weft_sync_warp();
        if (weft_lane_index() == 0)
            give_up_shares(part);
        weft_sync_warp();
        access = access_of(part);
    }
    weft_sync_warp();
    if (weft_lane_index() == 0)
        part->shape |= access;
}

/* The flags that any of the first @p count parts has, and that are the same on all ranks. */
WEFT_INLINE uint32_t agreed_shapes(uint32_t count)
{
    uint32_t shapes = 0;

    for (uint32_t i = 0; i < count; i++)
        shapes |= BATCH->parts[i].shape;
    return shapes & ~(uint32_t)STAGES_INPUT;
}

/* Only a batch of one part has more than one. */
WEFT_INLINE uint32_t count_chunks(void)
{
    uint64_t bytes = BATCH->parts->end - BATCH->parts->begin;
    uint32_t most = chunk_bytes_of(BATCH->parts);

    return bytes <= most ? 1 : (uint32_t)((bytes - 1) / 256) / (most / 256) + 1;
}

/** Where a block is in a batch. */
struct pipeline {
    uint64_t round; /* the last */
    uint32_t parts, chunks, shapes;
};

/* False if the call has failed. */
WEFT_INLINE bool meet_first(struct pipeline *pipeline)
{
    struct headers headers = { ++pipeline->round, 0, BATCH->proposed, true };

    send_headers(headers, BATCH->shapes & STAGES_INPUT);
    pipeline->parts = agree_on_batch(pipeline->round);
    weft_sync_warp();
    weft_sync_block();
    if (BATCH->failed)
        return false;
    release_stream_if_last(pipeline->parts);
    for (uint32_t i = weft_warp_index(); i < pipeline->parts; i += WEFT_WARPS)
        learn_access(&BATCH->parts[i]);
    weft_sync_block();
    pipeline->shapes = agreed_shapes(pipeline->parts);
    pipeline->chunks = count_chunks();
    return true;
}

/* Likewise. */
WEFT_INLINE bool meet_again(struct pipeline *pipeline, bool releases)
{
    struct headers headers = { ++pipeline->round, 0, 1, false };

    send_headers(headers, releases);
    if (!await_headers(headers))
        BATCH->failed = true;
    weft_sync_warp();
    weft_sync_block();
    return !BATCH->failed;
}

/* Returns how many parts it has run, or 0 if it has failed. */
WEFT_INLINE uint32_t run_in_turns(uint64_t *round, struct moves *moves)
{
    struct pipeline pipeline = { .round = *round, .parts = BATCH->proposed, .chunks = 1 };
    const struct part *part;

    for (uint32_t number = 1;; number++) {
        bool stages = BATCH->shapes & STAGES_INPUT && number <= pipeline.chunks;
        bool gathers = pipeline.shapes & GATHERS_SHARES;
        bool is_last = number == pipeline.chunks + 1 + gathers;

        if (number > 1 || stages) {
            EACH_OWN_PART(part, pipeline.parts)
                take_turn((struct turn){ part, pipeline.round, moves }, number, pipeline.chunks);
            /* What peers touch in place must stay until all say so, as before a gathering. */
            if (is_last && (gathers || !(pipeline.shapes & TOUCHES_PEERS)))
                break;
            weft_sync_warp();
            weft_sync_block();
        }
        bool has_written = stages || pipeline.shapes & (WRITES_OUTPUTS | GATHERS_SHARES);
        if (number == 1 ? !meet_first(&pipeline) : !meet_again(&pipeline, has_written))
            return 0;
        if (is_last)
            break;
    }
    *round = pipeline.round;
    return pipeline.parts;
}

#endif
