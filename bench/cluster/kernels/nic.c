/*
 * The emulated NICs. Each has a few blocks, which could copy about twice as fast as it may.
 *
 * One warp reads descriptors and gives each message its time: after all that the NIC has sent, and
 * after all that the receiver's NIC is taking in. The other warps take the messages' chunks in
 * turn, and copy each when its last byte is due. So data is never there early, flags in it or not.
 */
#include <weft/device/platform.h>

#include "cluster/queues.h"

#define CHUNK_BYTES 16384U
#define VECTORS_IN_FLIGHT 16
#define TURNS_PER_CHECK 64 /* of the clock, and of whether to stop */

/* Descriptors that are read at once. Reads over PCIe are scarce, and the libraries need them too.
 */
#define BUSY_BATCH 16
#define IDLE_BATCH 2

/* A receiver's time is given out only this far ahead, so that a busy sender cannot hoard it. */
#define LOOKAHEAD_NS 6000

#ifdef __NVPTX__
#define fence_device() __asm__ volatile("fence.acq_rel.gpu;" ::: "memory")
#define raise_to(at, value) __atomic_fetch_max(at, value, __ATOMIC_RELAXED)
#else
#define fence_device() __atomic_thread_fence(__ATOMIC_ACQ_REL)

WEFT_INLINE void raise_to(uint64_t *at, uint64_t value)
{
    uint64_t seen = weft_load_relaxed(at);

    while (seen < value &&
           !__atomic_compare_exchange_n(at, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
}
#endif

/* Only the first lane's counts, so that the warp never splits on the time. */
WEFT_INLINE uint64_t warp_time(void)
{
    uint64_t now = weft_ticks();

    return (uint64_t)weft_shuffle((uint32_t)(now >> 32), 0) << 32 | weft_shuffle((uint32_t)now, 0);
}

WEFT_INLINE bool is_of(uint64_t word, uint64_t number)
{
    return word - NIC_VALUE(word) == NIC_WORD(number, 0);
}

/* The sum of @p value over the lanes before this one; *total gets that of all @p count. */
WEFT_INLINE uint32_t sum_before(uint32_t value, uint32_t count, uint32_t *total)
{
    uint32_t before = 0;

    *total = 0;
    for (uint32_t lane = 0; lane < count; lane++) {
        uint32_t theirs = weft_shuffle(value, lane);
        before += lane < weft_lane_index() ? theirs : 0;
        *total += theirs;
    }
    return before;
}

/* How many lanes from the first on have @p holds. */
WEFT_INLINE uint32_t leading_lanes(bool holds)
{
    return (uint32_t)__builtin_ctzll(~weft_ballot(holds));
}

struct dispatcher {
    uint64_t next; /* message */
    uint64_t output_free;
    uint32_t next_chunk;
};

/* Each lane sees to one message. Returns how many have been taken. */
WEFT_INLINE uint32_t dispatch_batch(const struct nic_launch *launch, uint32_t nic,
                                    struct dispatcher *self, uint32_t batch)
{
    uint32_t lane = weft_lane_index();
    uint64_t number = self->next + lane;
    const weft_line *posted = (weft_line *)&launch->pinned->queues[nic].posted[number % NIC_SLOTS];
    weft_line places = { 0, 0 };
    weft_line rest = { 0, 0 };
    uint32_t total;

    if (lane < batch) {
        places = weft_load_line(posted);
        rest = weft_load_line(posted + 1);
    }
    uint32_t count =
        leading_lanes(lane < batch && is_of(places[0], number) && is_of(places[1], number) &&
                      is_of(rest[0], number) && is_of(rest[1], number));
    if (!count)
        return 0;

    uint32_t bytes = (uint32_t)NIC_VALUE(rest[0]);
    uint32_t duration = (bytes + launch->bytes_per_ns - 1) / launch->bytes_per_ns;
    uint32_t chunks = bytes ? (bytes + CHUNK_BYTES - 1) / CHUNK_BYTES : 1;
    uint64_t earliest = warp_time() + NIC_WIRE_NS;
    uint64_t first_start = earliest > self->output_free ? earliest : self->output_free;
    uint64_t start = first_start + sum_before(duration, count, &total);

    count = leading_lanes(lane < count && start <= earliest + LOOKAHEAD_NS);
    sum_before(duration, count, &total);
    self->output_free = first_start + total;
    uint32_t first_chunk = self->next_chunk + sum_before(chunks, count, &total);
    self->next_chunk += total;
    self->next += count;
    if (lane < count) {
        struct nic_state *state = &launch->states[nic];
        uint64_t *input_free = &launch->states[rest[1] % MAX_NICS].input_free;
        raise_to(input_free, first_start);
        uint64_t admitted = __atomic_fetch_add(input_free, duration, __ATOMIC_RELAXED);
        state->messages[number % NIC_SLOTS] =
            (struct nic_message){ .from = NIC_VALUE(places[0]),
                                  .to = NIC_VALUE(places[1]),
                                  .bytes = bytes,
                                  .start = admitted > start ? admitted : start,
                                  .first_chunk = first_chunk,
                                  .to_cpu = (rest[1] & NIC_TO_CPU) != 0 };
        fence_device();
        weft_store_relaxed(&state->ends[number % NIC_SLOTS],
                           NIC_WORD(number, first_chunk + chunks));
    }
    weft_sync_warp();
    return count;
}

WEFT_INLINE void dispatch(const struct nic_launch *launch, uint32_t nic, uint64_t deadline)
{
    struct nic_state *state = &launch->states[nic];
    struct dispatcher self = { .next = state->first_message[launch->run % 2] };

    weft_store_relaxed(&launch->pinned->running[nic], launch->run);
    for (uint32_t turn = 1, taken = 0; turn % TURNS_PER_CHECK || warp_time() < deadline; turn++) {
        taken = dispatch_batch(launch, nic, &self, taken ? BUSY_BATCH : IDLE_BATCH);
        if (!taken && turn % TURNS_PER_CHECK == 0 && self.output_free < warp_time() &&
            weft_ballot(weft_load_relaxed(&launch->pinned->stop) == launch->run))
            break;
        weft_relax();
    }
    state->first_message[(launch->run + 1) % 2] = self.next;
    fence_device();
    weft_store_relaxed(&state->ended, launch->run);
}

/* The loads bypass the unit's cache, and a warp stores whole lines of 128 bytes, as LL128 needs. */
WEFT_INLINE void copy_chunk(char *to, const char *from, uint32_t bytes)
{
    uint32_t vectors = ((uintptr_t)to | (uintptr_t)from) % 16 ? 0 : bytes / 16;

    for (uint32_t first = 0; first < vectors; first += VECTORS_IN_FLIGHT * WEFT_WARP) {
        weft_line held[VECTORS_IN_FLIGHT] = { 0 };
        uint32_t own = first + weft_lane_index();
        WEFT_UNROLLED
        for (uint32_t i = 0; i < VECTORS_IN_FLIGHT; i++)
            if (own + i * WEFT_WARP < vectors)
                held[i] = weft_load_line((const weft_line *)from + own + i * WEFT_WARP);
        weft_sync_warp();
        WEFT_UNROLLED
        for (uint32_t i = 0; i < VECTORS_IN_FLIGHT; i++)
            if (own + i * WEFT_WARP < vectors)
                weft_store_line((weft_line *)to + own + i * WEFT_WARP, held[i]);
    }
    WEFT_EACH_IN_WARP(i, bytes - vectors * 16)
        to[vectors * 16 + i] = weft_load_relaxed(from + vectors * 16 + i);
}

WEFT_INLINE void move_chunk(const struct nic_launch *launch, uint32_t nic, uint64_t number,
                            uint32_t chunk, uint64_t deadline)
{
    struct nic_message *message = &launch->states[nic].messages[number % NIC_SLOTS];
    weft_line places = weft_load_line((weft_line *)message);
    weft_line rest = weft_load_line((weft_line *)message + 1);
    uint32_t offset = (chunk - weft_load_relaxed(&message->first_chunk)) * CHUNK_BYTES;
    bool to_cpu = weft_load_relaxed(&message->to_cpu);
    uint32_t length = (uint32_t)rest[0];
    uint32_t bytes = (uint32_t)weft_min(CHUNK_BYTES, length - offset);
    uint64_t due = weft_min(rest[1] + (offset + bytes) / launch->bytes_per_ns, deadline);

    while (warp_time() < due)
        weft_relax();
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    copy_chunk((char *)places[1] + offset, (const char *)places[0] + offset, bytes);
    weft_sync_warp();
    if (weft_lane_index() == 0) {
        uint32_t others = length ? (length - 1) / CHUNK_BYTES : 0;
        if (to_cpu)
            weft_fence_release();
        else
            fence_device();
        if (!others || __atomic_fetch_add(&message->chunks_done, 1, __ATOMIC_RELAXED) == others) {
            weft_store_relaxed(&launch->pinned->queues[nic].done[number % NIC_SLOTS], number + 1);
        }
    }
    weft_sync_warp();
}

/* The lanes look at the next messages, to find the one that has the warp's next chunk. */
WEFT_INLINE void work(const struct nic_launch *launch, uint32_t nic, uint32_t chunk,
                      uint32_t workers, uint64_t deadline)
{
    struct nic_state *state = &launch->states[nic];
    uint64_t number = state->first_message[launch->run % 2];
    bool has_ended = false;

    for (uint32_t turn = 1; turn % TURNS_PER_CHECK || warp_time() < deadline; turn++) {
        uint64_t own = number + weft_lane_index();
        uint64_t end = weft_load_relaxed(&state->ends[own % NIC_SLOTS]);
        /* A slot that has been used again held a message that is done. */
        int16_t laps = (int16_t)((end >> NIC_VALUE_BITS) - (own + 1));
        bool is_known = laps >= 0;
        uint32_t known = leading_lanes(is_known);
        uint32_t passed = leading_lanes(is_known && (laps > 0 || NIC_VALUE(end) <= chunk));

        number += passed;
        if (passed < known) {
            move_chunk(launch, nic, number, chunk, deadline);
            chunk += workers;
        } else if (!passed && has_ended) {
            return;
        } else if (!passed) {
            has_ended = turn % TURNS_PER_CHECK == 0 &&
                        weft_ballot(weft_load_relaxed(&state->ended) == launch->run);
            weft_relax();
        }
    }
}

WEFT_KERNEL(run_nics, struct nic_launch, launch)
{
    uint32_t nic = weft_block_index() / launch->blocks_per_nic;
    uint32_t workers = launch->blocks_per_nic * WEFT_WARPS - 1;
    uint64_t deadline = warp_time() + launch->lifetime_ns;

    /* Neighbouring chunks go to different blocks. */
    uint32_t warp =
        weft_warp_index() * launch->blocks_per_nic + weft_block_index() % launch->blocks_per_nic;
    if (warp == workers)
        dispatch(launch, nic, deadline);
    else
        work(launch, nic, warp, workers, deadline);
}

WEFT_KERNEL(mark_stream, struct nic_mark, mark)
{
    uint64_t now = weft_ticks();

    if (weft_thread_index() != 0)
        return;
    if (!mark->value)
        weft_store_relaxed(mark->at, now);
    while (mark->value && weft_load_relaxed(mark->at) != mark->value &&
           weft_ticks() < now + mark->lifetime_ns)
        weft_relax();
}
