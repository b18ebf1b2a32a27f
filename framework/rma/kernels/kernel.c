/* Puts, signals and waits on a GPU. */
#include <weft/device/flags.h>

#include "../shared.h"

#define MOST_BYTES_AT_ONCE (1U << 30)
#define TURNS_PER_LOOK 64 /* at the ring, across the bus, while a peer's own store is expected */

typedef const struct weft_rma_launch arguments;

/* Thread 0 writes it, between two barriers. */
struct order {
    char *pointers[2];
    uint32_t bytes;
    bool stops;
};

static WEFT_SHARED struct order shared_order;

/* A warp must come to the block's barrier whole, and thread 0 may have gone round a loop alone. */
WEFT_INLINE void join_thread_0(void)
{
    weft_sync_warp();
    weft_sync_block();
}

WEFT_INLINE struct weft_crew block_crew(void)
{
    return (struct weft_crew){ weft_warp_index(), WEFT_WARPS };
}

WEFT_INLINE struct weft_rma_counter *counter_of(arguments *launch, int32_t peer, int32_t signal)
{
    return &launch->counters[(uint64_t)peer * WEFT_SIGNALS + (uint64_t)signal];
}

WEFT_INLINE void copy(arguments *launch)
{
    struct weft_crew crew = { weft_block_index() * WEFT_WARPS + weft_warp_index(),
                              launch->blocks * WEFT_WARPS };

    for (uint64_t done = 0; done < launch->count; done += MOST_BYTES_AT_ONCE) {
        char *pointers[2] = { (char *)launch->from + done, launch->header.to + done };
        weft_copy(pointers, 1, (uint32_t)weft_min(launch->count - done, MOST_BYTES_AT_ONCE), crew);
    }
}

WEFT_INLINE void copy_and_signal(arguments *launch)
{
    struct weft_rma_counter *counter =
        counter_of(launch, launch->header.peer, launch->header.signal);
    uint64_t sent = weft_thread_index() == 0 ? counter->sent + 1 : 0;

    copy(launch);
    join_thread_0();
    if (weft_thread_index() == 0) {
        weft_fence_release();
        weft_store_relaxed(launch->flag, sent);
        counter->sent = sent;
    }
}

WEFT_INLINE bool await_room(arguments *launch, uint64_t filled, uint64_t *emptied)
{
    for (struct weft_spin spin = { 0, 0 }; filled - *emptied >= WEFT_RMA_SLOTS;) {
        *emptied = weft_poll(&launch->rings->out.emptied);
        if (weft_spin_is_long(&spin) && weft_spin_must_end(&spin, launch->watchdog))
            return false;
    }
    weft_acquire_polled();
    return true;
}

WEFT_INLINE void stage(arguments *launch, struct order *order)
{
    struct weft_rma_ring *ring = &launch->rings->out;
    uint64_t filled = weft_thread_index() == 0 ? weft_poll(&ring->filled) : 0;
    uint64_t emptied = filled - WEFT_RMA_SLOTS;
    uint64_t done = 0;

    do {
        uint32_t bytes = (uint32_t)weft_min(launch->count - done, WEFT_RMA_SLOT_BYTES);
        struct weft_rma_slot *slot = &ring->slots[filled % WEFT_RMA_SLOTS];
        if (weft_thread_index() == 0)
            *order = (struct order){ { (char *)launch->from + done, slot->data },
                                     bytes,
                                     !await_room(launch, filled, &emptied) };
        join_thread_0();
        if (order->stops)
            return;
        weft_copy(order->pointers, 1, bytes, block_crew());
        join_thread_0();
        if (weft_thread_index() == 0) {
            slot->header = launch->header;
            slot->header.offset += done;
            slot->header.bytes = bytes;
            if (done + bytes < launch->count)
                slot->header.signal = WEFT_RMA_NO_SIGNAL;
            weft_fence_release();
            weft_store_relaxed(&ring->filled, ++filled);
        }
        done += bytes;
    } while (done < launch->count);
}

/* Until the signals are there, or the wait must end, or a piece has come: then that is returned. */
WEFT_INLINE struct weft_rma_slot *await_any(arguments *launch)
{
    struct weft_rma_counter *counter =
        counter_of(launch, launch->header.peer, launch->header.signal);
    struct weft_rma_ring *ring = &launch->rings->in;
    uint64_t taken = counter->taken + launch->count;
    uint64_t delivered = counter->delivered;
    struct weft_rma_slot *slot = 0;
    bool has_reported = false;

    for (struct weft_spin spin = { 0, 0 };;) {
        if (weft_poll(&counter->stored) + delivered >= taken) {
            counter->taken = taken;
            break;
        }
        if (!launch->flag || spin.turns % TURNS_PER_LOOK == TURNS_PER_LOOK - 1) {
            uint64_t emptied = weft_load_relaxed(&ring->emptied);
            slot = weft_poll(&ring->filled) == emptied ? 0 : &ring->slots[emptied % WEFT_RMA_SLOTS];
        }
        if (slot)
            break;
        if (!weft_spin_is_long(&spin))
            continue;
        weft_store_relaxed(&launch->rings->report,
                           taken << 32 | (uint32_t)(launch->header.peer + 1));
        has_reported = true;
        if (weft_spin_must_end(&spin, launch->watchdog))
            break;
    }
    weft_acquire_polled();
    if (has_reported)
        weft_store_relaxed(&launch->rings->report, (uint64_t)0);
    return slot;
}

/*
 * It also copies what the host has received, from any peer, into the windows. The host cannot: a
 * call to the driver might wait for this very kernel.
 */
WEFT_INLINE void wait(arguments *launch, struct order *order)
{
    struct weft_rma_ring *ring = &launch->rings->in;

    for (;;) {
        struct weft_rma_header header = { 0, 0, 0, 0, 0, 0 };
        if (weft_thread_index() == 0) {
            struct weft_rma_slot *slot = await_any(launch);
            if (slot)
                header = slot->header;
            *order = (struct order){ { slot ? slot->data : 0, header.to }, header.bytes, !slot };
        }
        join_thread_0();
        if (order->stops)
            return;
        weft_copy(order->pointers, 1, order->bytes, block_crew());
        join_thread_0();
        if (weft_thread_index() == 0) {
            if (header.signal != WEFT_RMA_NO_SIGNAL)
                counter_of(launch, header.peer, header.signal)->delivered++;
            weft_fence_release();
            weft_store_relaxed(&ring->emptied, weft_load_relaxed(&ring->emptied) + 1);
        }
    }
}

WEFT_EARLY_KERNEL(weft_one_sided, struct weft_rma_launch, launch)
{
    struct order *order = (struct order *)&shared_order;

    weft_await_stream();
    if (launch->action == WEFT_RMA_COPY)
        copy(launch);
    else if (launch->action == WEFT_RMA_COPY_AND_SIGNAL)
        copy_and_signal(launch);
    else if (launch->action == WEFT_RMA_STAGE)
        stage(launch, order);
    else
        wait(launch, order);
}
