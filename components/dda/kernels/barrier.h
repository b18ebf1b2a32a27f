/* The headers with which a block meets its peers in each round. */
#ifndef WEFT_DDA_BARRIER_H
#define WEFT_DDA_BARRIER_H

#include "dda/kernels/batch.h"

/* A header's words, each with 32 bits of content. Each header_value takes two. */
enum {
    WORD_SIGNATURE,
    WORD_FIRST_VALUE,
    WORD_PROPOSAL = WORD_FIRST_VALUE + 2 * HEADER_VALUES,
    HEADER_WORDS,
};

/** Which headers a round has: those of some parts, in full or only as signatures. */
struct headers {
    uint64_t round;
    uint32_t first_part, end_part;
    bool is_first; /* of the batch's rounds */
};

struct header_word {
    uint32_t part, peer, index;
};

/* The last two warps come first, since in a short call they have no data to wait for. */
WEFT_INLINE uint32_t first_word_of_thread(void)
{
    return (weft_thread_index() + 2 * WEFT_WARP) % WEFT_THREADS;
}

#define EACH_HEADER_WORD(at, headers)                                                              \
    for (uint32_t at =                                                                             \
             header_index((headers).first_part, 0) * HEADER_WORDS + first_word_of_thread();        \
         (at) < header_index((headers).end_part, 0) * HEADER_WORDS; (at) += WEFT_THREADS)

/* False if the round does without that word. */
WEFT_INLINE bool find_word(struct headers headers, uint32_t at, struct header_word *word)
{
    *word = (struct header_word){ .part = at / HEADER_WORDS >> LAUNCH->log_ranks,
                                  .peer = at / HEADER_WORDS & ((1U << LAUNCH->log_ranks) - 1),
                                  .index = at % HEADER_WORDS };
    const struct part *part = &BATCH->parts[word->part];

    if (word->peer >= LAUNCH->nranks)
        return false;
    if (word->index == WORD_SIGNATURE || !headers.is_first)
        return word->index == WORD_SIGNATURE;
    if (word->index == WORD_PROPOSAL)
        return word->part == 0;
    if ((word->index - WORD_FIRST_VALUE) / 2 == SCALARS)
        return CALL_OF(part).op == WEFT_DEVICE_PRE_MUL_SUM;
    return !(part->shape & DDA_IN_LINES);
}

/* Where @p peer has a buffer of this rank's, or 0 if it is not to touch it. */
WEFT_INLINE uint64_t address_for(const char *buffer, uint32_t exposure, uint32_t peer)
{
    if (exposure == DDA_NOT_EXPOSED)
        return 0;
    if (exposure == DDA_AT_SAME_ADDRESS)
        return (uintptr_t)buffer;
    return (uintptr_t)buffer +
           LAUNCH->shifts[(LAUNCH->ncalls + exposure) * DDA_SHIFTS_PER_CALL + peer];
}

WEFT_INLINE uint32_t content_of(struct header_word word)
{
    const struct part *part = &BATCH->parts[word.part];
    uint32_t which = (word.index - WORD_FIRST_VALUE) / 2;
    uint64_t value = CALL_OF(part).scalar;

    if (word.index == WORD_SIGNATURE)
        return CALL_OF(part).signature;
    if (word.index == WORD_PROPOSAL)
        return BATCH->proposed;
    if (which == INPUTS)
        value = address_for(CALL_OF(part).send, CALL_OF(part).send_exposure, word.peer);
    else if (which == OUTPUTS)
        value = address_for(CALL_OF(part).recv, CALL_OF(part).recv_exposure, word.peer);
    else if (part->shape & DDA_SCALAR_IS_ADDRESS) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        value = weft_read_scalar(0, (const char *)value, 1U << CALL_OF(part).log_size);
    return (uint32_t)(value >> (word.index - WORD_FIRST_VALUE) % 2 * 32);
}

WEFT_INLINE uint64_t *word_in(uint64_t round, uint32_t owner, uint32_t source,
                              struct header_word word)
{
    struct dda_bank *bank = &scratch_of(owner)->banks[round % 2];

    return &bank->headers[header_index(word.part, source)][word.index];
}

/* Peers write to the other bank only after this block's next header. Returns whether it cleaned. */
WEFT_INLINE bool clean_if_due(uint64_t round)
{
    if (round < WEFT_FLAG_LIFETIME || round % WEFT_FLAG_LIFETIME > 1)
        return false;
    uint64_t *words = (uint64_t *)&scratch_of(LAUNCH->rank)->banks[!(round % 2)];
    WEFT_EACH_IN_BLOCK(i, sizeof(struct dda_bank) / 8)
        weft_store_relaxed(words + i, (uint64_t)0);
    weft_sync_block();
    return true;
}

/* With @p releases, whoever sees a header sees what the block wrote before it synchronized. */
WEFT_INLINE void send_headers(struct headers headers, bool releases)
{
    bool has_cleaned = clean_if_due(headers.round);

    if (first_word_of_thread() >= header_index(headers.end_part, 0) * HEADER_WORDS)
        return;
    if (releases || has_cleaned)
        weft_fence_release();
    else if (headers.is_first && !(BATCH->shapes & DDA_IN_LINES))
        weft_fence_earlier_kernels();
    EACH_HEADER_WORD(at, headers) {
        struct header_word word;
        if (find_word(headers, at, &word))
            weft_store_relaxed(word_in(headers.round, word.peer, LAUNCH->rank, word),
                               (uint64_t)weft_flag_of(headers.round) << 32 | content_of(word));
    }
}

WEFT_INLINE uint64_t report_word_of(uint64_t round, struct header_word word)
{
    return weft_report_word(CALL_OF(&BATCH->parts[word.part]).sequence, (uint32_t)round);
}

/* False if the wait had to be given up. */
WEFT_INLINE bool await_word(uint64_t round, struct header_word word, uint32_t *content)
{
    const uint64_t *at = word_in(round, LAUNCH->rank, word.peer, word);
    struct weft_spin spin = { 0, 0 };
    uint64_t got;

    while ((got = weft_poll(at)) >> 32 != weft_flag_of(round)) {
        if (!weft_spin_is_long(&spin))
            continue;
        weft_store_relaxed(&LAUNCH->reports[word.peer].waiting, report_word_of(round, word));
        if (weft_spin_must_end(&spin, LAUNCH->watchdog))
            return false;
    }
    if (spin.turns >= WEFT_SPINS_PER_CHECK)
        weft_store_relaxed(&LAUNCH->reports[word.peer].waiting, (uint64_t)0);
    *content = (uint32_t)got;
    return true;
}

/* False if the peer has made another call. */
WEFT_INLINE bool take_word(uint64_t round, struct header_word word, uint32_t content)
{
    const struct part *part = &BATCH->parts[word.part];
    uint32_t half = word.index - WORD_FIRST_VALUE;

    if (word.index == WORD_PROPOSAL) {
        BATCH->proposals[word.peer] = content;
    } else if (word.index != WORD_SIGNATURE) {
        ((weft_word *)&values_of(part, half / 2)[word.peer])[half % 2] = content;
    } else if (content != CALL_OF(part).signature) {
        weft_store_relaxed(&LAUNCH->reports[word.peer].mismatch, report_word_of(round, word));
        weft_fence_release();
        weft_store_relaxed(LAUNCH->watchdog.abort_flag, (uint32_t)WEFT_KERNEL_ABORTED);
        return false;
    }
    return true;
}

/* False, in the thread that finds out, if the call has failed. */
WEFT_INLINE bool await_headers(struct headers headers)
{
    bool has_polled = false;

    EACH_HEADER_WORD(at, headers) {
        struct header_word word;
        uint32_t content;
        if (!find_word(headers, at, &word))
            continue;
        if (!await_word(headers.round, word, &content) || !take_word(headers.round, word, content))
            return false;
        has_polled = true;
    }
    if (has_polled && !(BATCH->shapes & DDA_IN_LINES))
        weft_acquire_polled();
    return true;
}

/*
 * Await a batch's first headers, and return how many parts all ranks have. The block must
 * synchronize before it reads what they have brought, or whether it has failed.
 */
WEFT_INLINE uint32_t agree_on_batch(uint64_t round)
{
    struct headers headers = { .round = round, .end_part = 1, .is_first = true };

    for (;;) {
        if (!await_headers(headers))
            BATCH->failed = true;
        if (headers.first_part || BATCH->proposed == 1)
            return headers.end_part;
        weft_sync_block();
        headers.first_part = 1;
        headers.end_part = BATCH->failed ? 1 : BATCH->proposed;
        for (uint32_t rank = 0; rank < LAUNCH->nranks; rank++)
            headers.end_part = (uint32_t)weft_min(headers.end_part, BATCH->proposals[rank]);
    }
}

/* Once a block has heard its peers in its last batch, it waits only for kernels that are running.
 */
WEFT_INLINE void release_stream_if_last(uint32_t agreed)
{
    if (agreed == BATCH->proposed && !BATCH->has_more)
        weft_release_stream();
}

#endif
