/*
 * A batch is a block's parts of the calls that share its rounds. Each rank proposes as many of its
 * launch's next calls as fit, and says so in its first header. All then go on with the fewest.
 * What a rank has sent for the others is dropped, and sent again with the next batch.
 */
#ifndef WEFT_DDA_BATCH_H
#define WEFT_DDA_BATCH_H

#include <weft/device/flags.h>
#include <weft/device/reduce.h>

#include "dda/kernels/arguments.h"

/* What a part or a batch turns out to need. They follow the flags of a call's shape. */
enum {
    STAGES_INPUT = 1 << 9, /* this rank does */
    ANY_STAGES = 1 << 10,
    WRITES_OUTPUTS = 1 << 11, /* those of other ranks */
    GATHERS_SHARES = 1 << 12,
    TOUCHES_PEERS = 1 << 13, /* some rank uses another's buffer where it lies */
};

struct part {
    uint64_t begin, end; /* in what one rank has for another */
    uint32_t place;      /* in the bank's lines, or in each tile */
    uint32_t room;       /* that it takes there */
    uint32_t shape;
    uint32_t call;
};

enum header_value {
    SCALARS,
    INPUTS,
    OUTPUTS,
    HEADER_VALUES,
};

struct batch {
    struct dda_arguments launch; /* here, the compiler keeps none of it in registers for long */
    struct part parts[DDA_MAX_CALLS];
    uint64_t values[HEADER_VALUES][DDA_HEADERS]; /* by header_index() */
    uint32_t proposals[DDA_GPU_MAX_RANKS];
    uint32_t proposed; /* parts */
    uint32_t room;     /* of all those */
    uint32_t shapes;   /* the flags that any part has */
    uint32_t has_more; /* calls follow those */
    uint32_t failed;
};

static WEFT_SHARED struct batch shared_batch;

#define BATCH ((struct batch *)&shared_batch)
#define LAUNCH ((const struct dda_arguments *)&BATCH->launch)
#define CALL_OF(part) (LAUNCH->calls[(part)->call])

WEFT_INLINE uint32_t header_index(uint32_t part, uint32_t rank)
{
    return (part << LAUNCH->log_ranks) + rank;
}

WEFT_INLINE uint32_t wrap(uint32_t number, uint32_t count)
{
    return number < count ? number : number - count;
}

/* The grid begins at the first call's first block. */
WEFT_INLINE uint32_t own_block(void)
{
    return wrap(LAUNCH->calls[0].first_block + weft_block_index(), LAUNCH->max_blocks);
}

WEFT_INLINE struct dda_ipc_scratch *scratch_of(uint32_t rank)
{
    return (struct dda_ipc_scratch *)LAUNCH->scratches[rank] + own_block();
}

WEFT_INLINE bool sends(const struct part *part, uint32_t rank)
{
    return !(part->shape & DDA_ONLY_ROOT_SENDS) || rank == CALL_OF(part).root;
}

WEFT_INLINE bool receives(const struct part *part, uint32_t rank)
{
    return !(part->shape & DDA_ONLY_ROOT_RECEIVES) || rank == CALL_OF(part).root;
}

WEFT_INLINE bool has_readers(const struct part *part, uint32_t rank)
{
    bool alone_receives = part->shape & DDA_ONLY_ROOT_RECEIVES && rank == CALL_OF(part).root;

    return LAUNCH->nranks > 1 && sends(part, rank) && (part->shape & DDA_SHARES || !alone_receives);
}

/* What a block stages for each reader in one turn. */
WEFT_INLINE uint32_t turn_bytes(const struct part *part)
{
    uint32_t grains = CALL_OF(part).turn_grains;

    return grains ? grains * DDA_TURN_GRAIN : LAUNCH->tile_bytes;
}

/* The block's place among those of the part's call, which may lie outside them. */
WEFT_INLINE uint32_t position_in(const struct part *part)
{
    return wrap(own_block() + LAUNCH->max_blocks - CALL_OF(part).first_block, LAUNCH->max_blocks);
}

WEFT_INLINE void take_span(struct part *part, uint64_t span)
{
    uint64_t all = part->shape & DDA_SHARES ? CALL_OF(part).block_bytes : CALL_OF(part).bytes;

    part->begin = weft_min(position_in(part) * span, all);
    part->end = weft_min(part->begin + span, all);
}

WEFT_INLINE void give_up_shares(struct part *part)
{
    part->shape &= ~(uint32_t)(DDA_SHARES | DDA_PERSONAL | DDA_SHARES_IF_DIRECT);
    take_span(part, 16ULL * CALL_OF(part).span_vectors * LAUNCH->nranks);
}

/* The lines of one source. */
WEFT_INLINE uint32_t line_room(const struct part *part)
{
    return ((uint32_t)(part->end - part->begin) + 15) / 16 * 16;
}

/* Returns the room that it needs, which is the same on all ranks. */
WEFT_INLINE uint64_t make_part(struct part *part)
{
    uint64_t span = 16ULL * CALL_OF(part).span_vectors;

    part->shape = CALL_OF(part).shape;
    take_span(part, span);
    if (part->shape & DDA_IN_LINES)
        return line_room(part) * (part->shape & DDA_ONLY_ROOT_SENDS ? 1U : LAUNCH->nranks);

    bool is_exposed = CALL_OF(part).send_exposure != DDA_NOT_EXPOSED;
    if (part->shape & DDA_SHARES_IF_DIRECT) {
        span *= LAUNCH->nranks;
        if (!is_exposed)
            give_up_shares(part);
    }
    if (!is_exposed && has_readers(part, LAUNCH->rank))
        part->shape |= STAGES_INPUT;
    return span;
}

/* One thread does it. A part that takes several turns has a batch to itself. */
WEFT_INLINE void propose_batch(uint32_t call)
{
    uint32_t count = 0, used = 0, shapes = 0;

    for (bool is_full = false; call < LAUNCH->ncalls && !is_full; call++) {
        struct part part = { .place = used, .call = call };
        if (position_in(&part) >= CALL_OF(&part).blocks)
            continue;
        uint64_t room = make_part(&part);
        uint32_t most = part.shape & DDA_IN_LINES ? DDA_FLAGGED_BYTES : turn_bytes(&part);
        if (count && (used + room > most || (part.shape ^ shapes) & DDA_IN_LINES))
            break;
        part.room = (uint32_t)weft_min(room, most);
        BATCH->parts[count++] = part;
        used += part.room;
        shapes |= part.shape;
        is_full = room > most || header_index(count, 0) == DDA_HEADERS;
    }
    BATCH->proposed = count;
    BATCH->room = used ? used : 1;
    BATCH->shapes = shapes;
    BATCH->has_more = call < LAUNCH->ncalls;
    BATCH->failed = false;
}

/* Parts get warps by their room. This warp's place among them may lie outside. */
WEFT_INLINE struct weft_warp_group warps_of(const struct part *part)
{
    if (BATCH->proposed == 1)
        return (struct weft_warp_group){ weft_warp_index(), WEFT_WARPS };
    uint32_t first = part->place * WEFT_WARPS / BATCH->room;
    uint32_t end = (part->place + part->room) * WEFT_WARPS / BATCH->room;
    return (struct weft_warp_group){ weft_warp_index() - first, end > first ? end - first : 1 };
}

/* A bit for each of the first @p count parts that this warp works on. */
WEFT_INLINE uint64_t own_parts(uint32_t count)
{
    uint64_t own = 0;

    if (BATCH->proposed == 1)
        return 1;
    for (uint32_t first = 0; first < count; first += WEFT_WARP) {
        uint32_t index = first + weft_lane_index();
        struct weft_warp_group group = warps_of(&BATCH->parts[index < count ? index : 0]);
        own |= weft_ballot(index < count && group.index < group.warps) << first;
    }
    return own;
}

#define EACH_OWN_PART(part, count)                                                                 \
    for (uint64_t parts_left = own_parts(count);                                                   \
         parts_left && ((part) = &BATCH->parts[__builtin_ctzll(parts_left)]);                      \
         parts_left &= parts_left - 1)

WEFT_INLINE uint64_t *values_of(const struct part *part, enum header_value which)
{
    return &BATCH->values[which][header_index((uint32_t)(part - BATCH->parts), 0)];
}

/* Reduce @p bytes of every rank. The warp has written the pointers. */
WEFT_INLINE void reduce_part(const struct part *part, char *const *pointers, uint32_t nto,
                             uint32_t bytes)
{
    struct weft_reducer reducer = { .reciprocal = CALL_OF(part).scalar,
                                    .scalars = values_of(part, SCALARS),
                                    .scalar_stride = 1,
                                    .nranks = LAUNCH->nranks,
                                    .type = CALL_OF(part).type,
                                    .op = CALL_OF(part).op,
                                    .fp8_is_fnuz = LAUNCH->fp8_is_fnuz };
    struct weft_operands operands = { .pointers = pointers,
                                      .count = bytes >> CALL_OF(part).log_size,
                                      .nfrom = LAUNCH->nranks,
                                      .nto = (uint8_t)nto };

    weft_reduce_operands(&reducer, operands, warps_of(part));
}

#endif
