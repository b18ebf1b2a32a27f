/*
 * What a long call moves between two barriers. Chunks count from 1. In turn n a block stages chunk
 * n, works on chunk n - 1, and gathers the other ranks' shares of chunk n - 2.
 */
#ifndef WEFT_DDA_TURN_H
#define WEFT_DDA_TURN_H

#include "dda/kernels/part.h"

#define DIRECT_CHUNK_BYTES (1U << 29)

/** How far a block has come with its batch. */
struct progress {
    uint32_t number, chunks; /* the turn, and those with new data */
    uint32_t shapes;         /* the flags that any part has */
};

/** What a warp keeps out of its registers while it moves data. */
struct parked {
    struct progress progress;
    uint32_t shape;
    uint64_t begin, end, round;
};

/** One warp's, in shared memory. Each lane fills in the entries of one rank. */
struct moves {
    char *copies[DDA_GPU_MAX_RANKS][3]; /* a source, and one or two destinations */
    uint32_t bytes[DDA_GPU_MAX_RANKS];
    char *pointers[2 * DDA_GPU_MAX_RANKS]; /* of the rank's own work */
    struct parked parked;
};

struct turn {
    const struct part *part;
    uint64_t round; /* the last */
    struct moves *moves;
};

WEFT_INLINE uint32_t own_rank(struct turn turn)
{
    return turn.part->launch->rank;
}

WEFT_INLINE uint32_t rank_count(struct turn turn)
{
    return turn.part->launch->nranks;
}

/* A part with nothing to wait for between its chunks has long ones. */
WEFT_INLINE uint32_t chunk_bytes_of(const struct part *part)
{
    bool uses_tiles = part->shape & (STAGES_INPUT | ANY_STAGES | GATHERS_SHARES);

    return uses_tiles ? turn_bytes(part) : DIRECT_CHUNK_BYTES;
}

struct chunk {
    uint64_t start;
    uint32_t bytes;
};

/* Chunk @p number of what is meant for @p owner. The last shares may be short, or empty. */
WEFT_INLINE struct chunk chunk_at(struct turn turn, uint32_t number, uint32_t owner)
{
    const struct part *part = turn.part;
    uint32_t most = chunk_bytes_of(part);
    uint64_t start = part->begin + (uint64_t)(number - 1) * most;
    uint64_t end = part->end;

    if (part->shape & DDA_SHARES) {
        uint64_t all = part->call->bytes;
        end = weft_min(end, all - weft_min(all, owner * part->call->cut.block_bytes));
    }
    return (struct chunk){ start, (uint32_t)weft_min(most, end - weft_min(end, start)) };
}

/*
 * Tiles are numbered by reader, and the one for all readers comes last. Data lies in one with the
 * phase that it has at the address @p like, so that few moves have to shift it.
 */
WEFT_INLINE char *tile_of(struct turn turn, uint32_t rank, uint64_t round, uint32_t number,
                          uint64_t like)
{
    char *tiles = (char *)((struct dda_ipc_scratch *)turn.part->launch->scratches[rank] +
                           turn.part->launch->max_blocks);
    uint32_t index = 2 * (turn.part->block * (rank_count(turn) + 1U) + number) + round % 2;

    return tiles + (index * (turn.part->launch->tile_bytes + DDA_TILE_PADDING) + turn.part->place +
                    turn.part->number * DDA_PART_PADDING + (uint32_t)like % 16);
}

/* Of a buffer that is not, a header has only the phase. */
WEFT_INLINE bool is_exposed(uint64_t address)
{
    return address >= 16;
}

WEFT_INLINE char *output_of(const struct part *part, uint32_t rank)
{
    return (char *)contents_of(part, OUTPUTS)[rank]; /* NOLINT(performance-no-int-to-ptr) */
}

/* Where this rank reads a chunk of @p source, which has been staged in the last round if at all. */
WEFT_INLINE char *input_at(struct turn turn, uint32_t source, uint64_t start)
{
    bool is_personal = turn.part->shape & DDA_PERSONAL;
    uint64_t input = source == own_rank(turn) ? (uintptr_t)turn.part->call->send
                                              : contents_of(turn.part, INPUTS)[source];
    uint64_t chunk =
        input + (is_personal ? own_rank(turn) * turn.part->call->cut.block_bytes : 0) + start;

    bool is_staged =
        !is_exposed(input) || (turn.part->shape & STAGES_IN_PLACE && source != own_rank(turn) &&
                               input == contents_of(turn.part, OUTPUTS)[source]);

    if (!(turn.part->shape & ANY_STAGES) || !is_staged)
        return (char *)chunk; /* NOLINT(performance-no-int-to-ptr) */
    return tile_of(turn, source, turn.round, is_personal ? own_rank(turn) : rank_count(turn),
                   chunk);
}

/* Where in an output what comes from @p source begins. */
WEFT_INLINE uint64_t block_offset(struct turn turn, uint32_t source)
{
    uint32_t shape = turn.part->shape;
    bool has_blocks = shape & DDA_SHARES || !(shape & (DDA_REDUCES | DDA_ONLY_ROOT_SENDS));

    return has_blocks ? source * turn.part->call->cut.block_bytes : 0;
}

WEFT_INLINE char *own_output(struct turn turn, uint32_t source, uint64_t start)
{
    return turn.part->call->recv + block_offset(turn, source) + start;
}

/* An input that goes whole into the rank's own output gets there as it is staged, if both lie
 * alike. */
WEFT_INLINE bool keeps_staged_input(struct turn turn)
{
    uint32_t shape = turn.part->shape;

    return shape & STAGES_INPUT && !(shape & (DDA_PERSONAL | DDA_REDUCES)) &&
           receives(turn.part, own_rank(turn)) &&
           weft_phase_of(own_output(turn, own_rank(turn), 0)) ==
               weft_phase_of(turn.part->call->send);
}

/* A root that alone receives needs its share in no tile. */
WEFT_INLINE bool share_has_readers(struct turn turn)
{
    return !(turn.part->shape & DDA_ONLY_ROOT_RECEIVES) || !receives(turn.part, own_rank(turn));
}

/* Ranks and their blocks begin with different peers, so that all links are in use at once. */
WEFT_INLINE uint32_t rank_at(struct turn turn, uint32_t index)
{
    uint32_t of_block = turn.part->block & ((1U << turn.part->launch->log_ranks) - 1);
    uint32_t nranks = rank_count(turn);

    return wrap(wrap(own_rank(turn) + wrap(of_block, nranks), nranks) + index, nranks);
}

WEFT_INLINE void set_copy(struct moves *moves, uint32_t index, char *to, const char *from,
                          uint32_t bytes)
{
    moves->copies[index][0] = (char *)from;
    moves->copies[index][1] = to;
    moves->copies[index][2] = NULL;
    moves->bytes[index] = to == from ? 0 : bytes;
}

WEFT_INLINE void plan_staging(struct turn turn, uint32_t number, uint32_t index)
{
    bool is_personal = turn.part->shape & DDA_PERSONAL;
    uint32_t reader = rank_at(turn, index);
    struct chunk chunk = chunk_at(turn, number, reader);
    const char *from = turn.part->call->send + chunk.start +
                       (is_personal ? reader * turn.part->call->cut.block_bytes : 0);
    char *output = own_output(turn, own_rank(turn), chunk.start);

    set_copy(turn.moves, index,
             tile_of(turn, own_rank(turn), turn.round + 1, is_personal ? reader : rank_count(turn),
                     (uintptr_t)from),
             from, is_personal == (reader != own_rank(turn)) ? chunk.bytes : 0);
    if (keeps_staged_input(turn) && output != from)
        turn.moves->copies[index][2] = output;
}

WEFT_INLINE void plan_reading(struct turn turn, uint32_t number, uint32_t index)
{
    bool gathers = turn.part->shape & GATHERS_SHARES;
    uint32_t source = rank_at(turn, index);
    struct chunk chunk = chunk_at(turn, number, source);
    bool is_there = gathers || keeps_staged_input(turn);

    if ((source == own_rank(turn) && is_there) || (!gathers && !sends(turn.part, source)))
        chunk.bytes = 0;
    set_copy(turn.moves, index, own_output(turn, source, chunk.start),
             gathers ? tile_of(turn, source, turn.round, rank_count(turn),
                               contents_of(turn.part, OUTPUTS)[source])
                     : input_at(turn, source, chunk.start),
             chunk.bytes);
}

/* The copies are about equally long. Each starts at the warp after the last one's last tile. */
WEFT_INLINE struct weft_warp_group warps_of_copy(struct turn turn, uint32_t index)
{
    struct weft_warp_group all = turn.part->warps;
    uint32_t tiles = (turn.moves->bytes[index] + WEFT_TILE_BYTES - 1) / WEFT_TILE_BYTES;
    uint32_t turned = all.index + (all.warps - 1) * index * tiles;

    return (struct weft_warp_group){ all.warps == WEFT_WARPS ? turned % WEFT_WARPS
                                                             : turned % all.warps,
                                     (uint32_t)weft_min(tiles, all.warps) };
}

/* Do one copy for each rank. An input must not push its own tiles out of the cache. */
WEFT_INLINE void copy_chunks(struct turn turn, uint32_t number, bool stages)
{
    struct moves *moves = turn.moves;
    uint32_t nranks = rank_count(turn);

    for (uint32_t first = 0; first < nranks; first += WEFT_WARP) {
        uint32_t own = first + weft_lane_index();
        struct weft_warp_group group = { 0, 0 };

        weft_sync_warp();
        if (own < nranks) {
            if (stages)
                plan_staging(turn, number, own);
            else
                plan_reading(turn, number, own);
            group = warps_of_copy(turn, own);
        }
        weft_sync_warp();
        for (uint64_t left = weft_ballot(group.index < group.warps); left; left &= left - 1) {
            uint32_t index = first + (uint32_t)__builtin_ctzll(left);
            weft_copy_with_hint(moves->copies[index], moves->copies[index][2] ? 2 : 1,
                                moves->bytes[index], warps_of_copy(turn, index), stages);
        }
    }
}

/* List where the rank's own work goes, from @p to on. Returns how many places that is. */
WEFT_INLINE uint32_t plan_destinations(struct turn turn, uint64_t start, const char *from,
                                       char **to)
{
    const struct part *part = turn.part;
    char *output = own_output(turn, own_rank(turn), start);
    uint64_t offset = block_offset(turn, own_rank(turn)) + start;

    if (part->shape & WRITES_OUTPUTS && part->shape & DDA_ONLY_ROOT_RECEIVES) {
        to[0] = output_of(part, part->call->root) + offset;
        return 1;
    }
    if (part->shape & WRITES_OUTPUTS) {
        WEFT_EACH_IN_WARP(index, rank_count(turn)) {
            uint32_t rank = wrap(own_rank(turn) + 1 + index, rank_count(turn));
            to[index] = output_of(part, rank) + offset;
        }
        return rank_count(turn) - (output == from); /* this rank's own comes last */
    }
    if (!(part->shape & DDA_SHARES) || !share_has_readers(turn)) {
        to[0] = output;
        return 1;
    }
    to[0] = tile_of(turn, own_rank(turn), turn.round + 1, rank_count(turn),
                    contents_of(part, OUTPUTS)[own_rank(turn)]);
    to[1] = output;
    return receives(part, own_rank(turn)) ? 2 : 1;
}

/* The rank's reduction, its share of a broadcast, or the input that it writes to the others. */
WEFT_INLINE void do_own_work(struct turn turn, uint32_t number)
{
    const struct part *part = turn.part;
    struct chunk chunk = chunk_at(turn, number, own_rank(turn));
    char **pointers = turn.moves->pointers;

    weft_sync_warp();
    if (part->shape & DDA_REDUCES) {
        WEFT_EACH_IN_WARP(rank, rank_count(turn))
            pointers[rank] = input_at(turn, rank, chunk.start);
        uint32_t nto = plan_destinations(turn, chunk.start, NULL, pointers + rank_count(turn));
        weft_sync_warp();
        struct weft_reducer reducer = reducer_of(part);
        weft_reduce_operands(&reducer,
                             (struct weft_operands){ .pointers = pointers,
                                                     .count = chunk.bytes >> part->call->log_size,
                                                     .nfrom = (uint8_t)rank_count(turn),
                                                     .nto = (uint8_t)nto,
                                                     .is_common_sum = part->only_sums_floats },
                             part->warps);
        return;
    }
    char *from =
        input_at(turn, part->shape & DDA_SHARES ? part->call->root : own_rank(turn), chunk.start);
    uint32_t nto = plan_destinations(turn, chunk.start, from, pointers + 1);
    pointers[0] = from;
    weft_sync_warp();
    weft_copy(pointers, nto, nto ? chunk.bytes : 0, part->warps);
}

WEFT_INLINE bool has_own_work(const struct part *part)
{
    return part->shape & (DDA_SHARES | WRITES_OUTPUTS) ||
           (part->shape & DDA_REDUCES && receives(part, part->launch->rank));
}

WEFT_INLINE void work_in_turn(struct turn turn, uint32_t number, uint32_t chunks)
{
    if (has_own_work(turn.part) && number > 1 && number - 1 <= chunks)
        do_own_work(turn, number - 1);
}

/* Staging comes last, so that the peers read it while it is still in the cache. */
WEFT_INLINE void copy_in_turn(struct turn turn, uint32_t number, uint32_t chunks)
{
    uint32_t shape = turn.part->shape;
    bool reads =
        receives(turn.part, own_rank(turn)) && (shape & GATHERS_SHARES || !has_own_work(turn.part));
    uint32_t lag = shape & GATHERS_SHARES ? 2 : 1;

    WEFT_NOT_UNROLLED
    for (uint32_t stages = 0; stages < 2; stages++) {
        uint32_t chunk = stages ? number : number - lag;
        if ((stages ? shape & STAGES_INPUT : reads) && chunk - 1 < chunks)
            copy_chunks(turn, chunk, stages);
    }
}

#endif
