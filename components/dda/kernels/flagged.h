/*
 * Short calls, with no barrier: each rank writes its data into the peers' scratch, in LL lines that
 * carry the round's flag, and the peers poll the very lines that bring it.
 */
#ifndef WEFT_DDA_FLAGGED_H
#define WEFT_DDA_FLAGGED_H

#include "dda/kernels/barrier.h"

/** In shared memory. What is to be reduced lies here as it does in the bank. */
struct arrivals {
    _Alignas(16) char inputs[DDA_FLAGGED_BYTES];
    char *pointers[WEFT_WARPS][DDA_GPU_MAX_RANKS + 1];
};

WEFT_INLINE uint32_t place_of(const struct part *part, uint32_t source)
{
    return part->place + (part->shape & DDA_ONLY_ROOT_SENDS ? 0 : source * line_room(part));
}

WEFT_INLINE weft_line *lines_at(const struct part *part, uint64_t round, uint32_t owner,
                                uint32_t source)
{
    return (weft_line *)scratch_of(owner)->banks[round % 2].lines + place_of(part, source) / 8;
}

WEFT_INLINE const char *input_for(const struct part *part, uint32_t reader)
{
    uint64_t block = part->shape & DDA_PERSONAL ? reader * CALL_OF(part).block_bytes : 0;

    return CALL_OF(part).send + block + part->begin;
}

/* Where the data of @p source goes when it comes. */
WEFT_INLINE char *arrival_of(const struct part *part, struct arrivals *arrivals, uint32_t source)
{
    if (part->shape & DDA_REDUCES)
        return arrivals->inputs + place_of(part, source);
    uint64_t block = part->shape & DDA_ONLY_ROOT_SENDS ? 0 : source * CALL_OF(part).block_bytes;
    return CALL_OF(part).recv + block + part->begin;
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

/** The ranks that a warp sees to, by their distance from its own, and with which other warps. */
struct duty {
    uint32_t distance, step;
    struct weft_warp_group group;
};

/* Each rank gets the same number of a part's warps. */
WEFT_INLINE struct duty duty_in(const struct part *part)
{
    struct weft_warp_group all = warps_of(part);
    struct weft_warp_group group = { all.index >> LAUNCH->log_ranks,
                                     all.warps >> LAUNCH->log_ranks };

    if (!group.warps)
        return (struct duty){ all.index, all.warps, { 0, 1 } };
    if (group.index >= group.warps)
        return (struct duty){ .distance = LAUNCH->nranks };
    return (struct duty){ all.index & ((1U << LAUNCH->log_ranks) - 1), LAUNCH->nranks, group };
}

WEFT_INLINE void send_part(const struct part *part, uint64_t round, struct arrivals *arrivals)
{
    uint32_t bytes = (uint32_t)(part->end - part->begin);

    if (!sends(part, LAUNCH->rank))
        return;
    for (struct duty duty = duty_in(part); duty.distance < LAUNCH->nranks;
         duty.distance += duty.step) {
        uint32_t peer = wrap(LAUNCH->rank + duty.distance, LAUNCH->nranks);
        if (!receives(part, peer))
            continue;
        if (duty.distance)
            weft_send_lines(lines_at(part, round, peer, LAUNCH->rank), input_for(part, peer), bytes,
                            weft_flag_of(round), duty.group);
        else
            keep_own(arrival_of(part, arrivals, peer), input_for(part, peer), bytes, duty.group);
    }
}

/* False if this lane had to give up. */
WEFT_INLINE bool receive_part(const struct part *part, uint64_t round, struct arrivals *arrivals)
{
    if (!receives(part, LAUNCH->rank))
        return true;
    for (struct duty duty = duty_in(part); duty.distance < LAUNCH->nranks;
         duty.distance += duty.step) {
        uint32_t peer = wrap(LAUNCH->rank + duty.distance, LAUNCH->nranks);
        if (duty.distance && sends(part, peer) &&
            !weft_receive_lines(arrival_of(part, arrivals, peer),
                                lines_at(part, round, LAUNCH->rank, peer),
                                (uint32_t)(part->end - part->begin), weft_flag_of(round),
                                duty.group, LAUNCH->watchdog))
            return false;
    }
    return true;
}

WEFT_INLINE void reduce_arrivals(const struct part *part, struct arrivals *arrivals)
{
    char **pointers = arrivals->pointers[weft_warp_index()];
    uint32_t bytes = (uint32_t)(part->end - part->begin);
    char *output = CALL_OF(part).recv + part->begin;

    if (!(part->shape & DDA_REDUCES) || !receives(part, LAUNCH->rank) ||
        warps_of(part).index * WEFT_REDUCE_TILE_BYTES >= bytes + weft_phase_of(output))
        return;
    weft_sync_warp();
    WEFT_EACH_IN_WARP(rank, LAUNCH->nranks + 1U)
        pointers[rank] = rank < LAUNCH->nranks ? arrivals->inputs + place_of(part, rank) : output;
    weft_sync_warp();
    reduce_part(part, pointers, 1, bytes);
}

/* Takes one round. Returns how many parts it has run, or 0 if it has failed. */
WEFT_INLINE uint32_t run_in_lines(uint64_t round, struct arrivals *arrivals)
{
    const struct part *part;

    send_headers((struct headers){ .round = round, .end_part = BATCH->proposed, .is_first = true },
                 false);
    EACH_OWN_PART(part, BATCH->proposed)
        send_part(part, round, arrivals);
    weft_sync_block(); /* in place, an arrival overwrites what another warp has sent */

    uint32_t agreed = agree_on_batch(round);
    EACH_OWN_PART(part, agreed)
        if (!receive_part(part, round, arrivals))
            BATCH->failed = true;
    weft_sync_warp();
    weft_sync_block();
    if (BATCH->failed)
        return 0;
    release_stream_if_last(agreed);
    if (BATCH->shapes & DDA_REDUCES)
        EACH_OWN_PART(part, agreed)
            reduce_arrivals(part, arrivals);
    return agreed;
}

#endif
