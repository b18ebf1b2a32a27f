/*
 * A warp's dealings with one end of a FIFO. The warps of a group do not wait for each other: each
 * finds out for itself that a slot is ready, and the last to finish with it tells the other end.
 */
#ifndef WEFT_GPU_KERNELS_FIFO_END_H
#define WEFT_GPU_KERNELS_FIFO_END_H

#include "accel_gpu/kernels/block_state.h"

/* From the best to the worst. */
enum readiness {
    READY,
    NOT_YET,
    AWAITS_PROXY,
    OTHER_TAG,
};

#define HEADER_SEEN (1ULL << 63)

WEFT_INLINE uint32_t header_index(uint64_t step)
{
    return (uint32_t)step % WEFT_FIFO_MAX_SLOTS;
}

WEFT_INLINE char *slot_of(const struct weft_fifo *fifo, uint64_t step)
{
    return fifo->slots + (((uint32_t)step + fifo->slot_shift) & (fifo->nslots - 1U)) * fifo->stride;
}

WEFT_INLINE weft_line *ll_lines_of(const struct weft_fifo *fifo, uint64_t step)
{
    return (weft_line *)(slot_of(fifo, step) + fifo->data_bytes);
}

WEFT_INLINE weft_line *header_of(const struct weft_fifo *fifo, uint64_t step)
{
    return (weft_line *)fifo->headers + header_index(step);
}

WEFT_INLINE uint64_t cached_head_of(const struct fifo_end *end)
{
    return *(const volatile uint64_t *)&end->fifo.cached_head;
}

/* Polls that cross the bus are scarce, so there one warp at a time makes them for the warp group.
 */
WEFT_INLINE bool begin_poll(struct fifo_end *end, uint64_t step)
{
    uint32_t bit = 1U << header_index(step);

    return !end->fifo.is_pinned || !(__atomic_fetch_or(&end->polled, bit, __ATOMIC_RELAXED) & bit);
}

WEFT_INLINE void end_poll(struct fifo_end *end, uint64_t step)
{
    if (end->fifo.is_pinned)
        __atomic_fetch_and(&end->polled, ~(1U << header_index(step)), __ATOMIC_RELAXED);
}

/* How many of its messages a sender need no longer keep. */
WEFT_INLINE uint64_t load_head(const struct weft_fifo *fifo)
{
    weft_line low = weft_load_line((const weft_line *)fifo->head);
    weft_line high = weft_load_line((const weft_line *)fifo->head + 1);

    return weft_min(weft_min(WEFT_HEAD_LIMIT(0, low[0]), WEFT_HEAD_LIMIT(1, low[1])),
                    weft_min(WEFT_HEAD_LIMIT(2, high[0]), WEFT_HEAD_LIMIT(3, high[1])));
}

WEFT_INLINE bool slot_is_free(struct fifo_end *end, uint64_t step)
{
    uint64_t head = cached_head_of(end);

    if (head + end->fifo.nslots <= step && begin_poll(end, step)) {
        head = load_head(&end->fifo);
        *(volatile uint64_t *)&end->fifo.cached_head = head;
        end_poll(end, step);
    }
    return head + end->fifo.nslots > step;
}

WEFT_INLINE enum readiness judge_header(weft_line header, uint64_t step, uint32_t tag)
{
    if (!WEFT_HEADER_IS_OF(step, header[0], header[1]))
        return NOT_YET;
    return header[0] >> 32 == tag ? READY : OTHER_TAG;
}

/* Once it is READY, *data is where the message lies. */
WEFT_INLINE enum readiness look_for_message(struct fifo_end *end, uint64_t step, uint32_t tag,
                                            char **data)
{
    volatile uint64_t *seen = &end->seen[header_index(step)];
    uint64_t word = *seen;

    if ((word & (HEADER_SEEN | WEFT_HEADER_FLAG_MASK)) !=
        (HEADER_SEEN | WEFT_HEADER_ADDRESS_WORD(step, 0))) {
        if (!begin_poll(end, step))
            return NOT_YET;
        weft_line header = weft_poll_line(header_of(&end->fifo, step));
        enum readiness readiness = judge_header(header, step, tag);
        word = header[1];
        if (readiness == READY) {
            weft_fence_block(); /* passes the poll's acquire on to the warps that read `seen` */
            *seen = HEADER_SEEN | word;
        }
        end_poll(end, step);
        if (readiness != READY)
            return readiness;
    }
    uintptr_t address = (word & ~HEADER_SEEN) >> WEFT_HEADER_FLAG_BITS;
    *data = address ? (char *)address /* NOLINT(performance-no-int-to-ptr) */
                    : slot_of(&end->fifo, step);
    return READY;
}

WEFT_INLINE void look_ahead(struct fifo_end *end, uint32_t messages, uint32_t tag)
{
    char *unused;

    look_for_message(end, end->fifo.step + messages + 1, tag, &unused);
}

WEFT_INLINE void post_header(struct fifo_end *end, uint64_t step, uint32_t tag, const char *address)
{
    weft_store_line(header_of(&end->fifo, step),
                    (weft_line){ WEFT_HEADER_TAG_WORD(step, tag),
                                 WEFT_HEADER_ADDRESS_WORD(step, (uintptr_t)address) });
}

/*
 * Only a group's first warp counts, since it may be done with a short message before the others are
 * with the one before. The kernel must not end until what it has sent by address has been read.
 */
WEFT_INLINE void count_message(struct fifo_end *end, const struct warp *self, bool is_awaited)
{
    uint64_t head = end->fifo.step + self->cursor.messages + 1;

    if (self->group.index != 0)
        return;
    if (is_awaited)
        *(volatile uint32_t *)&STATE->awaits_reader = true;
    if (!self->group_bits) {
        end->taken = self->cursor.messages + 1;
        if (is_awaited)
            end->fifo.awaited_head = head;
        return;
    }
    __atomic_fetch_add(&end->taken, 1, __ATOMIC_RELAXED);
    for (uint64_t known = 0; is_awaited && known < head;)
        if (__atomic_compare_exchange_n(&end->fifo.awaited_head, &known, head, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            break;
}

/*
 * Count this warp as done with a message, and say whether it is the last of @p warps. The last one
 * clears the count, which is safe: the header is not used again before that warp has told the peer.
 */
WEFT_INLINE bool arrive(struct fifo_end *end, uint64_t step, uint32_t warps)
{
    uint32_t shift = 8 * header_index(step);

    if (warps == 1)
        return true;
    if (end->fifo.sends)
        weft_fence_block();
    if ((__atomic_fetch_add(&end->arrived, 1U << shift, __ATOMIC_RELAXED) >> shift & 0xff) + 1 <
        warps)
        return false;
    __atomic_fetch_sub(&end->arrived, warps << shift, __ATOMIC_RELAXED);
    return true;
}

/* Flags of LL lines repeat after WEFT_FLAG_LIFETIME messages, so old lines are zeroed by then. */
WEFT_INLINE void give_slot_back(struct fifo_end *end, uint64_t step)
{
    const struct weft_fifo *fifo = &end->fifo;

    *(volatile uint64_t *)&end->seen[header_index(step)] = 0;
    if (step >= WEFT_FLAG_LIFETIME && step % WEFT_FLAG_LIFETIME < fifo->nslots) {
        WEFT_NOT_UNROLLED
        for (uint32_t i = 0; i < (fifo->stride - fifo->data_bytes) / sizeof(weft_line); i++)
            weft_store_line(ll_lines_of(fifo, step) + i, (weft_line){ 0, 0 });
        weft_fence_release();
    }
    weft_store_relaxed(fifo->head + header_index(step), step + WEFT_FIFO_MAX_SLOTS);
}

#endif
