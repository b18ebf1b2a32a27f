/* What both kernels of direct access share: who sends what to whom, and how twins meet. */
#ifndef WEFT_GPU_MEETING_H
#define WEFT_GPU_MEETING_H

#include "common/gpu/kernels/reduce.h"

#define CLEANING_ROUNDS                                                                            \
    (1U << 30) /* no line outlives this many, so no old flag comes round again */

typedef const struct gpu_dda_arguments call;

struct meeting {
    struct gpu_reduction reduction;
    uint32_t addresses[GPU_MAX_RANKS][2]; /* of the peers' inputs, as their headers gave them */
    struct span spans[GPU_MAX_RANKS];
    uint32_t failed, ragged;
};

static IN_SHARED struct meeting shared_meeting;

INLINE bool sends(call *c, uint32_t rank)
{
    return !(c->shape & GPU_ONLY_ROOT_SENDS) || rank == c->root;
}

INLINE bool receives(call *c, uint32_t rank)
{
    return !(c->shape & GPU_ONLY_ROOT_RECEIVES) || rank == c->root;
}

/* Where, in a rank's input, the block for @p reader starts. */
INLINE uint64_t input_for(call *c, uint32_t reader)
{
    return c->shape & GPU_PERSONAL ? reader * c->block_bytes : 0;
}

INLINE uint64_t output_from(call *c, uint32_t source)
{
    bool one_block = !(c->shape & GPU_TWO_SHOT) && c->shape & (GPU_REDUCES | GPU_ONLY_ROOT_SENDS);
    return one_block ? 0 : source * c->block_bytes;
}

/* Ranks visit their peers in different orders, so that no one is visited by all at once. */
INLINE uint32_t peer_at(call *c, uint32_t distance)
{
    return c->rank + distance < c->nranks ? c->rank + distance : c->rank + distance - c->nranks;
}

INLINE struct gpu_board *board_of(call *c, uint32_t rank)
{
    return (struct gpu_board *)(c->boards[rank] + (size_t)block_index() * c->board_bytes);
}

INLINE uint64_t flag_of(uint64_t round)
{
    return (round | 1U << 31) << 32;
}

INLINE bool has_flag(uint64_t received, uint64_t round)
{
    return (received ^ flag_of(round)) >> 32 == 0;
}

INLINE uint64_t own_scalar(call *c)
{
    uint64_t scalar = c->scalar_at ? 0 : c->scalar;

    for (uint32_t i = 0; c->scalar_at && i < c->size; i++)
        scalar |= (uint64_t)(uint8_t)c->scalar_at[i] << 8 * i;
    return scalar;
}

/* Returns the last round. The block must synchronize before it reads what this sets. */
INLINE uint64_t open_meeting(call *c, struct meeting *meeting)
{
    if (thread_index() == 0) {
        meeting->reduction.reciprocal = c->reciprocal;
        meeting->reduction.nranks = meeting->reduction.noperands = c->nranks;
        meeting->reduction.type = c->type;
        meeting->reduction.op = c->op;
        meeting->reduction.fnuz = c->fnuz;
        meeting->reduction.partials = meeting->reduction.partial = 0;
        meeting->failed = meeting->ragged = 0;
    }
    return board_of(c, c->rank)->round;
}

/* Twins write to the other bank only after this block's next header. Returns whether it cleaned. */
INLINE bool clean_if_due(call *c, uint64_t round)
{
    if (round % CLEANING_ROUNDS > 1)
        return false;
    EACH_OF(i, GPU_FLAGGED_BYTES / 4)
        store_relaxed(&board_of(c, c->rank)->banks[!(round % 2)].lines[i], (uint64_t)0);
    sync_block();
    return true;
}

/* With @p release, whoever sees the header sees what the block wrote before it synchronized. */
INLINE void send_headers(call *c, uint64_t round, bool release)
{
    for (uint32_t i = THREADS - 1 - thread_index(); i < c->nranks * GPU_HEADER_WORDS;
         i += THREADS) {
        uint32_t peer = i / GPU_HEADER_WORDS;
        uint32_t index = i % GPU_HEADER_WORDS;
        uint64_t value = index == 0 ? c->signature : index < 3 ? c->send_at[peer] : own_scalar(c);
        if (release)
            fence_release();
        store_relaxed(&board_of(c, peer)->banks[round % 2].headers[c->rank][index],
                      flag_of(round) | (uint32_t)(index == 2 || index == 4 ? value >> 32 : value));
    }
}

INLINE uint64_t report_of(call *c, uint64_t round)
{
    return (uint64_t)c->sequence << 32 | (uint32_t)round | 1U << 31;
}

/* Call it each time that a wait for @p peer has found nothing. True if the wait must end. */
INLINE bool gives_up_on(call *c, struct meeting *meeting, struct patience *patience, uint32_t peer,
                        uint64_t round)
{
    if (!is_time_to_look(patience))
        return false;
    store_relaxed(&c->report->waiting[peer], report_of(c, round));
    if (!must_give_up(patience, c->watchdog))
        return false;
    meeting->failed = true;
    return true;
}

INLINE void end_wait(call *c, const struct patience *patience, uint32_t peer)
{
    if (patience->spins >= SPINS_PER_LOOK)
        store_relaxed(&c->report->waiting[peer], (uint64_t)0);
}

/* The last threads do this, since the first are the ones that a short call keeps busy. */
INLINE void await_headers(call *c, struct meeting *meeting, uint64_t round, bool acquire)
{
    const struct gpu_bank *bank = &board_of(c, c->rank)->banks[round % 2];

    for (uint32_t i = THREADS - 1 - thread_index(); i < c->nranks * GPU_HEADER_WORDS;
         i += THREADS) {
        uint32_t peer = i / GPU_HEADER_WORDS;
        uint32_t index = i % GPU_HEADER_WORDS;
        struct patience patience = { 0, 0 };
        uint64_t got;

        /* NOLINTNEXTLINE(bugprone-branch-clone): the two loads differ on a GPU */
        while (!has_flag(got = acquire ? load_acquire(&bank->headers[peer][index])
                                       : load_relaxed(&bank->headers[peer][index]),
                         round))
            if (gives_up_on(c, meeting, &patience, peer, round))
                return;
        end_wait(c, &patience, peer);
        if (index >= 3) {
            ((word *)&meeting->reduction.operands[peer].scalar)[index - 3] = (uint32_t)got;
        } else if (index) {
            meeting->addresses[peer][index - 1] = (uint32_t)got;
        } else if ((uint32_t)got != c->signature) {
            store_relaxed(&c->report->mismatch[peer], report_of(c, round));
            fence_release();
            store_relaxed(c->watchdog.abort_flag, (uint32_t)GPU_ABORTED);
            meeting->failed = true;
            return;
        }
    }
}

#endif
