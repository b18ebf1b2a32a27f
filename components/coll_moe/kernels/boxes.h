/* Puts boxes to other islands, and awaits theirs. All threads of a block call these together. */
#ifndef WEFT_MOE_KERNELS_BOXES_H
#define WEFT_MOE_KERNELS_BOXES_H

#include "block.h"

#define IS_FIRST_THREAD (weft_thread_index() == 0)

/* The peer may be waiting for this rank to land what it has put, so the block does so meanwhile. */
WEFT_INLINE bool await_count(const uint64_t *count, uint64_t due, const int32_t *peer,
                             uint64_t epoch)
{
    arguments *launch = &BLOCK->launch;

    for (struct weft_spin spin = { 0, 0 };;) {
        if (IS_FIRST_THREAD) {
            bool must_land = false;
            while (!must_land && weft_poll(count) < due && keep_waiting(launch, &spin, epoch, peer))
                must_land = weft_has_pieces_to_land(&launch->channel.landing);
            if (!must_land && !BLOCK->has_failed)
                end_waiting(launch, &spin);
            BLOCK->goes_on = must_land;
        }
        weft_rejoin_block();
        if (!BLOCK->goes_on)
            return meet();
        weft_land(&launch->channel.landing, &BLOCK->piece);
    }
}

WEFT_INLINE uint32_t signal_of(arguments *launch, uint64_t epoch)
{
    return moe_signal(launch->first_signal, launch->call.buffer, moe_is_combine(epoch));
}

/* Wait for the put that has last used @p stage, if any has. */
WEFT_INLINE bool await_stage(uint32_t stage, uint64_t epoch)
{
    const struct weft_descriptor_ring *ring = BLOCK->launch.channel.ring;
    uint64_t ticket = BLOCK->tickets[stage];

    return !ticket ||
           await_count(&ring->done[ticket % WEFT_CHANNEL_DEPTH], ticket,
                       &ring->entries[ticket % WEFT_CHANNEL_DEPTH].descriptor.peer, epoch);
}

WEFT_INLINE void copy_to_stage(char *stage, char *from, uint32_t bytes)
{
    if (IS_FIRST_THREAD) {
        BLOCK->piece.pointers[0] = from;
        BLOCK->piece.pointers[1] = stage;
    }
    weft_rejoin_block();
    weft_copy(BLOCK->piece.pointers, 1, bytes,
              (struct weft_warp_group){ weft_warp_index(), WEFT_WARPS });
}

/* Each put takes a stage, used or not. So the channel's ring is never full, and posting never
 * waits. */
WEFT_INLINE bool put_box(uint32_t index, uint64_t bytes, uint64_t epoch, uint32_t *puts)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_link *link = &launch->call.shape.links[index];
    char *box = (char *)moe_box(&launch->call, index);

    for (uint64_t done = 0; done < bytes;) {
        uint32_t stage = (*puts)++ % MOE_STAGES;
        struct weft_descriptor put = {
            .kind = WEFT_DESCRIPTOR_PUT,
            .data = link->is_reached ? box : launch->staging + stage * MOE_STAGE_BYTES,
            .bytes = link->is_reached ? bytes : weft_min(bytes - done, MOE_STAGE_BYTES),
            .on_device = link->is_reached,
            .peer = link->rank,
            .window = launch->window,
            .offset = moe_box_offset(&launch->call, link->box) + done,
        };

        if (!await_stage(stage, epoch))
            return false;
        if (!link->is_reached)
            copy_to_stage(put.data, box + done, (uint32_t)put.bytes);
        done += put.bytes;
        put.signal = done == bytes ? (int32_t)signal_of(launch, epoch) : WEFT_NO_SIGNAL;
        weft_rejoin_block();
        if (IS_FIRST_THREAD)
            BLOCK->tickets[stage] =
                weft_channel_post(&launch->channel, put,
                                  (struct weft_channel_wait){ .watchdog = launch->watchdog,
                                                              .report = launch->report });
        weft_rejoin_block();
    }
    return true;
}

WEFT_INLINE bool is_last_to_arrive(arguments *launch)
{
    if (IS_FIRST_THREAD) {
        weft_fence_release();
        uint64_t arrivals = __atomic_fetch_add(launch->arrivals, 1, __ATOMIC_RELAXED) + 1;
        (void)weft_poll(launch->arrivals); /* what acquires it, where an atomic addition does not */
        weft_acquire_polled();
        BLOCK->goes_on = arrivals % launch->call.shape.blocks == 0;
    }
    weft_rejoin_block();
    bool is_last = BLOCK->goes_on;
    weft_rejoin_block();
    return is_last;
}

/**
 * After a barrier. The last block to come here puts the boxes of @p epoch, and waits until they
 * have gone. @p counts has the entries of each, or is NULL for an empty call. False if it has
 * failed.
 */
WEFT_INLINE bool put_boxes(uint64_t epoch, uint8_t signature, const uint32_t *counts)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_call *call = &launch->call;
    struct moe_links links = moe_links_of(&call->shape, moe_is_combine(epoch));
    uint32_t puts = 0;

    if (!is_last_to_arrive(launch))
        return true;
    WEFT_EACH_IN_BLOCK(stage, MOE_STAGES)
        BLOCK->tickets[stage] = 0;
    WEFT_EACH_IN_BLOCK(i, links.end - links.first)
        *moe_box(call, links.first + i) =
            (struct moe_box_header){ moe_flag(epoch, signature), counts ? counts[i] : 0 };
    weft_rejoin_block();
    for (uint32_t i = 0; i < links.end - links.first; i++)
        if (!put_box(links.first + i,
                     moe_box_bytes(&call->shape, call->format, counts ? counts[i] : 0), epoch,
                     &puts))
            return false;
    for (uint32_t stage = 0; stage < MOE_STAGES; stage++)
        if (!await_stage(stage, epoch))
            return false;
    return true;
}

WEFT_INLINE bool await_box(uint32_t index, uint64_t epoch, uint8_t signature)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_link *link = &launch->call.shape.links[index];

    if (!await_count(launch->signals + (uint32_t)link->rank * MOE_SIGNALS +
                         signal_of(launch, epoch),
                     moe_signals_due(link, launch->call.buffer, epoch), &link->rank, epoch))
        return false;
    uint64_t flag = moe_box(&launch->call, index)->flag;
    if (flag != moe_flag(epoch, signature))
        refuse(launch, MOE_OTHER_CALL, (uint32_t)link->rank, signature, (uint8_t)flag);
    return meet();
}

WEFT_INLINE bool await_boxes(const struct moe_shape *shape, uint64_t epoch, uint8_t signature)
{
    struct moe_links links = moe_links_of(shape, !moe_is_combine(epoch));

    for (uint32_t index = links.first; index < links.end; index++)
        if (!await_box(index, epoch, signature))
            return false;
    return true;
}

#endif
