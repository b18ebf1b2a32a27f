/*
 * What an application's kernel can do with the other ranks. weft/own_kernels.h has the host's side.
 *
 * All threads of a block make each call but the first together, with the same arguments. A call
 * gives false if the communicator has failed or an argument is out of range, and the kernel should
 * then end. One block at a time may use a barrier, send a given signal to a given peer, or wait for
 * it.
 */
#ifndef WEFT_DEVICE_PEERS_H
#define WEFT_DEVICE_PEERS_H

#include <weft/device/channel.h>
#include <weft/own_kernels.h>

/** Where to load and store the window of @p peer, a rank. NULL if only a put reaches it. */
WEFT_INLINE void *weft_device_pointer(const struct weft_device_window *window, int peer,
                                      uint64_t offset)
{
    char *here = window->peers[peer].here;

    return here ? here + offset : here;
}

/* What follows, down to weft_device_put(), is Weft's own. */

#define WEFT_PEERS_TURNS_PER_LOOK 64 /* across the bus, while a peer's own store is expected */
#define WEFT_PEERS_MOST_BYTES (1U << 30)

struct weft_peers_state {
    struct weft_landing_piece piece;
    int32_t missing;
    bool goes_on;
};

WEFT_INLINE struct weft_peers_state *weft_peers_state(void)
{
    static WEFT_SHARED struct weft_peers_state state;

    return (struct weft_peers_state *)&state;
}

/* Gives all threads the answer of the first. */
WEFT_INLINE bool weft_peers_agree(bool answer)
{
    if (weft_thread_index() == 0)
        weft_peers_state()->goes_on = answer;
    weft_rejoin_block();
    answer = weft_peers_state()->goes_on;
    weft_rejoin_block();
    return answer;
}

WEFT_INLINE struct weft_device_counter *weft_peers_counter(void *counters, int rank, int signal)
{
    return (struct weft_device_counter *)counters + rank * WEFT_DEVICE_COUNTERS + signal;
}

WEFT_INLINE struct weft_channel_wait weft_peers_wait_of(const struct weft_device_comm *comm,
                                                        int peer, uint8_t op_class)
{
    struct weft_kernel_report *report = &comm->reports[weft_block_index() % WEFT_DEVICE_REPORTS];

    report->peer = peer;
    report->op_class = op_class;
    return (struct weft_channel_wait){ .watchdog = comm->watchdog, .report = report };
}

/* The next four are for one thread. */

WEFT_INLINE void weft_peers_store_signal(const struct weft_device_comm *comm, int peer, int signal)
{
    struct weft_device_counter *own = weft_peers_counter(comm->counters.buffer, peer, signal);
    uint64_t sent = ++own->sent;

    weft_fence_release();
    weft_store_relaxed(
        &weft_peers_counter(comm->counters.peers[peer].here, comm->rank, signal)->stored, sent);
}

WEFT_INLINE bool weft_peers_post_and_await(const struct weft_device_comm *comm,
                                           struct weft_descriptor put)
{
    struct weft_channel_wait wait = weft_peers_wait_of(comm, put.peer, WEFT_DEVICE_CLASS_PUT);
    uint64_t ticket = weft_channel_post(&comm->channel, put, wait);

    return ticket && weft_channel_await(&comm->channel, ticket, wait);
}

WEFT_INLINE bool weft_peers_signal_the_rest(const struct weft_device_comm *comm, int signal)
{
    struct weft_descriptor put = { .kind = WEFT_DESCRIPTOR_PUT, .signal = signal };
    uint64_t first = 0, last = 0;
    struct weft_channel_wait wait = { 0 };

    for (put.peer = 0; put.peer < comm->nranks; put.peer++) {
        if (comm->counters.peers[put.peer].here)
            continue;
        wait = weft_peers_wait_of(comm, put.peer, WEFT_DEVICE_CLASS_PUT);
        last = weft_channel_post(&comm->channel, put, wait);
        if (!last)
            return false;
        first = first ? first : last;
    }
    /* Other blocks' tickets lie between, and end without this block's help too. */
    while (first && first <= last && weft_channel_await(&comm->channel, first, wait))
        first++;
    return !first || first > last;
}

/* False after a while, or as soon as there are pieces to land. */
WEFT_INLINE bool weft_peers_poll(const struct weft_device_comm *comm, int peer, int signal,
                                 uint64_t count)
{
    const struct weft_device_counter *counter =
        weft_peers_counter(comm->counters.buffer, peer, signal);
    uint32_t period = comm->counters.peers[peer].has_mapped_ours ? WEFT_PEERS_TURNS_PER_LOOK : 1;
    uint64_t wanted = counter->taken + count;
    uint64_t delivered = 0;

    for (uint32_t turn = 1; turn <= WEFT_SPINS_PER_CHECK; turn++, weft_relax()) {
        if (turn % period == 0)
            delivered = weft_poll(&comm->delivered[peer * WEFT_DEVICE_COUNTERS + signal]);
        if (weft_poll(&counter->stored) + delivered >= wanted) {
            weft_acquire_polled();
            return true;
        }
        if (turn % period == 0 && weft_has_pieces_to_land(&comm->channel.landing))
            break;
    }
    return false;
}

/* Take @p count signals from each of @p npeers ranks, from @p first on. */
WEFT_INLINE bool weft_peers_take(const struct weft_device_comm *comm, int first, int npeers,
                                 int signal, uint64_t count)
{
    struct weft_peers_state *state = weft_peers_state();
    struct weft_spin spin = { 0, 0 };
    struct weft_kernel_report *report = 0;

    for (;;) {
        if (weft_thread_index() == 0)
            state->missing = -1;
        weft_rejoin_block();
        WEFT_EACH_IN_BLOCK(i, (uint32_t)npeers)
            if (!weft_peers_poll(comm, first + (int)i, signal, count))
                state->missing = first + (int)i;
        weft_rejoin_block();
        int missing = state->missing;
        if (missing < 0)
            break;
        if (weft_thread_index() == 0) {
            uint64_t taken = weft_peers_counter(comm->counters.buffer, missing, signal)->taken;
            report = weft_peers_wait_of(comm, missing, WEFT_DEVICE_CLASS_WAIT).report;
            weft_fence_release();
            weft_store_relaxed(&report->waiting,
                               weft_report_word((uint32_t)taken, (uint32_t)signal));
        }
        if (!weft_peers_agree(report && !weft_spin_must_end(&spin, comm->watchdog)))
            return false;
        weft_land(&comm->channel.landing, &state->piece);
    }
    WEFT_EACH_IN_BLOCK(i, (uint32_t)npeers)
        weft_peers_counter(comm->counters.buffer, first + (int)i, signal)->taken += count;
    if (report)
        weft_store_relaxed(&report->waiting, (uint64_t)0);
    weft_rejoin_block();
    return true;
}

WEFT_INLINE void weft_peers_copy(char *to, const char *from, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes; done += WEFT_PEERS_MOST_BYTES) {
        char *pointers[2] = { (char *)from + done, to + done };
        weft_copy(pointers, 1, (uint32_t)weft_min(bytes - done, WEFT_PEERS_MOST_BYTES),
                  (struct weft_warp_group){ weft_warp_index(), WEFT_WARPS });
    }
    weft_rejoin_block();
}

/* For one thread. */
WEFT_INLINE bool weft_peers_lock(const struct weft_device_comm *comm, uint64_t *lock)
{
    for (struct weft_spin spin = { 0, 0 }; __atomic_exchange_n(lock, 1, __ATOMIC_RELAXED);)
        if (weft_spin_is_long(&spin) && weft_spin_must_end(&spin, comm->watchdog))
            return false;
    return true;
}

/* Through pinned memory: the block fills one half of its stage while the other is being sent. */
WEFT_INLINE bool weft_peers_stage(const struct weft_device_comm *comm, struct weft_descriptor put)
{
    const uint64_t half = WEFT_DEVICE_HALF_STAGE_BYTES;
    uint32_t stage = weft_block_index() % WEFT_DEVICE_STAGES;
    bool is_first = weft_thread_index() == 0;
    uint64_t previous = 0;

    if (!weft_peers_agree(is_first && weft_peers_lock(comm, &comm->stage_locks[stage])))
        return false;
    for (uint64_t done = 0; done < put.bytes; done += half) {
        struct weft_descriptor part = put;
        bool goes_on = false;
        part.data = comm->stages + (2 * stage + done / half % 2) * half;
        part.bytes = weft_min(put.bytes - done, half);
        part.offset += done;
        bool is_last = done + part.bytes == put.bytes;
        part.signal = is_last ? put.signal : WEFT_NO_SIGNAL;

        weft_peers_copy(part.data, (const char *)put.data + done, part.bytes);
        if (is_first) {
            struct weft_channel_wait wait =
                weft_peers_wait_of(comm, put.peer, WEFT_DEVICE_CLASS_PUT);
            uint64_t ticket = weft_channel_post(&comm->channel, part, wait);
            goes_on = ticket && weft_channel_await(&comm->channel, previous, wait) &&
                      (!is_last || weft_channel_await(&comm->channel, ticket, wait));
            previous = ticket;
        }
        if (!weft_peers_agree(goes_on))
            return false;
    }
    if (is_first)
        weft_store_relaxed(&comm->stage_locks[stage], (uint64_t)0);
    return true;
}

WEFT_INLINE bool weft_peers_are_in_range(const struct weft_device_comm *comm, int peer, int signal)
{
    return peer >= 0 && peer < comm->nranks && signal >= 0 && signal < WEFT_DEVICE_SIGNALS;
}

/**
 * Copy @p bytes, which may be 0, to @p offset in the window of @p peer, on any host. Then add one
 * to its @p signal from this rank. @p from is free again on return. NICs read it where it lies if
 * that is within this rank's side of the same window.
 */
WEFT_INLINE bool weft_device_put(const struct weft_device_comm *comm,
                                 const struct weft_device_window *window, int peer, uint64_t offset,
                                 const void *from, uint64_t bytes, int signal)
{
    if (!weft_peers_are_in_range(comm, peer, signal))
        return false;
    const struct weft_device_peer *target = &window->peers[peer];
    uint64_t start = (uintptr_t)from - (uintptr_t)window->buffer;
    bool is_first = weft_thread_index() == 0;
    struct weft_descriptor put = { .kind = WEFT_DESCRIPTOR_PUT,
                                   .data = (void *)from,
                                   .bytes = target->here ? 0 : bytes,
                                   .peer = peer,
                                   .window = window->number,
                                   .signal = signal,
                                   .offset = offset };

    if (offset > target->bytes || bytes > target->bytes - offset)
        return false;
    weft_rejoin_block();
    if (target->here)
        weft_peers_copy(target->here + offset, from, bytes);
    if (target->here && comm->counters.peers[peer].here) {
        if (is_first)
            weft_peers_store_signal(comm, peer, signal);
        return true;
    }
    put.on_device = put.bytes && target->nics_read_ours && start < window->bytes &&
                    bytes <= window->bytes - start;
    if (put.bytes && !put.on_device)
        return weft_peers_stage(comm, put);
    return weft_peers_agree(is_first && weft_peers_post_and_await(comm, put));
}

/** Wait for @p count more of @p signal from @p peer. The data of their puts is then in the window.
 */
WEFT_INLINE bool weft_device_wait(const struct weft_device_comm *comm, int peer, int signal,
                                  uint64_t count)
{
    return weft_peers_are_in_range(comm, peer, signal) &&
           weft_peers_take(comm, peer, 1, signal, count);
}

/**
 * Wait until a block of every rank, on any host, has come to barrier @p index. Each then sees what
 * those blocks have stored through weft_device_pointer(). For a put, wait for its signal instead.
 */
WEFT_INLINE bool weft_device_barrier(const struct weft_device_comm *comm, uint32_t index)
{
    int signal = WEFT_DEVICE_SIGNALS + (int)index;
    bool is_sent = true;

    if (index >= WEFT_DEVICE_BARRIERS)
        return false;
    weft_rejoin_block();
    WEFT_EACH_IN_BLOCK(peer, (uint32_t)comm->nranks)
        if (comm->counters.peers[peer].here)
            weft_peers_store_signal(comm, (int)peer, signal);
    if (!comm->maps_all) {
        if (weft_thread_index() == 0)
            is_sent = weft_peers_signal_the_rest(comm, signal);
        is_sent = weft_peers_agree(is_sent);
    }
    return is_sent && weft_peers_take(comm, 0, comm->nranks, signal, 1);
}

#endif
