/* Puts, signals and waits on a GPU. */
#include <weft/device/channel.h>

#include "launch.h"

#define MOST_BYTES_AT_ONCE (1U << 30)
#define TURNS_PER_LOOK                                                                             \
    64 /* at the channel, across the bus, while a peer's own store is expected                     \
        */

typedef const struct rma_launch arguments;

/* Thread 0 writes it, between two barriers. */
struct order {
    struct weft_landing_piece piece;
    bool goes_on;
};

static WEFT_SHARED struct order shared_order;

WEFT_INLINE struct weft_channel_wait wait_of(arguments *launch)
{
    launch->report->peer = launch->put.peer;
    launch->report->op_class = launch->op_class;
    return (struct weft_channel_wait){ .watchdog = launch->watchdog, .report = launch->report };
}

WEFT_INLINE void post_and_await(arguments *launch, struct weft_descriptor descriptor)
{
    struct weft_channel_wait wait = wait_of(launch);
    uint64_t ticket = weft_channel_post(&launch->channel, descriptor, wait);

    if (ticket)
        weft_channel_await(&launch->channel, ticket, wait);
}

WEFT_INLINE void copy(arguments *launch)
{
    struct weft_warp_group group = { weft_block_index() * WEFT_WARPS + weft_warp_index(),
                                     launch->blocks * WEFT_WARPS };

    for (uint64_t done = 0; done < launch->put.bytes; done += MOST_BYTES_AT_ONCE) {
        char *pointers[2] = { (char *)launch->put.data + done, launch->to + done };
        weft_copy(pointers, 1, (uint32_t)weft_min(launch->put.bytes - done, MOST_BYTES_AT_ONCE),
                  group);
    }
}

WEFT_INLINE void copy_and_signal(arguments *launch)
{
    bool is_first = weft_thread_index() == 0;
    uint64_t sent = is_first ? launch->counter->sent + 1 : 0;
    bool stores = is_first && launch->flag && !*launch->uses_channel;

    copy(launch);
    weft_rejoin_block();
    if (stores) {
        weft_fence_release();
        weft_store_relaxed(launch->flag, sent);
        launch->counter->sent = sent;
    } else if (is_first) {
        struct weft_descriptor signal = launch->put;
        signal.bytes = 0;
        post_and_await(launch, signal);
    }
}

/* This is the channel's only poster, so the stages' tickets follow each other. */
WEFT_INLINE void stage_and_put(arguments *launch, struct order *order)
{
    bool is_first = weft_thread_index() == 0;
    struct weft_channel_wait wait = { 0 };
    uint64_t ticket = 1;

    if (is_first)
        wait = wait_of(launch);
    for (uint64_t stage = 0; stage * RMA_STAGE_BYTES < launch->put.bytes; stage++) {
        uint64_t done = stage * RMA_STAGE_BYTES;
        struct weft_descriptor part = launch->put;
        part.data = launch->staging + stage % RMA_STAGES * RMA_STAGE_BYTES;
        part.bytes = weft_min(launch->put.bytes - done, RMA_STAGE_BYTES);
        part.offset += done;
        if (done + part.bytes < launch->put.bytes)
            part.signal = WEFT_NO_SIGNAL;

        if (is_first) {
            order->piece.pointers[0] = (char *)launch->put.data + done;
            order->piece.pointers[1] = part.data;
            order->goes_on =
                ticket && (stage < RMA_STAGES ||
                           weft_channel_await(&launch->channel, ticket + 1 - RMA_STAGES, wait));
        }
        weft_rejoin_block();
        if (!order->goes_on)
            return;
        weft_copy(order->piece.pointers, 1, (uint32_t)part.bytes,
                  (struct weft_warp_group){ weft_warp_index(), WEFT_WARPS });
        weft_rejoin_block();
        if (is_first)
            ticket = weft_channel_post(&launch->channel, part, wait);
    }
    if (is_first && ticket)
        weft_channel_await(&launch->channel, ticket, wait);
}

WEFT_INLINE void put_by_channel(arguments *launch, struct order *order)
{
    if (weft_thread_index() == 0)
        *launch->uses_channel = 1;
    if (!launch->put.on_device)
        stage_and_put(launch, order);
    else if (weft_thread_index() == 0)
        post_and_await(launch, launch->put);
}

/* False once the signals are there or the wait must end, and true if there are pieces to land. */
WEFT_INLINE bool await_signals(arguments *launch, struct weft_spin *spin)
{
    struct rma_counter *counter = launch->counter;
    uint64_t taken = counter->taken + launch->signals;
    uint64_t delivered = 0;

    for (;;) {
        bool looks = !launch->expects_store || spin->turns % TURNS_PER_LOOK == TURNS_PER_LOOK - 1;
        if (looks)
            delivered = weft_poll(launch->delivered);
        uint64_t count = weft_poll(&counter->stored) + delivered;
        if (count >= taken)
            break;
        if (weft_spin_is_long(spin)) {
            struct weft_kernel_report *report = wait_of(launch).report;
            weft_fence_release();
            weft_store_relaxed(&report->waiting,
                               weft_report_word((uint32_t)taken, (uint32_t)count));
            if (weft_spin_must_end(spin, launch->watchdog))
                return false;
        }
        if (looks && weft_has_pieces_to_land(&launch->channel.landing))
            return true;
    }
    counter->taken = taken;
    weft_acquire_polled();
    if (spin->since)
        weft_store_relaxed(&launch->report->waiting, (uint64_t)0);
    return false;
}

WEFT_INLINE void wait(arguments *launch, struct order *order)
{
    for (struct weft_spin spin = { 0, 0 };;) {
        if (weft_thread_index() == 0)
            order->goes_on = await_signals(launch, &spin);
        weft_rejoin_block();
        if (!order->goes_on)
            return;
        weft_land(&launch->channel.landing, &order->piece);
    }
}

WEFT_EARLY_KERNEL(weft_one_sided, struct rma_launch, launch)
{
    struct order *order = (struct order *)&shared_order;

    weft_await_stream();
    if (launch->action == RMA_COPY)
        copy(launch);
    else if (launch->action == RMA_COPY_AND_SIGNAL)
        copy_and_signal(launch);
    else if (launch->action == RMA_PUT_BY_CHANNEL)
        put_by_channel(launch, order);
    else
        wait(launch, order);
}
