/*
 * Long calls: each block meets its peers at a barrier and reads their inputs. A rank whose input
 * they cannot reach stages it through its scratch, a tile at a time. Between two barriers a block
 * stages one chunk, works on the one before, and with shares gathers the one before that. Where all
 * ranks reach all outputs, each writes its share straight there instead.
 */
#ifndef WEFT_DDA_PULL_H
#define WEFT_DDA_PULL_H

#include "dda/kernels/barrier.h"

#define DIRECT_CHUNK_BYTES (1U << 29)

/* The copies of one turn: reading or gathering first, then staging. */
#define MAX_COPIES (2 * DDA_GPU_MAX_RANKS)

struct moves {
    char *copies[MAX_COPIES][3]; /* a source, and one or two destinations */
    uint32_t bytes[MAX_COPIES];
    char *pointers[2 * DDA_GPU_MAX_RANKS];
    uint32_t count, nfrom, nto;
};

static WEFT_SHARED struct moves shared_moves;

struct pipeline {
    struct peers *peers;
    uint64_t round;
    uint64_t block_bytes;
    uint64_t begin, end; /* of this block's part of that */
    uint32_t chunk, shape;
    bool any_staged, any_direct, writes_outputs;
};

WEFT_INLINE char *input_of(const struct pipeline *pipeline, uint32_t rank)
{
    return (char *)pipeline->peers->values[1][rank]; /* NOLINT(performance-no-int-to-ptr) */
}

WEFT_INLINE char *output_of(const struct pipeline *pipeline, uint32_t rank)
{
    return (char *)pipeline->peers->values[2][rank]; /* NOLINT(performance-no-int-to-ptr) */
}

/* Tiles are numbered by reader, and the one for all readers comes last. */
WEFT_INLINE char *tile_of(call *c, uint32_t rank, uint64_t round, uint32_t number)
{
    return (char *)(scratch_of(c, rank) + 1) + (2 * number + round % 2) * c->tile_bytes;
}

/*
 * Chunks count from 1, so that 0 and below have no bytes. The last shares may be short, or empty.
 */
WEFT_INLINE uint64_t chunk_start(const struct pipeline *pipeline, int32_t chunk)
{
    return chunk < 1 ? pipeline->end : pipeline->begin + (uint64_t)(chunk - 1) * pipeline->chunk;
}

WEFT_INLINE uint32_t chunk_bytes(call *c, const struct pipeline *pipeline, int32_t chunk,
                                 uint32_t owner)
{
    uint64_t end = pipeline->end;

    if (pipeline->shape & DDA_SHARES)
        end = weft_min(end, c->bytes - weft_min(c->bytes, owner * pipeline->block_bytes));
    return (uint32_t)weft_min(pipeline->chunk, end - weft_min(end, chunk_start(pipeline, chunk)));
}

WEFT_INLINE bool has_readers(call *c, const struct pipeline *pipeline, uint32_t rank)
{
    return c->nranks > 1 && sends(c, rank) &&
           (pipeline->shape & DDA_SHARES || !(c->shape & DDA_ONLY_ROOT_RECEIVES) ||
            rank != c->root);
}

/* False if the call has failed. */
WEFT_INLINE bool meet(call *c, struct pipeline *pipeline, uint32_t words, bool has_written)
{
    weft_sync_block();
    pipeline->round++;
    send_headers(c, pipeline->round, words, clean_if_due(c, pipeline->round) || has_written);
    if (!await_headers(c, pipeline->peers, pipeline->round, words))
        pipeline->peers->failed = true;
    if (weft_warp_index() >= HEADER_WARP)
        weft_acquire_polled();
    weft_sync_block();
    return !pipeline->peers->failed;
}

/* Where this rank reads a chunk of @p source, which has been staged in the last round if at all. */
WEFT_INLINE char *chunk_of(call *c, const struct pipeline *pipeline, int32_t chunk, uint32_t source)
{
    bool is_personal = pipeline->shape & DDA_PERSONAL;
    char *input = source == c->rank ? (char *)c->send : input_of(pipeline, source);

    if (input)
        return input + (is_personal ? c->rank * pipeline->block_bytes : 0) +
               chunk_start(pipeline, chunk);
    return tile_of(c, source, pipeline->round, is_personal ? c->rank : c->nranks);
}

WEFT_INLINE void set_copy(struct moves *moves, uint32_t index, char *to, const char *from,
                          uint32_t bytes)
{
    moves->copies[index][0] = (char *)from;
    moves->copies[index][1] = to;
    moves->copies[index][2] = NULL;
    moves->bytes[index] = to == from ? 0 : bytes;
}

WEFT_INLINE bool stages_input(call *c, const struct pipeline *pipeline)
{
    return has_readers(c, pipeline, c->rank) && !c->send_at[0];
}

/* An input that goes whole into the rank's own output gets there as it is staged. */
WEFT_INLINE bool keeps_staged_input(call *c, const struct pipeline *pipeline)
{
    return stages_input(c, pipeline) && receives(c, c->rank) &&
           !(pipeline->shape & (DDA_PERSONAL | DDA_REDUCES));
}

WEFT_INLINE char *output_for(call *c, const struct pipeline *pipeline, int32_t chunk,
                             uint32_t source)
{
    bool has_blocks = pipeline->shape & DDA_SHARES || !(c->shape & DDA_ONLY_ROOT_SENDS);

    return c->recv + chunk_start(pipeline, chunk) +
           (has_blocks ? source * pipeline->block_bytes : 0);
}

WEFT_INLINE void plan_staging(call *c, const struct pipeline *pipeline, struct moves *moves,
                              int32_t chunk, uint32_t distance)
{
    bool is_personal = pipeline->shape & DDA_PERSONAL;
    uint32_t reader = is_personal ? peer_at(c, distance) : c->nranks;
    bool stages = stages_input(c, pipeline) && is_personal == (distance > 0);
    uint32_t index = c->nranks + distance;

    set_copy(moves, index, tile_of(c, c->rank, pipeline->round + 1, reader),
             c->send + (is_personal ? reader * pipeline->block_bytes : 0) +
                 chunk_start(pipeline, chunk),
             stages ? chunk_bytes(c, pipeline, chunk, reader) : 0);
    if (keeps_staged_input(c, pipeline) &&
        output_for(c, pipeline, chunk, c->rank) != moves->copies[index][0])
        moves->copies[index][2] = output_for(c, pipeline, chunk, c->rank);
}

WEFT_INLINE void plan_reading(call *c, const struct pipeline *pipeline, struct moves *moves,
                              int32_t chunk, uint32_t distance)
{
    uint32_t source = peer_at(c, distance);
    bool gathers = pipeline->shape & DDA_SHARES;
    bool reads = receives(c, c->rank) && (gathers ? distance && !pipeline->writes_outputs
                                                  : sends(c, source) && !(c->shape & DDA_REDUCES));

    chunk -= gathers;
    if (!reads || chunk < 1 || (!distance && keeps_staged_input(c, pipeline))) {
        moves->bytes[distance] = 0;
        return;
    }
    set_copy(moves, distance, output_for(c, pipeline, chunk, source),
             gathers ? tile_of(c, source, pipeline->round, c->nranks)
                     : chunk_of(c, pipeline, chunk, source),
             chunk_bytes(c, pipeline, chunk, source));
}

/* This rank's reduction, or its share of a broadcast. Each lane gives the pointers of one rank. */
WEFT_INLINE void plan_own_part(call *c, const struct pipeline *pipeline, struct moves *moves,
                               int32_t chunk, uint32_t distance)
{
    bool shares = pipeline->shape & DDA_SHARES;
    bool only_root = c->shape & DDA_ONLY_ROOT_RECEIVES;
    uint32_t rank = peer_at(c, distance);
    uint32_t nfrom = c->shape & DDA_REDUCES ? c->nranks : 1;
    uint64_t offset = (shares ? c->rank * pipeline->block_bytes : 0) + chunk_start(pipeline, chunk);
    uint32_t nto = 0;

    if (chunk < 1 || (!shares && !(c->shape & DDA_REDUCES && receives(c, c->rank)))) {
        moves->count = 0;
        return;
    }
    if (sends(c, rank))
        moves->pointers[nfrom > 1 ? rank : 0] = chunk_of(c, pipeline, chunk, rank);
    if (pipeline->writes_outputs) {
        nto = only_root ? 1 : c->nranks;
        if (receives(c, rank))
            moves->pointers[nfrom + (only_root ? 0 : distance)] =
                output_of(pipeline, rank) + offset;
    } else if (distance == 0) {
        if (receives(c, c->rank))
            moves->pointers[nfrom + nto++] = c->recv + offset;
        if (shares && !(only_root && c->rank == c->root))
            moves->pointers[nfrom + nto++] = tile_of(c, c->rank, pipeline->round + 1, c->nranks);
    }
    if (distance == 0) {
        moves->count = chunk_bytes(c, pipeline, chunk, c->rank);
        moves->nfrom = nfrom;
        moves->nto = nto;
    }
}

/* The copies are about equally long. Each starts at the warp after the last one's last tile. */
WEFT_INLINE struct weft_warp_group warp_group_for(const struct moves *moves, uint32_t index)
{
    uint32_t tiles = (moves->bytes[index] + WEFT_TILE_BYTES - 1) / WEFT_TILE_BYTES;

    return (struct weft_warp_group){
        (weft_warp_index() + (WEFT_WARPS - 1) * index * (tiles % WEFT_WARPS)) % WEFT_WARPS,
        (uint32_t)weft_min(tiles, WEFT_WARPS)
    };
}

/* An input must not push the tiles that are made of it out of the cache. */
WEFT_INLINE void copy_all(const struct moves *moves, uint32_t nranks)
{
    uint32_t count = 2 * nranks;

    for (uint32_t first = 0; first < count; first += WEFT_WARP) {
        uint32_t own = first + weft_lane_index();
        struct weft_warp_group group = warp_group_for(moves, own < count ? own : 0);
        for (uint64_t mine = weft_ballot(own < count && group.index < group.warps); mine;
             mine &= mine - 1) {
            uint32_t index = first + (uint32_t)__builtin_ctzll(mine);
            weft_copy_with_hint(moves->copies[index], moves->copies[index][2] ? 2 : 1,
                                moves->bytes[index], warp_group_for(moves, index), index >= nranks);
        }
    }
}

/*
 * All that lies between two barriers, with @p chunk the one to stage. That comes last, so that the
 * peers read it while it is still in the cache.
 */
WEFT_INLINE void take_turn(call *c, const struct pipeline *pipeline, struct moves *moves,
                           int32_t chunk)
{
    struct weft_warp_group group = { weft_warp_index(), WEFT_WARPS };

    WEFT_EACH_IN_WARP(distance, weft_warp_index() < 3 ? c->nranks : 0) {
        if (weft_warp_index() == 0)
            plan_staging(c, pipeline, moves, chunk, distance);
        else if (weft_warp_index() == 1)
            plan_reading(c, pipeline, moves, chunk - 1, distance);
        else
            plan_own_part(c, pipeline, moves, chunk - 1, distance);
    }
    weft_sync_block();
    if (moves->count && c->shape & DDA_REDUCES)
        weft_reduce_operands(
            &pipeline->peers->reducer,
            (struct weft_operands){ .pointers = moves->pointers,
                                    .count = moves->count >> __builtin_ctz(c->size),
                                    .nfrom = (uint8_t)moves->nfrom,
                                    .nto = (uint8_t)moves->nto },
            group);
    else if (moves->count)
        weft_copy(moves->pointers, moves->nto, moves->count, group);
    copy_all(moves, c->nranks);
}

WEFT_INLINE void learn_access(call *c, struct pipeline *pipeline)
{
    bool any_staged = false, any_direct = false, any_closed = false;

    WEFT_EACH_IN_WARP(rank, c->nranks) {
        any_direct |= has_readers(c, pipeline, rank) && input_of(pipeline, rank);
        any_staged |= has_readers(c, pipeline, rank) && !input_of(pipeline, rank);
        any_closed |= receives(c, rank) && !output_of(pipeline, rank);
    }
    pipeline->any_direct = weft_ballot(any_direct);
    pipeline->any_staged = weft_ballot(any_staged);
    pipeline->writes_outputs = pipeline->shape & DDA_SHARES && !weft_ballot(any_closed);
}

WEFT_INLINE void take_part(struct pipeline *pipeline, uint64_t block_bytes, uint64_t span)
{
    pipeline->block_bytes = block_bytes;
    pipeline->begin = weft_min(weft_block_index() * span, block_bytes);
    pipeline->end = weft_min(pipeline->begin + span, block_bytes);
}

WEFT_INLINE void give_up_shares(call *c, struct pipeline *pipeline)
{
    pipeline->shape &= ~(uint32_t)(DDA_SHARES | DDA_PERSONAL | DDA_SHARES_IF_DIRECT);
    take_part(pipeline, c->bytes, c->span * c->nranks);
}

WEFT_EARLY_KERNEL(weft_dda_pull, struct dda_arguments, c)
{
    struct pipeline pipeline = { .peers = (struct peers *)&shared_peers,
                                 .chunk = c->chunk_bytes,
                                 .shape = c->shape };
    bool has_met = false;

    pipeline.round = begin_call(c, pipeline.peers);
    take_part(&pipeline, c->block_bytes, c->span);
    if (c->shape & DDA_SHARES_IF_DIRECT && c->rank != c->root && !c->send_at[0])
        give_up_shares(c, &pipeline);
    /* Turn 0 only asks how the ranks can be reached, for a call whose shape depends on that. */
    for (int32_t chunk = !(pipeline.shape & DDA_SHARES_IF_DIRECT);; chunk++) {
        bool stages = chunk && stages_input(c, &pipeline);
        bool gathers = pipeline.shape & DDA_SHARES && !pipeline.writes_outputs;
        if (stages || chunk > 1)
            take_turn(c, &pipeline, (struct moves *)&shared_moves, chunk);
        bool is_last =
            chunk > 1 + gathers && chunk_start(&pipeline, chunk - gathers) >= pipeline.end;
        bool uses_tiles = pipeline.any_staged || gathers;

        /* What peers touch in place must stay until all say so, as a gathered share already has. */
        if (is_last && (gathers || !(pipeline.any_direct || pipeline.writes_outputs)))
            break;
        if (has_met && !uses_tiles && !is_last)
            weft_sync_block();
        else if (!meet(c, &pipeline, has_met ? HEADER_SCALAR : HEADER_WORDS,
                       stages || (chunk > 1 && pipeline.shape & DDA_SHARES)))
            return;
        if (is_last)
            break;
        if (has_met)
            continue;
        has_met = true;
        learn_access(c, &pipeline);
        if (!pipeline.any_staged && (pipeline.writes_outputs || !(pipeline.shape & DDA_SHARES))) {
            pipeline.chunk = DIRECT_CHUNK_BYTES;
        } else if (!chunk) {
            give_up_shares(c, &pipeline);
            learn_access(c, &pipeline);
            chunk = pipeline.any_staged; /* a rank that must stage has known, and has begun */
        }
    }
    if (weft_thread_index() == 0)
        scratch_of(c, c->rank)->round = pipeline.round;
}

#endif
