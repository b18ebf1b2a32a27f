/*
 * Short calls, with no barrier: each rank writes its data into the peers' scratch, in LL lines that
 * carry the round's flag, and the peers poll the very lines that bring it.
 */
#ifndef WEFT_DDA_FLAGGED_H
#define WEFT_DDA_FLAGGED_H

#include "dda/kernels/barrier.h"

struct operands {
    _Alignas(16) char inputs[DDA_FLAGGED_BYTES];
    char *pointers[DDA_GPU_MAX_RANKS + 1];
};

static WEFT_SHARED struct operands shared_operands;

/** This block's part of a call. */
struct part {
    uint64_t round, start;
    uint32_t bytes;
    uint32_t room; /* bytes of data for each peer in a bank; a root that alone sends has it all */
};

WEFT_INLINE weft_line *lines_at(call *c, struct part part, uint32_t owner, uint32_t source)
{
    return (weft_line *)scratch_of(c, owner)->banks[part.round % 2].lines +
           (c->shape & DDA_ONLY_ROOT_SENDS ? 0 : source * part.room / 8);
}

WEFT_INLINE const char *input_for(call *c, struct part part, uint32_t reader)
{
    return c->send + (c->shape & DDA_PERSONAL ? reader * c->block_bytes : 0) + part.start;
}

WEFT_INLINE char *output_from(call *c, struct part part, uint32_t source)
{
    return c->recv +
           (c->shape & (DDA_REDUCES | DDA_ONLY_ROOT_SENDS) ? 0 : source * c->block_bytes) +
           part.start;
}

/* Where the data of @p source goes when it comes. */
WEFT_INLINE char *place_for(call *c, struct part part, struct operands *operands, uint32_t source)
{
    return c->shape & DDA_REDUCES ? operands->inputs + source * part.room
                                  : output_from(c, part, source);
}

/* The rank's own input takes the same way as the others, but for the LL lines. */
WEFT_INLINE void keep_own(char *to, const char *from, uint32_t bytes, struct weft_warp_group group)
{
    for (uint32_t first = group.index * WEFT_LINE_TILE_BYTES + 8 * weft_lane_index();
         to != from && first < bytes; first += group.warps * WEFT_LINE_TILE_BYTES) {
        uint64_t data[WEFT_LINES_AT_ONCE] = { 0 };

        weft_load_pairs(data, from, first, bytes);
        WEFT_EACH_LINE(k, at, first, bytes)
            weft_store_pair(to + at, weft_line_of(data[k], 0), bytes - at);
    }
}

/*
 * Each peer has the same number of warps. Returns the distance of this warp's first, if it has any.
 */
WEFT_INLINE uint32_t join_warp_group(call *c, struct weft_warp_group *group)
{
    uint32_t shift = c->nranks > 1 ? 32 - (uint32_t)__builtin_clz(c->nranks - 1U) : 0;

    *group = (struct weft_warp_group){ weft_warp_index() >> shift,
                                       WEFT_WARPS >> shift ? WEFT_WARPS >> shift : 1 };
    return group->index < group->warps ? weft_warp_index() & ((1U << shift) - 1) : c->nranks;
}

WEFT_INLINE void send_all(call *c, struct part part, struct operands *operands)
{
    struct weft_warp_group group;

    for (uint32_t distance = join_warp_group(c, &group); distance < c->nranks;
         distance += WEFT_WARPS) {
        uint32_t peer = peer_at(c, distance);
        if (!sends(c, c->rank) || !receives(c, peer))
            continue;
        if (distance)
            weft_send_lines(lines_at(c, part, peer, c->rank), input_for(c, part, peer), part.bytes,
                            weft_flag_of(part.round), group);
        else
            keep_own(place_for(c, part, operands, peer), input_for(c, part, peer), part.bytes,
                     group);
    }
}

/* False if this lane had to give up. */
WEFT_INLINE bool receive_all(call *c, struct part part, struct operands *operands)
{
    struct weft_warp_group group;

    for (uint32_t distance = join_warp_group(c, &group); distance < c->nranks;
         distance += WEFT_WARPS) {
        uint32_t peer = peer_at(c, distance);
        if (distance && receives(c, c->rank) && sends(c, peer) &&
            !weft_receive_lines(place_for(c, part, operands, peer),
                                lines_at(c, part, c->rank, peer), part.bytes,
                                weft_flag_of(part.round), group, c->watchdog))
            return false;
    }
    return true;
}

WEFT_EARLY_KERNEL(weft_dda_flagged, struct dda_arguments, c)
{
    struct peers *peers = (struct peers *)&shared_peers;
    struct operands *operands = (struct operands *)&shared_operands;
    struct part part = { .round = begin_call(c, peers) + 1,
                         .start = weft_block_index() * c->span,
                         .room = DDA_FLAGGED_BYTES / 16 / c->nranks * 16U };
    uint32_t words = c->op == WEFT_DEVICE_PRE_MUL_SUM ? HEADER_SEND : HEADER_SCALAR;

    part.bytes = (uint32_t)weft_min(c->span, c->block_bytes - part.start);
    send_headers(c, part.round, words, clean_if_due(c, part.round));
    send_all(c, part, operands);
    WEFT_EACH_IN_WARP(peer, weft_warp_index() == HEADER_WARP ? c->nranks + 1U : 0)
        operands->pointers[peer] =
            peer < c->nranks ? operands->inputs + peer * part.room : output_from(c, part, 0);
    weft_sync_block();
    if (!await_headers(c, peers, part.round, words) || !receive_all(c, part, operands))
        peers->failed = true;
    weft_sync_block();
    if (weft_thread_index() == HEADER_WARP * WEFT_WARP)
        scratch_of(c, c->rank)->round = part.round;
    if (c->shape & DDA_REDUCES && receives(c, c->rank) && !peers->failed &&
        weft_warp_index() * WEFT_REDUCE_TILE_BYTES < part.bytes)
        weft_reduce_operands(&peers->reducer,
                             (struct weft_operands){ .pointers = operands->pointers,
                                                     .count = part.bytes >> __builtin_ctz(c->size),
                                                     .nfrom = c->nranks,
                                                     .nto = 1 },
                             (struct weft_warp_group){ weft_warp_index(), WEFT_WARPS });
}

#endif
