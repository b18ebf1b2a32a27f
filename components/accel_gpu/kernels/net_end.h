/*
 * What a block hears from the proxy. Reads over PCIe are slow, and few can be on their way at once.
 * So warps look only at the block's own counts, and one warp at a time renews those. In a launch of
 * many blocks it reads a copy of the news on the GPU, which one block at a time renews in turn.
 */
#ifndef WEFT_GPU_KERNELS_NET_END_H
#define WEFT_GPU_KERNELS_NET_END_H

#include "accel_gpu/kernels/fifo_end.h"

/* Whether the message has arrived, or has a free slot to leave from. */
WEFT_INLINE bool net_is_ready(const struct fifo_end *end, uint64_t step)
{
    return cached_head_of(end) + (end->fifo.sends ? end->fifo.nslots : 0) > step;
}

/* The whole warp calls these. True if no other warp had the turn, which this one must then end. */
WEFT_INLINE bool take_turn(uint32_t *is_taken)
{
    return weft_ballot(weft_lane_index() == 0 &&
                       !__atomic_exchange_n(is_taken, 1, __ATOMIC_RELAXED));
}

WEFT_INLINE void end_turn(uint32_t *is_taken)
{
    weft_sync_warp();
    if (weft_lane_index() == 0)
        weft_store_relaxed(is_taken, 0U);
}

/* A late store may put an older word back, but the next turn mends that. */
WEFT_INLINE void renew_copy(launch_arguments *launch)
{
    struct weft_news_copy *copy = launch->news_copy;

    if (!take_turn(&copy->is_being_renewed))
        return;
    WEFT_EACH_IN_WARP(i, launch->program.news_words) {
        uint64_t known = weft_load_relaxed(&copy->news.words[i]);
        uint64_t word = weft_poll(&launch->news->words[i]);
        if (word == known)
            continue;
        weft_acquire_polled();
        weft_fence_device();
        weft_store_relaxed(&copy->news.words[i], word);
    }
    end_turn(&copy->is_being_renewed);
}

WEFT_INLINE void poll_proxy(launch_arguments *launch)
{
    const struct weft_news *news = launch->shares_polls ? &launch->news_copy->news : launch->news;

    if (!take_turn(&STATE->is_polling_proxy))
        return;
    if (launch->shares_polls)
        renew_copy(launch);
    WEFT_EACH_IN_WARP(index, STATE->chain.nfifos + 1) {
        bool is_fifo = index < STATE->chain.nfifos;
        struct fifo_end *end = &STATE->ends[is_fifo ? index : 0];
        if (is_fifo && !end->fifo.is_net)
            continue;
        uint32_t at = is_fifo ? end->fifo.count_at : 0;
        uint64_t word = weft_poll(&news->words[at / 8]);
        uint64_t count = cached_head_of(end);
        int8_t more = (int8_t)((word >> at % 8 * 8) - count);

        if (!is_fifo) {
            *(volatile uint32_t *)&STATE->may_end = word == launch->doorbell_value;
        } else if (more > 0) {
            weft_fence_block(); /* passes the poll's acquire on to the warps that read the count */
            *(volatile uint64_t *)&end->fifo.cached_head = count + (uint8_t)more;
        }
    }
    end_turn(&STATE->is_polling_proxy);
}

#endif
