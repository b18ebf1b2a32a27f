/* A block's part of one call, as its threads have it in their registers. */
#ifndef WEFT_DDA_PART_H
#define WEFT_DDA_PART_H

#include <weft/device/flags.h>
#include <weft/device/reduce.h>

#include "dda/kernels/arguments.h"

typedef const struct dda_arguments launch_arguments;

/* What a part turns out to need. They follow the flags of a call's shape. */
enum {
    STAGES_INPUT = 1 << 10, /* this rank does */
    ANY_STAGES = 1 << 11,
    WRITES_OUTPUTS = 1 << 12, /* those of other ranks */
    GATHERS_SHARES = 1 << 13,
    TOUCHES_PEERS = 1 << 14,   /* some rank uses another's buffer where it lies */
    STAGES_IN_PLACE = 1 << 15, /* ranks whose call is in place stage, though they have exposed it */
};

struct part {
    launch_arguments *launch;
    const struct dda_call *call;
    uint64_t begin, end; /* in what one rank has for another */
    uint32_t shape;
    uint32_t block;               /* whose scratch it uses */
    uint32_t place;               /* in the bank's lines, or in each tile */
    uint32_t number;              /* in its batch */
    struct weft_warp_group warps; /* that work on it */
    bool only_sums_floats;        /* a constant: its kernel can reduce nothing else */
    bool is_alone;                /* a constant: its kernel has one call */
};

/* The lines of a header, each with 64 bits of content. */
enum header_line {
    SIGNATURES,
    SCALARS,
    INPUTS,
    OUTPUTS,
    HEADER_LINES,
};

/** What the headers of a batch's first round have brought. */
struct meeting {
    uint64_t contents[HEADER_LINES][DDA_HEADERS]; /* by header_index() */
    uint32_t failed;
    uint32_t disagrees; /* a peer's launch has other calls */
};

static WEFT_SHARED struct meeting shared_meeting;

#define MEETING ((struct meeting *)&shared_meeting)

WEFT_INLINE uint32_t header_index(launch_arguments *launch, uint32_t part, uint32_t rank)
{
    return (part << launch->log_ranks) + rank;
}

/* By rank. */
WEFT_INLINE uint64_t *contents_of(const struct part *part, enum header_line line)
{
    return &MEETING->contents[line][header_index(part->launch, part->number, 0)];
}

WEFT_INLINE uint32_t wrap(uint32_t number, uint32_t count)
{
    return number < count ? number : number - count;
}

WEFT_INLINE struct dda_ipc_scratch *scratch_of(launch_arguments *launch, uint32_t block,
                                               uint32_t rank)
{
    return (struct dda_ipc_scratch *)launch->scratches[rank] + block;
}

WEFT_INLINE bool sends(const struct part *part, uint32_t rank)
{
    return !(part->shape & DDA_ONLY_ROOT_SENDS) || rank == part->call->root;
}

WEFT_INLINE bool receives(const struct part *part, uint32_t rank)
{
    return !(part->shape & DDA_ONLY_ROOT_RECEIVES) || rank == part->call->root;
}

WEFT_INLINE bool has_readers(const struct part *part, uint32_t rank)
{
    bool alone_receives = part->shape & DDA_ONLY_ROOT_RECEIVES && rank == part->call->root;

    return part->launch->nranks > 1 && sends(part, rank) &&
           (part->shape & DDA_SHARES || !alone_receives);
}

/* What a block stages for each reader in one turn. */
WEFT_INLINE uint32_t turn_bytes(const struct part *part)
{
    uint32_t grains = part->call->cut.turn_grains;

    return grains ? grains * DDA_TURN_GRAIN : part->launch->tile_bytes;
}

/* The place of @p block among those of a cut, which may lie outside them. */
WEFT_INLINE uint32_t position_in(launch_arguments *launch, const struct dda_cut *cut,
                                 uint32_t block)
{
    return wrap(block + launch->max_blocks - cut->first_block, launch->max_blocks);
}

/* The cut's spans count in units of so many bytes. */
WEFT_INLINE void take_span(struct part *part, uint32_t unit)
{
    const struct dda_cut *cut = &part->call->cut;
    uint64_t all = part->shape & DDA_SHARES ? cut->block_bytes : part->call->bytes;
    uint64_t span = (uint64_t)cut->span_vectors * unit;
    uint64_t lead = part->is_alone ? 0 : (uint64_t)cut->lead_vectors * unit;
    uint64_t begin =
        span * (part->is_alone ? weft_block_index() : position_in(part->launch, cut, part->block));

    part->begin = weft_min(begin - weft_min(begin, lead), all);
    part->end = weft_min(begin + span - lead, all);
}

WEFT_INLINE void give_up_shares(struct part *part)
{
    part->shape &= ~(uint32_t)(DDA_SHARES | DDA_PERSONAL | DDA_SHARES_IF_DIRECT);
    take_span(part, 16U * part->launch->nranks);
}

/* As the only part of its batch. */
WEFT_INLINE struct part part_of(launch_arguments *launch, const struct dda_call *call,
                                uint32_t block, bool is_alone)
{
    struct part part = { .launch = launch,
                         .call = call,
                         .shape = call->cut.shape,
                         .block = block,
                         .warps = { weft_warp_index(), WEFT_WARPS },
                         .is_alone = is_alone };

    take_span(&part, 16);
    return part;
}

/* For a part that is pulled. */
WEFT_INLINE void stage_unless_exposed(struct part *part)
{
    if (part->call->cut.send_exposure != DDA_NOT_EXPOSED)
        return;
    if (part->shape & DDA_SHARES_IF_DIRECT)
        give_up_shares(part);
    if (has_readers(part, part->launch->rank))
        part->shape |= STAGES_INPUT;
}

/* The room of one source's data in the bank's lines. */
WEFT_INLINE uint32_t line_room(const struct part *part)
{
    return ((uint32_t)(part->end - part->begin) + 15) / 16 * 16;
}

WEFT_INLINE struct weft_reducer reducer_of(const struct part *part)
{
    return (struct weft_reducer){ .reciprocal = part->call->scalar,
                                  .scalars = contents_of(part, SCALARS),
                                  .scalar_stride = 1,
                                  .nranks = part->launch->nranks,
                                  .type = part->call->type,
                                  .op = part->call->op,
                                  .fp8_is_fnuz = part->launch->fp8_is_fnuz };
}

#endif
