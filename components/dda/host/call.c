#include "dda/host/call.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "dda/gate.h"

#define DIRECT_CHUNK_BYTES (512U << 10) /* when nothing is staged, only abort sets a bound */
#define CLAIMED_BYTES 2048
#define SHORTEST_PIECE (8U << 10)

struct span {
    size_t offset, bytes;
};

weft_status dda_host_open(struct dda_host *host, struct weft_team *team)
{
    size_t nranks = (size_t)team->layout->nranks;

    weft_status status = dda_peers_open(&host->peers, host->config, team);
    if (status != WEFT_OK)
        return status;
    host->operands = calloc(nranks, sizeof(*host->operands));
    host->bounce = aligned_alloc(64, nranks * host->peers.chunk_bytes);
    host->autotuner = host->config->adapt ? calloc(1, sizeof(*host->autotuner)) : NULL;
    if (!host->operands || !host->bounce || (host->config->adapt && !host->autotuner))
        return host->peers.services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot allocate buffers");
    return WEFT_OK;
}

void dda_host_close(struct dda_host *host)
{
    dda_peers_close(&host->peers);
    free(host->operands);
    free(host->bounce);
    free(host->autotuner);
}

/* Who sends what to whom */

static int own_rank(const struct dda_host *host)
{
    return host->peers.layout->rank;
}

static int rank_count(const struct dda_host *host)
{
    return host->peers.layout->nranks;
}

/* Ranks visit their peers in different orders, so that no one is read by all at once. */
static int peer_at(const struct dda_host *host, int distance)
{
    int peer = own_rank(host) + distance;
    return peer < rank_count(host) ? peer : peer - rank_count(host);
}

static bool sends(const struct dda_host *host, int rank)
{
    return !host->only_root_sends || rank == host->call->root;
}

static bool receives(const struct dda_host *host)
{
    return !host->only_root_receives || own_rank(host) == host->call->root;
}

/* The part of this rank's input that is for @p reader. */
static struct span input_for(const struct dda_host *host, int reader)
{
    const struct weft_call *call = host->call;
    size_t size = weft_type_size(call->type);

    if (call->send_counts)
        return (struct span){ call->send_counts[reader] ? call->send_displs[reader] * size : 0,
                              call->send_counts[reader] * size };
    size_t offset = host->per_reader ? (size_t)reader * host->block_bytes : 0;
    if (!host->two_shot)
        return (struct span){ offset, host->block_bytes };
    offset = MIN(offset, call->count * size);
    return (struct span){ offset, MIN(host->block_bytes, call->count * size - offset) };
}

/* The part of this rank's output that comes from @p source. */
static struct span output_from(const struct dda_host *host, int source)
{
    const struct weft_call *call = host->call;
    size_t size = weft_type_size(call->type);

    if (call->recv_counts)
        return (struct span){ call->recv_displs[source] * size, call->recv_counts[source] * size };
    if (host->two_shot)
        return input_for(host, source);
    bool one_block = host->reduces || host->only_root_sends;
    return (struct span){ one_block ? 0 : (size_t)source * host->block_bytes, host->block_bytes };
}

static struct span this_chunk_of(const struct dda_host *host, struct span span)
{
    size_t skipped = MIN(host->offset, span.bytes);
    return (struct span){ span.offset + skipped, MIN(host->chunk, span.bytes - skipped) };
}

static const char *input_at(const struct dda_host *host, struct span span)
{
    return (const char *)host->call->send + span.offset;
}

static char *output_at(const struct dda_host *host, struct span span)
{
    return (char *)host->call->recv + span.offset;
}

static void write_output(const struct dda_host *host, struct span to, const void *from)
{
    if (to.bytes && output_at(host, to) != from)
        host->peers.accel->copy(host->peers.accel_context, output_at(host, to), from, to.bytes,
                                host->streaming);
}

/* Rounds */

static struct dda_slot *slot_of(const struct dda_host *host, int rank, int number)
{
    return dda_slot_at(host->peers.of[rank].segment, host->peers.chunk_bytes, host->round, number);
}

static void begin_round(struct dda_host *host, bool per_reader)
{
    host->round++;
    host->slot_number = per_reader ? own_rank(host) : rank_count(host);
    host->awaited = rank_count(host) - 1;
}

static void publish(const struct dda_host *host, struct dda_slot *slot)
{
    slot->signature = host->call->signature;
    DDA_TSAN_ANNOTATE(release, &host->peers.of[own_rank(host)], &slot->round);
    atomic_store_explicit(&slot->round, host->round, memory_order_release);
}

static weft_status await_round(struct dda_host *host, struct weft_progress *progress)
{
    for (; host->awaited; host->awaited--) {
        int peer = peer_at(host, rank_count(host) - host->awaited);
        const struct dda_slot *slot = slot_of(host, peer, host->slot_number);
        progress->peer = peer;
        if (atomic_load_explicit(&slot->round, memory_order_acquire) != host->round)
            return WEFT_IN_PROGRESS;
        if (slot->signature != host->call->signature) {
            progress->mismatch = true;
            return WEFT_INVALID_USAGE;
        }
        DDA_TSAN_ANNOTATE(acquire, &host->peers.of[peer], &slot->round);
        __builtin_prefetch((const char *)slot + 64);
    }
    return WEFT_OK;
}

/*
 * Take back the cache lines of the next round's slots, which all readers have finished with, so
 * that the next short call writes without waiting for them. The flag's line is left where a single
 * reader is about to poll it.
 */
static void claim_next_slots(const struct dda_host *host)
{
    struct dda_shm_segment *segment = host->peers.of[own_rank(host)].segment;
    size_t end = sizeof(struct dda_slot) + host->block_bytes + (host->block_bytes > 480 ? 32 : 0);
    int last = host->per_reader ? rank_count(host) - 1 : 1;

    for (int distance = last; distance > 0; distance--) {
        int reader = host->per_reader ? peer_at(host, distance) : rank_count(host);
        char *slot = (char *)dda_slot_at(segment, host->peers.chunk_bytes, host->round + 1, reader);
        for (size_t at = rank_count(host) == 2 ? 64 : 0; at < end; at += 64)
            __builtin_prefetch(slot + at, 1);
    }
}

/* The autotuner */

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static bool times_call(const struct dda_host *host)
{
    return host->bucket && own_rank(host) == 0;
}

static unsigned copy_mode(const struct dda_host *host, bool mapped)
{
    return host->bucket ? host->bucket->copy_mode[mapped] : 0;
}

static void choose_next_modes(struct dda_host *host)
{
    bool may_read = host->peers.single_copy && host->block_bytes >= host->config->single_copy_min;

    host->mode_bits = (may_read ? DDA_COPY_STAGED : 0) | (host->streaming ? DDA_COPY_CACHED : 0);
    host->bucket =
        host->autotuner && host->mode_bits
            ? dda_autotuner_bucket(host->autotuner, host->call->collective, host->block_bytes)
            : NULL;
    if (!times_call(host))
        return;
    host->busy_ns = -now_ns();
    host->next_mode[false] = dda_autotuner_choose(&host->bucket->timings[false], host->mode_bits);
    host->next_mode[true] =
        dda_autotuner_choose(&host->bucket->timings[true], host->mode_bits & DDA_COPY_CACHED);
}

/* The wait for the last rank to arrive is left out of the time. */
static weft_status finish(struct dda_host *host)
{
    if (times_call(host))
        dda_autotuner_record(&host->bucket->timings[host->mapped], copy_mode(host, host->mapped),
                             (host->busy_ns + now_ns()) / (double)host->block_bytes);
    if (host->bucket)
        memcpy(host->bucket->copy_mode, host->next_mode, sizeof(host->next_mode));
    else if (host->block_bytes <= CLAIMED_BYTES && !host->any_direct && sends(host, own_rank(host)))
        claim_next_slots(host);
    return WEFT_OK;
}

/* Showing this rank's input */

static struct span whole_input(const struct dda_host *host)
{
    size_t start = SIZE_MAX;
    size_t end = 0;

    if (!host->call->send_counts)
        return (struct span){ 0, dda_staged_bytes(host->call, rank_count(host)) };
    for (int rank = 0; rank < rank_count(host); rank++) {
        struct span block = input_for(host, rank);
        start = block.bytes ? MIN(start, block.offset) : start;
        end = MAX(end, block.offset + block.bytes);
    }
    return (struct span){ MIN(start, end), end - MIN(start, end) };
}

static enum dda_access choose_access(const struct dda_host *host, struct weft_shared *shared)
{
    const struct dda_peers *peers = &host->peers;
    const struct weft_call *call = host->call;
    bool has_readers = !host->only_root_receives || host->two_shot || !receives(host);

    if (!sends(host, own_rank(host)) || !has_readers || rank_count(host) == 1)
        return DDA_NO_INPUT;
    if (host->block_bytes < MIN(host->config->mapped_min, host->config->single_copy_min))
        return DDA_STAGED;
    /* In place, these would overwrite what peers have yet to read. */
    if (call->send == call->recv &&
        (call->collective == WEFT_ALL_TO_ALL || call->collective == WEFT_ALL_TO_ALLV ||
         (call->collective == WEFT_ALL_REDUCE && !host->two_shot)))
        return DDA_STAGED;

    if (host->block_bytes >= host->config->mapped_min) {
        if (peers->layout->nprocesses == 1)
            return DDA_ADDRESSED;
        struct span input = whole_input(host);
        if (input.bytes &&
            peers->accel->share(peers->accel_context, input_at(host, input), input.bytes, shared))
            return DDA_MAPPED;
    }
    /* A broadcast's readers would queue for the root's pages, and staging runs beside them. */
    if (copy_mode(host, false) & DDA_COPY_STAGED ||
        (host->autotuner && call->collective == WEFT_BROADCAST))
        return DDA_STAGED;
    return peers->single_copy && host->block_bytes >= host->config->single_copy_min ? DDA_ADDRESSED
                                                                                    : DDA_STAGED;
}

/* @p shared is read only for a mapped input, which is shown in the first round alone. */
static void publish_input(struct dda_host *host, const struct weft_shared *shared)
{
    enum dda_access access = host->peers.of[own_rank(host)].access;
    int last = host->per_reader ? rank_count(host) - 1 : 1;

    begin_round(host, host->per_reader);
    for (int distance = last; distance > 0; distance--) {
        int reader = host->per_reader ? peer_at(host, distance) : rank_count(host);
        struct dda_slot *slot = slot_of(host, own_rank(host), reader);
        struct span block = input_for(host, reader);
        struct span chunk = this_chunk_of(host, block);

        if (access == DDA_STAGED && chunk.bytes) {
            memcpy(dda_slot_data(slot, chunk.bytes), input_at(host, chunk), chunk.bytes);
        } else if (access >= DDA_MAPPED && shared) {
            struct dda_location *location = (struct dda_location *)slot->contents;
            location->address = (uintptr_t)host->call->send + block.offset;
            if (access == DDA_MAPPED)
                location->shared = *shared;
        }
        slot->access = (uint16_t)access;
        memcpy(slot->next_mode, host->next_mode, sizeof(host->next_mode));
        slot->bytes = block.bytes;
        slot->scalar = host->call->send_counts ? host->block_bytes : host->call->scalar;
        publish(host, slot);
    }
}

/* Copy the next @p bytes of the block that stays here. False once there is no more of it. */
static bool copy_own_block(struct dda_host *host, size_t bytes)
{
    int rank = own_rank(host);

    if (host->reduces || !sends(host, rank) || !receives(host))
        return false;
    struct span from = input_for(host, rank);
    struct span to = { output_from(host, rank).offset + host->own_copied,
                       MIN(bytes, from.bytes - host->own_copied) };
    if (to.bytes)
        write_output(host, to, input_at(host, from) + host->own_copied);
    host->own_copied += to.bytes;
    return host->own_copied < from.bytes;
}

/*
 * A staged chunk is copied while the peers' flags are on their way. An input that is read in place
 * is left alone until the closing flag is out, so that this copy delays nobody, unless the peers
 * read the very bytes that it brings into the cache.
 */
static void copy_own_chunk(struct dda_host *host)
{
    if (host->peers.of[own_rank(host)].access < DDA_MAPPED || !host->per_reader)
        copy_own_block(host, host->chunk);
}

/* Reading the peers' */

static weft_status read_headers(struct dda_host *host, struct weft_progress *progress)
{
    size_t longest = host->block_bytes;

    for (int rank = 0; rank < rank_count(host); rank++) {
        struct dda_peer *peer = &host->peers.of[rank];
        if (rank != own_rank(host)) {
            const struct dda_slot *slot = slot_of(host, rank, host->slot_number);
            peer->access = slot->access;
            host->operands[rank].scalar = slot->scalar;
            for (int i = 0; rank == 0 && i < 2; i++)
                host->next_mode[i] = slot->next_mode[i] % DDA_COPY_MODES;
            progress->peer = rank;
            if (host->call->recv_counts) {
                progress->mismatch = slot->bytes != output_from(host, rank).bytes;
                longest = MAX(longest, slot->longest);
            }
            weft_status status = progress->mismatch ? WEFT_INVALID_USAGE : WEFT_OK;
            if (status == WEFT_OK && peer->access >= DDA_MAPPED)
                status = dda_peer_locate(&host->peers, rank, slot);
            if (status != WEFT_OK)
                return status;
        }
        host->any_staged |= peer->access == DDA_STAGED;
        host->any_direct |= peer->access >= DDA_MAPPED;
    }
    host->block_bytes = longest;
    if (times_call(host))
        host->busy_ns -= now_ns();
    if (host->any_direct && !host->any_staged && !host->reduces)
        host->chunk = DIRECT_CHUNK_BYTES;
    return WEFT_OK;
}

/* Where this chunk of a peer's input can be read; if that takes a system call, it is @p landing. */
static weft_status fetch(const struct dda_host *host, int rank, size_t bytes, char *landing,
                         const void **data)
{
    const struct dda_peer *peer = &host->peers.of[rank];

    if (peer->access < DDA_MAPPED) {
        *data = dda_slot_data(slot_of(host, rank, host->slot_number), bytes);
    } else if (!peer->needs_system_call) {
        *data = peer->block + host->offset;
    } else {
        *data = landing;
        return dda_peer_read(&host->peers, rank, host->offset, landing, bytes);
    }
    return WEFT_OK;
}

static weft_status copy_inputs(const struct dda_host *host, struct weft_progress *progress)
{
    for (int distance = 1; receives(host) && distance < rank_count(host); distance++) {
        int peer = peer_at(host, distance);
        struct span to = this_chunk_of(host, output_from(host, peer));
        const void *data;
        if (!to.bytes || !sends(host, peer))
            continue;
        progress->peer = peer;
        weft_status status = fetch(host, peer, to.bytes, output_at(host, to), &data);
        if (status != WEFT_OK)
            return status;
        write_output(host, to, data);
    }
    return WEFT_OK;
}

/* In rank order, so that every rank and every path gets the same bits. */
static weft_status reduce_inputs(struct dda_host *host, struct weft_progress *progress)
{
    const struct weft_call *call = host->call;
    struct span own = this_chunk_of(host, input_for(host, own_rank(host)));

    if (!own.bytes || (!host->two_shot && !receives(host)))
        return WEFT_OK;
    host->operands[own_rank(host)] = (struct weft_operand){ input_at(host, own), call->scalar, 0 };
    for (int distance = 1; distance < rank_count(host); distance++) {
        int peer = progress->peer = peer_at(host, distance);
        weft_status status =
            fetch(host, peer, own.bytes, host->bounce + (size_t)peer * host->peers.chunk_bytes,
                  &host->operands[peer].data);
        if (status != WEFT_OK)
            return status;
    }

    struct dda_slot *next = dda_slot_at(host->peers.of[own_rank(host)].segment,
                                        host->peers.chunk_bytes, host->round + 1, rank_count(host));
    struct weft_reduction reduction = {
        .type = call->type,
        .op = call->op,
        .nranks = rank_count(host),
        .noperands = rank_count(host),
        .operands = host->operands,
        .count = own.bytes >> __builtin_ctzl(weft_type_size(call->type)),
        .to = host->two_shot ? dda_slot_data(next, own.bytes) : (char *)call->recv + host->offset,
    };
    host->peers.accel->reduce(host->peers.accel_context, &reduction);
    return WEFT_OK;
}

static weft_status check_not_abandoned(const struct dda_host *host, struct weft_progress *progress)
{
    for (int distance = 1; distance < rank_count(host); distance++) {
        int peer = peer_at(host, distance);
        if (host->peers.of[peer].access >= DDA_MAPPED && host->peers.of[peer].segment->abandoned) {
            progress->peer = peer;
            return host->peers.services->fail(WEFT_REMOTE_ERROR, 0,
                                              "rank %d gave up in mid-call; see its log", peer);
        }
    }
    return WEFT_OK;
}

/*
 * A peer that gives up may reuse its input at once, so what was read counts only if it had not by
 * the end. One in this process may even unmap it, so it waits while `reading` is set: that store
 * and its store of `abandoned` are sequentially consistent, and one of the two sees the other.
 */
static weft_status read_inputs(struct dda_host *host, struct weft_progress *progress)
{
    struct dda_shm_segment *segment = host->peers.of[own_rank(host)].segment;
    bool shares_process = host->any_direct && host->peers.layout->nprocesses < rank_count(host);
    weft_status status = WEFT_OK;

    if (shares_process) {
        segment->reading = true;
        status = check_not_abandoned(host, progress);
    }
    if (status == WEFT_OK)
        status = host->reduces ? reduce_inputs(host, progress) : copy_inputs(host, progress);
    if (shares_process) {
        DDA_TSAN_ANNOTATE(release, &host->peers.of[own_rank(host)], &segment->reading);
        atomic_store_explicit(&segment->reading, false, memory_order_release);
    }
    atomic_thread_fence(memory_order_acquire);
    return status == WEFT_OK && host->any_direct ? check_not_abandoned(host, progress) : status;
}

void dda_host_cancel(void *context)
{
    const struct dda_host *host = context;

    host->peers.of[own_rank(host)].segment->abandoned = true;
    for (int rank = 0; rank < rank_count(host); rank++) {
        const struct dda_peer *peer = &host->peers.of[rank];
        while (peer->same_process && peer->segment->reading)
            sched_yield();
        DDA_TSAN_ANNOTATE(acquire, peer, &peer->segment->reading);
    }
}

static void copy_share(const struct dda_host *host, int rank)
{
    struct span to = this_chunk_of(host, output_from(host, rank));
    if (receives(host))
        write_output(host, to, dda_slot_data(slot_of(host, rank, rank_count(host)), to.bytes));
}

/* The loop */

void dda_host_start(void *context, int algorithm, const struct weft_call *call)
{
    struct dda_host *host = context;
    enum weft_collective collective = call->collective;
    size_t bytes = call->count * weft_type_size(call->type);
    size_t nranks = (size_t)rank_count(host);
    struct weft_shared shared;

    host->call = call;
    host->two_shot = algorithm == DDA_TWO_SHOT;
    host->per_reader = host->two_shot || collective == WEFT_ALL_TO_ALL || call->send_counts ||
                       collective == WEFT_REDUCE_SCATTER || collective == WEFT_SCATTER;
    host->reduces = weft_collective_reduces(collective);
    host->only_root_sends = collective == WEFT_BROADCAST || collective == WEFT_SCATTER;
    host->only_root_receives = collective == WEFT_REDUCE || collective == WEFT_GATHER;
    host->any_staged = host->any_direct = false;
    host->block_bytes = host->two_shot ? howmany(bytes, 64 * nranks) * 64 : bytes;
    host->offset = host->own_copied = 0;
    host->chunk = host->peers.chunk_bytes;
    /* The readers are idle until the first piece is staged, if they have cores of their own. */
    if (host->only_root_sends && !host->peers.layout->crowded)
        host->chunk = MIN(host->chunk, MAX(SHORTEST_PIECE, bytes / 1024 * 256));

    uint64_t total = weft_call_bytes(call, rank_count(host));
    for (int rank = 0; call->send_counts && rank < rank_count(host); rank++) {
        host->block_bytes = MAX(host->block_bytes, input_for(host, rank).bytes);
        total += output_from(host, rank).bytes;
    }
    host->streaming = total >= host->config->streaming_min;
    choose_next_modes(host);

    enum dda_access access = host->peers.of[own_rank(host)].access = choose_access(host, &shared);
    host->mapped = access == DDA_MAPPED || host->peers.layout->nprocesses == 1;
    host->streaming &= !(copy_mode(host, host->mapped) & DDA_COPY_CACHED);
    publish_input(host, &shared);
    copy_own_chunk(host);
    if (times_call(host))
        host->busy_ns += now_ns();
    host->phase = DDA_READ_HEADERS;
}

static void publish_flag(struct dda_host *host)
{
    begin_round(host, false);
    publish(host, slot_of(host, own_rank(host), rank_count(host)));
}

/* WEFT_OK if the call is over. */
static weft_status next_chunk(struct dda_host *host)
{
    host->offset += host->chunk;
    if (host->offset < host->block_bytes) {
        if (host->any_staged)
            publish_input(host, NULL);
        copy_own_chunk(host);
        host->phase = DDA_READ_INPUTS;
        return WEFT_IN_PROGRESS;
    }
    /* An input that is read in place must stay until all say so, as a share already has. */
    if (!host->any_direct || host->two_shot)
        return finish(host);
    publish_flag(host);
    host->phase = DDA_CLOSE;
    return WEFT_IN_PROGRESS;
}

weft_status dda_host_progress(void *context, struct weft_progress *progress)
{
    struct dda_host *host = context;

    if (host->phase == DDA_CLOSE && copy_own_block(host, DIRECT_CHUNK_BYTES)) {
        progress->moved = true;
        return WEFT_IN_PROGRESS;
    }
    weft_status status = await_round(host, progress);
    if (status != WEFT_OK)
        return status;
    if (host->phase == DDA_CLOSE)
        return finish(host);
    progress->moved = true;

    if (host->phase == DDA_READ_SHARES) {
        for (int distance = 1; distance < rank_count(host); distance++)
            copy_share(host, peer_at(host, distance));
        return next_chunk(host);
    }
    if (host->phase == DDA_READ_HEADERS)
        status = read_headers(host, progress);
    if (status == WEFT_OK)
        status = read_inputs(host, progress);
    if (status != WEFT_OK || !host->two_shot)
        return status == WEFT_OK ? next_chunk(host) : status;

    publish_flag(host);
    copy_share(host, own_rank(host));
    host->phase = DDA_READ_SHARES;
    return WEFT_IN_PROGRESS;
}
