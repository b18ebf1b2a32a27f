/*
 * Short calls, with no barrier: each rank writes its data into the peers' scratch, in LL lines that
 * carry the round's flag, and the peers poll the very lines that bring it.
 *
 * The thread that sends some bytes to a peer also receives that peer's, so a call may be in place.
 */
#ifndef WEFT_DDA_FLAGGED_H
#define WEFT_DDA_FLAGGED_H

#include "dda/kernels/barrier.h"

/** In shared memory. What is to be reduced lies here as it does in the bank. */
struct arrivals {
    _Alignas(16) char inputs[DDA_FLAGGED_BYTES];
};

/** The ranks that a warp sees to, by their distance from its own, and which of their bytes. */
struct duty {
    uint32_t distance, step;
    uint32_t first, bytes;
};

/* Each rank gets the same number of a part's warps, and each of those as few lines as can be. */
WEFT_INLINE struct duty duty_in(const struct part *part)
{
    uint32_t log_ranks = part->launch->log_ranks;
    uint32_t bytes = (uint32_t)(part->end - part->begin);
    struct weft_warp_group all = part->warps;

    if (!(all.warps >> log_ranks))
        return (struct duty){ all.index, all.warps, 0, bytes };
    uint32_t log_warps = 31 - (uint32_t)__builtin_clz(all.warps >> log_ranks);
    uint32_t span = (((bytes - 1) / (8 * WEFT_WARP) >> log_warps) + 1) * (8 * WEFT_WARP);
    uint32_t index = all.index >> log_ranks;
    if (index >> log_warps || index * span >= bytes)
        return (struct duty){ .distance = DDA_GPU_MAX_RANKS };
    /* The last warp awaits the headers, so it gets the rank's own data, which needs no wait. */
    return (struct duty){ (all.index + 1) & ((1U << log_ranks) - 1), DDA_GPU_MAX_RANKS,
                          index * span, (uint32_t)weft_min(span, bytes - index * span) };
}

#define EACH_RANK_OF_DUTY(peer, duty, part)                                                        \
    WEFT_NOT_UNROLLED                                                                              \
    for (struct duty duty = duty_in(part);                                                         \
         (duty).distance < (part)->launch->nranks &&                                               \
         ((peer) = wrap((part)->launch->rank + (duty).distance, (part)->launch->nranks), true);    \
         (duty).distance += (duty).step)

WEFT_INLINE uint32_t place_of(const struct part *part, uint32_t source)
{
    return part->place + (part->shape & DDA_ONLY_ROOT_SENDS ? 0 : source * line_room(part));
}

WEFT_INLINE weft_line *lines_at(const struct part *part, uint64_t round, uint32_t owner,
                                uint32_t source)
{
    return (weft_line *)scratch_of(part->launch, part->block, owner)->banks[round % 2].lines +
           place_of(part, source) / 8;
}

/* A flagged call is short enough for offsets of 32 bits. */
WEFT_INLINE uint32_t offset_of(const struct part *part, bool has_blocks, uint32_t rank)
{
    return (has_blocks ? rank * (uint32_t)part->call->cut.block_bytes : 0) + (uint32_t)part->begin;
}

/* Where the data of @p source goes when it comes. */
WEFT_INLINE char *arrival_of(const struct part *part, struct arrivals *arrivals, uint32_t source)
{
    if (part->shape & DDA_REDUCES)
        return arrivals->inputs + place_of(part, source);
    return part->call->recv + offset_of(part, !(part->shape & DDA_ONLY_ROOT_SENDS), source);
}

/*
 * The round that is beginning. With one call, a thread awaits the stream and loads the round only
 * when it has worked out all else, so that the load overlaps those of its data.
 */
WEFT_INLINE uint64_t new_round(const struct block *block)
{
    if (!block->has_one_call)
        return block->round;
    const uint64_t *kept = kept_round(block);
    weft_await_stream();
    return *kept + 1;
}

/* The rank's own input takes the same way as the others, but for the LL lines. */
WEFT_INLINE void send_to(const struct block *block, const struct part *part,
                         struct arrivals *arrivals, uint32_t peer, struct duty duty)
{
    const char *from = part->call->send + offset_of(part, part->shape & DDA_PERSONAL, peer);
    uint32_t bytes = duty.first + duty.bytes;

    WEFT_NOT_UNROLLED
    for (uint32_t first = duty.first + 8 * weft_lane_index(); first < bytes;
         first += WEFT_LINE_TILE_BYTES) {
        uint64_t data[WEFT_LINES_AT_ONCE] = { 0 };
        uint64_t round = new_round(block);

        weft_load_pairs(data, from, first, bytes);
        if (peer == part->launch->rank) {
            if (arrival_of(part, arrivals, peer) != from)
                weft_store_pairs(arrival_of(part, arrivals, peer), data, first, bytes);
            continue;
        }
        weft_line *to = lines_at(part, round, peer, part->launch->rank) + first / 8;
        WEFT_EACH_LINE(k, at, first, bytes)
            weft_store_line(to + k * WEFT_WARP, weft_line_of(data[k], weft_flag_of(round)));
    }
}

WEFT_INLINE void send_part(const struct block *block, const struct part *part,
                           struct arrivals *arrivals)
{
    uint32_t peer;

    EACH_RANK_OF_DUTY(peer, duty, part)
        if (sends(part, part->launch->rank) && receives(part, peer))
            send_to(block, part, arrivals, peer, duty);
}

WEFT_INLINE void receive_part(const struct part *part, uint64_t round, struct arrivals *arrivals)
{
    uint32_t rank = part->launch->rank;
    uint32_t peer;

    EACH_RANK_OF_DUTY(peer, duty, part) {
        if (peer == rank || !receives(part, rank) || !sends(part, peer) ||
            weft_receive_lines(arrival_of(part, arrivals, peer) + duty.first,
                               lines_at(part, round, rank, peer) + duty.first / 8, duty.bytes,
                               weft_flag_of(round), (struct weft_warp_group){ 0, 1 },
                               part->launch->watchdog))
            continue;
        MEETING->failed = true;
        return;
    }
}

WEFT_INLINE void reduce_rows(const struct part *part, const struct arrivals *arrivals,
                             uint32_t type, uint32_t op)
{
    struct weft_reducer reducer = reducer_of(part);
    uint32_t bytes = (uint32_t)(part->end - part->begin);

    reducer.type = (uint8_t)type;
    reducer.op = (uint8_t)op;
    WEFT_NOT_UNROLLED
    for (uint32_t at = part->warps.index * WEFT_ROW_BYTES + 16 * weft_lane_index(); at < bytes;
         at += part->warps.warps * WEFT_ROW_BYTES)
        weft_store_within(
            part->call->recv + part->begin, bytes, (int32_t)at,
            weft_reduce_vectors(&reducer, arrivals->inputs + part->place + at, line_room(part)),
            16);
}

/* The usual sums go round the choice among all types, which takes longer than they do. */
WEFT_INLINE void reduce_arrivals(const struct part *part, const struct arrivals *arrivals)
{
    uint32_t type = part->call->type, op = part->call->op;

    if (!(part->shape & DDA_REDUCES) || !receives(part, part->launch->rank))
        return;
    if (op == WEFT_SUM && type == WEFT_FLOAT32)
        reduce_rows(part, arrivals, WEFT_FLOAT32, WEFT_SUM);
    else if (op == WEFT_SUM && type == WEFT_BFLOAT16)
        reduce_rows(part, arrivals, WEFT_BFLOAT16, WEFT_SUM);
    else if (op == WEFT_SUM && type == WEFT_FLOAT16)
        reduce_rows(part, arrivals, WEFT_FLOAT16, WEFT_SUM);
    else
        reduce_rows(part, arrivals, type, op);
}

/* Takes one round. False if it has failed. */
WEFT_INLINE bool run_in_lines(struct block *block, struct arrivals *arrivals)
{
    struct headers headers = { parts_of(block), INPUTS };
    struct part part;

    block->round++;
    if (has_header_lines(block, headers)) {
        block->round = new_round(block);
        send_headers(block, headers, RELEASES_NOTHING);
    }

    /* The lines of a launch with other calls would land on those of other ranks. */
    if (block->is_on_trial) {
        await_headers(block, headers, false);
        if (!end_waiting(block))
            return false;
        weft_release_stream();
        weft_sync_block(); /* all must have read that before any can fail */
    }
    EACH_OWN_PART(part, block)
        send_part(block, &part, arrivals);
    block->round = new_round(block);
    if (!block->is_on_trial)
        await_headers(block, headers, false);
    EACH_OWN_PART(part, block)
        receive_part(&part, block->round, arrivals);
    if (!end_round(block))
        return false;
    if (first_shapes(block) & DDA_REDUCES)
        EACH_OWN_PART(part, block)
            reduce_arrivals(&part, arrivals);
    return true;
}

#endif
