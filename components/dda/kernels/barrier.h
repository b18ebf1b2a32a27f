/* The headers with which a block meets its peers in each round. */
#ifndef WEFT_DDA_BARRIER_H
#define WEFT_DDA_BARRIER_H

#include "dda/kernels/batch.h"

/** Which headers of the block's round: those of the first so many parts, and so many of their
 * lines. */
struct headers {
    uint32_t parts, lines;
};

struct header_place {
    uint32_t part, peer;
    enum header_line line;
};

/* The last warp comes first, since in a short call it has no peer's data to wait for. */
WEFT_INLINE uint32_t first_line_of_thread(void)
{
    return (weft_thread_index() + WEFT_WARP) % WEFT_THREADS;
}

WEFT_INLINE uint32_t lines_before(const struct block *block, uint32_t part)
{
    return header_index(block->launch, part, 0) * HEADER_LINES;
}

/* False if the round does without that line. */
WEFT_INLINE bool find_line(const struct block *block, struct headers headers, uint32_t at,
                           struct header_place *place)
{
    uint32_t log_ranks = block->launch->log_ranks;

    place->part = block->has_one_call ? 0 : at / HEADER_LINES >> log_ranks;
    place->peer = at / HEADER_LINES - (place->part << log_ranks);
    place->line = at % HEADER_LINES;
    return place->peer < block->launch->nranks && place->line < headers.lines;
}

#define EACH_HEADER_LINE(place, block, headers)                                                    \
    WEFT_NOT_UNROLLED                                                                              \
    for (uint32_t at = first_line_of_thread(); at < lines_before(block, (headers).parts);          \
         at += WEFT_THREADS)                                                                       \
        if (find_line(block, headers, at, &(place)))

WEFT_INLINE const struct dda_call *call_at(const struct block *block, uint32_t part)
{
    return &block->launch->calls[block->has_one_call ? 0 : BATCHES->calls[part]];
}

/* Where @p peer has a buffer of this rank's, or only its phase if it is not to touch it. */
WEFT_INLINE uint64_t address_for(launch_arguments *launch, const char *buffer, uint32_t exposure,
                                 uint32_t peer)
{
    if (exposure == DDA_NOT_EXPOSED)
        return weft_phase_of(buffer);
    if (exposure == DDA_AT_SAME_ADDRESS)
        return (uintptr_t)buffer;
    return (uintptr_t)buffer + launch->words[launch->shifts_at + exposure * launch->nranks + peer];
}

WEFT_INLINE uint64_t signature_at(const struct block *block, uint32_t part)
{
    return block->is_on_trial ? block->launch->digest : call_at(block, part)->signature;
}

WEFT_INLINE uint64_t content_of(const struct block *block, struct header_place place)
{
    const struct dda_call *call = call_at(block, place.part);
    const char *send = call->send, *recv = call->recv;
    uint32_t send_exposure = call->cut.send_exposure, recv_exposure = call->cut.recv_exposure;

    if (place.line == SIGNATURES)
        return signature_at(block, place.part);
    if (place.line != SCALARS)
        return address_for(block->launch, place.line == INPUTS ? send : recv,
                           place.line == INPUTS ? send_exposure : recv_exposure, place.peer);
    if (!(call->cut.shape & DDA_SCALAR_IS_ADDRESS))
        return call->scalar;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return weft_read_scalar(0, (const char *)call->scalar, 1U << call->log_size);
}

WEFT_INLINE weft_line *header_line_in(const struct block *block, uint32_t owner, uint32_t source,
                                      struct header_place place)
{
    struct dda_bank *bank =
        &scratch_of(block->launch, block->index, owner)->banks[block->round % 2];

    return (weft_line *)bank->headers[header_index(block->launch, place.part, source)] + place.line;
}

/** What a header speaks for. */
enum release {
    RELEASES_NOTHING,
    RELEASES_EARLIER_KERNELS,
    RELEASES_BLOCK, /* what the block wrote before it synchronized */
};

WEFT_INLINE bool has_header_lines(const struct block *block, struct headers headers)
{
    return first_line_of_thread() < lines_before(block, headers.parts);
}

WEFT_INLINE void send_headers(const struct block *block, struct headers headers,
                              enum release release)
{
    struct header_place place;

    if (!has_header_lines(block, headers))
        return;
    if (release == RELEASES_BLOCK)
        weft_fence_release(); /* NOLINT(bugprone-branch-clone): on NVIDIA the two differ */
    else if (release == RELEASES_EARLIER_KERNELS)
        weft_fence_earlier_kernels();
    EACH_HEADER_LINE(place, block, headers)
        weft_store_line(header_line_in(block, place.peer, block->launch->rank, place),
                        weft_line_of(content_of(block, place), flag_of(block)));
}

/* A block on trial waits for a peer to come to the first call in which it has a part alone. */
WEFT_INLINE uint64_t report_word_of(const struct block *block, struct header_place place)
{
    const struct dda_call *call = call_at(block, place.part);

    if (block->is_on_trial) {
        uint32_t first = 0;
        WEFT_NOT_UNROLLED
        while (!has_part_in(block, cut_alone(block->launch, first)))
            first++;
        call = &block->launch->calls[first];
    }
    return weft_report_word(call->sequence, (uint32_t)block->round);
}

WEFT_INLINE bool trial_has_failed(const struct block *block)
{
    return block->is_on_trial && *(const volatile uint32_t *)&MEETING->disagrees;
}

WEFT_INLINE void fail_trial(void)
{
    *(volatile uint32_t *)&MEETING->disagrees = true;
}

/* False if the wait had to be given up. It also ends if a trial fails. */
WEFT_INLINE bool await_line(const struct block *block, struct header_place place, uint64_t *content)
{
    launch_arguments *launch = block->launch;
    const weft_line *at = header_line_in(block, launch->rank, place.peer, place);
    struct weft_spin spin = { 0, 0 };
    weft_line line;

    while (!weft_line_has(line = weft_poll_line(at), flag_of(block)) && !trial_has_failed(block)) {
        if (block->is_on_trial && weft_line_has(line, weft_flag_of(block->round)))
            fail_trial();
        if (__builtin_expect(!weft_spin_is_long(&spin), true))
            continue;
        weft_store_relaxed(&launch->reports[place.peer].waiting, report_word_of(block, place));
        if (weft_spin_must_end(&spin, launch->watchdog))
            return false;
    }
    if (__builtin_expect(spin.turns >= WEFT_SPINS_PER_CHECK, false))
        weft_store_relaxed(&launch->reports[place.peer].waiting, (uint64_t)0);
    *content = (uint32_t)line[0] | line[1] << 32;
    return true;
}

WEFT_INLINE void report_mismatch(const struct block *block, struct header_place place)
{
    weft_store_relaxed(&block->launch->reports[place.peer].mismatch, report_word_of(block, place));
    weft_fence_release();
    weft_store_relaxed(block->launch->watchdog.abort_flag, (uint32_t)WEFT_KERNEL_ABORTED);
}

/* The block must synchronize before it reads what they have brought, or whether it has failed. */
WEFT_INLINE void await_headers(const struct block *block, struct headers headers, bool acquires)
{
    struct header_place place;

    EACH_HEADER_LINE(place, block, headers) {
        uint64_t content = 0;
        bool has_come = await_line(block, place, &content);
        bool differs = place.line == SIGNATURES && content != signature_at(block, place.part);
        if (has_come && differs && block->is_on_trial) {
            fail_trial();
            return;
        }
        if (__builtin_expect(!has_come || differs, false)) {
            if (has_come)
                report_mismatch(block, place);
            MEETING->failed = true;
            return;
        }
        MEETING->contents[place.line][header_index(block->launch, place.part, place.peer)] =
            content;
        if (acquires)
            weft_acquire_polled();
    }
}

/* A warp must come to the block's barrier whole, and one thread may have polled alone. */
WEFT_INLINE void synchronize(void)
{
    weft_sync_warp();
    weft_sync_block();
}

/* False if the block cannot go on with the batch, for its trial or the call has failed. */
WEFT_INLINE bool end_waiting(const struct block *block)
{
    synchronize();
    return !MEETING->failed && !trial_has_failed(block);
}

/*
 * For a block that has synchronized since it last read the round's bank. Flags repeat, so old ones
 * are zeroed by then. Peers write there again only after this block's next header.
 */
WEFT_INLINE void clean_if_due(const struct block *block)
{
    uint64_t round = block->round;

    if (__builtin_expect(round % WEFT_FLAG_LIFETIME > 1 || round < WEFT_FLAG_LIFETIME, true))
        return;
    uint64_t *words =
        (uint64_t *)&scratch_of(block->launch, block->index, block->launch->rank)->banks[round % 2];
    WEFT_NOT_UNROLLED
    WEFT_EACH_IN_BLOCK(i, sizeof(struct dda_bank) / 8)
        weft_store_relaxed(words + i, (uint64_t)0);
    weft_fence_release();
    weft_sync_block();
}

/* False as end_waiting() is. */
WEFT_INLINE bool end_round(struct block *block)
{
    if (!end_waiting(block))
        return false;
    block->is_on_trial = false;

    /* From here on, the block waits only for kernels that are running. */
    if (is_last_batch(block))
        weft_release_stream();
    clean_if_due(block);
    return true;
}

#endif
