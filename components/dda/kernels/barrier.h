/* What both of dda's kernels share: who sends what to whom, and the barrier between blocks. */
#ifndef WEFT_DDA_BARRIER_H
#define WEFT_DDA_BARRIER_H

#include <weft/device/flags.h>
#include <weft/device/reduce.h>

#include "dda/kernels/arguments.h"

/* The last two warps see to the headers, since in a short call they have no data to wait for. */
#define HEADER_WARP (WEFT_WARPS - 2)

typedef const struct dda_arguments call;

/* The halves of words that a header brings. */
enum {
    HEADER_SIGNATURE,
    HEADER_SCALAR,
    HEADER_SEND = HEADER_SCALAR + 2,
    HEADER_RECV = HEADER_SEND + 2,
    HEADER_WORDS = HEADER_RECV + 2,
};

struct peers {
    struct weft_reducer reducer;
    uint64_t values[3][DDA_GPU_MAX_RANKS]; /* each rank's scalar, input and output */
    uint32_t failed;
};

static WEFT_SHARED struct peers shared_peers;

WEFT_INLINE bool sends(call *c, uint32_t rank)
{
    return !(c->shape & DDA_ONLY_ROOT_SENDS) || rank == c->root;
}

WEFT_INLINE bool receives(call *c, uint32_t rank)
{
    return !(c->shape & DDA_ONLY_ROOT_RECEIVES) || rank == c->root;
}

/* Ranks visit their peers in different orders, so that no one is visited by all at once. */
WEFT_INLINE uint32_t peer_at(call *c, uint32_t distance)
{
    return c->rank + distance < c->nranks ? c->rank + distance : c->rank + distance - c->nranks;
}

WEFT_INLINE struct dda_ipc_scratch *scratch_of(call *c, uint32_t rank)
{
    return (struct dda_ipc_scratch *)(c->scratches[rank] +
                                      (size_t)weft_block_index() * c->scratch_stride);
}

/*
 * Waits for the stream's earlier work, and returns the last round. The block must synchronize
 * before it reads what this sets.
 */
WEFT_INLINE uint64_t begin_call(call *c, struct peers *peers)
{
    if (weft_thread_index() == HEADER_WARP * WEFT_WARP) {
        peers->reducer =
            (struct weft_reducer){ c->reciprocal, peers->values[0], 1, c->nranks, c->type,
                                   c->op,         c->fnuz };
        peers->failed = 0;
    }
    weft_await_stream();
    return scratch_of(c, c->rank)->round;
}

/* Peers write to the other bank only after this block's next header. Returns whether it cleaned. */
WEFT_INLINE bool clean_if_due(call *c, uint64_t round)
{
    if (round < WEFT_FLAG_LIFETIME || round % WEFT_FLAG_LIFETIME > 1)
        return false;
    WEFT_EACH_IN_BLOCK(i, sizeof(struct dda_bank) / 8)
        weft_store_relaxed((uint64_t *)&scratch_of(c, c->rank)->banks[!(round % 2)] + i,
                           (uint64_t)0);
    weft_sync_block();
    return true;
}

/* For each word of each rank's header. Only the last two warps have a turn. */
#define EACH_HEADER_WORD(at, c)                                                                    \
    for (uint32_t at = weft_thread_index() - HEADER_WARP * WEFT_WARP; (at) < (c)->nranks * 8U;     \
         (at) += 2 * WEFT_WARP)

/* With @p release, whoever sees the header sees what the block wrote before it synchronized. */
WEFT_INLINE void send_headers(call *c, uint64_t round, uint32_t words, bool release)
{
    if (release && weft_warp_index() >= HEADER_WARP)
        weft_fence_release();
    EACH_HEADER_WORD(at, c) {
        uint32_t peer = at / 8;
        uint32_t index = at % 8;
        if (index >= words)
            continue;
        uint64_t value = c->signature;
        if (index >= HEADER_SEND)
            value = index >= HEADER_RECV ? c->recv_at[peer] : c->send_at[peer];
        else if (index >= HEADER_SCALAR)
            value = weft_read_scalar(c->scalar, c->scalar_at, c->size);
        weft_store_relaxed(&scratch_of(c, peer)->banks[round % 2].headers[c->rank][index],
                           (uint64_t)weft_flag_of(round) << 32 |
                               (uint32_t)(index && index % 2 == 0 ? value >> 32 : value));
    }
}

/* False if the wait had to be given up. */
WEFT_INLINE bool await_word(call *c, uint32_t peer, const uint64_t *word, uint64_t round,
                            uint32_t *value)
{
    struct weft_spin spin = { 0, 0 };
    uint64_t got;

    while ((got = weft_poll(word)) >> 32 != weft_flag_of(round)) {
        if (!weft_spin_is_long(&spin))
            continue;
        weft_store_relaxed(&c->reports[peer].waiting,
                           weft_report_word(c->sequence, (uint32_t)round));
        if (weft_spin_must_end(&spin, c->watchdog))
            return false;
    }
    if (spin.turns >= WEFT_SPINS_PER_CHECK)
        weft_store_relaxed(&c->reports[peer].waiting, (uint64_t)0);
    *value = (uint32_t)got;
    return true;
}

/* False, in the thread that finds out, if the call has failed. */
WEFT_INLINE bool await_headers(call *c, struct peers *peers, uint64_t round, uint32_t words)
{
    const struct dda_bank *bank = &scratch_of(c, c->rank)->banks[round % 2];

    EACH_HEADER_WORD(at, c) {
        uint32_t peer = at / 8;
        uint32_t index = at % 8;
        uint32_t value;
        if (index >= words)
            continue;
        if (!await_word(c, peer, &bank->headers[peer][index], round, &value))
            return false;
        if (index) {
            ((weft_word *)&peers->values[(index - 1) / 2][peer])[(index - 1) % 2] = value;
        } else if (value != c->signature) {
            weft_store_relaxed(&c->reports[peer].mismatch,
                               weft_report_word(c->sequence, (uint32_t)round));
            weft_fence_release();
            weft_store_relaxed(c->watchdog.abort_flag, (uint32_t)WEFT_KERNEL_ABORTED);
            return false;
        }
    }
    return true;
}

#endif
