#include "dda/host/read.h"

#include <sched.h>

#include "dda/host/fallback.h"
#include "dda/host/round.h"
#include "dda/host/spans.h"
#include "dda/host/tuning.h"

/* A lone peer's input needs no bounce buffer, unless the output holds this rank's own. */
static bool lands_in_output(const struct dda_host *host)
{
    return rank_count(host) == 2 && !host->two_shot &&
           host->call->recv != input_at(host, input_for(host, own_rank(host)));
}

/* Once no rank stages, the ranks no longer take chunks in step, except for two shots. */
static size_t direct_chunk_bytes(const struct dda_host *host)
{
    if (!host->shape.reduces)
        return DDA_DIRECT_CHUNK_BYTES;
    return lands_in_output(host) ? DDA_DIRECT_CHUNK_BYTES / 2 : host->peers.chunk_bytes;
}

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
                longest = host->shape.reduces ? longest : MAX(longest, slot->longest);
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
    if (host->any_direct && !host->any_staged)
        host->chunk = direct_chunk_bytes(host);
    return WEFT_OK;
}

/* Where this chunk of a peer's input can be read; if that takes a system call, it is @p landing. */
static weft_status fetch(struct dda_host *host, int rank, size_t bytes, char *landing,
                         const void **data, struct weft_progress *progress)
{
    const struct dda_peer *peer = &host->peers.of[rank];

    if (peer->access < DDA_MAPPED) {
        *data = dda_slot_data(slot_of(host, rank, host->slot_number), bytes);
    } else if (!peer->needs_system_call) {
        *data = peer->block + host->offset;
    } else {
        *data = landing;
        if (!peer->refusal)
            dda_peer_read(&host->peers, rank, host->offset, landing, bytes);
        if (peer->refusal)
            return dda_fetch_by_request(host, rank, landing, bytes, progress);
    }
    return WEFT_OK;
}

static weft_status copy_inputs(struct dda_host *host, struct weft_progress *progress)
{
    for (; receives(host) && host->peers_read < rank_count(host) - 1; host->peers_read++) {
        int peer = peer_at(host, host->peers_read + 1);
        struct span to = this_chunk_of(host, output_from(host, peer));
        const void *data;
        if (!to.bytes || !sends(host, peer))
            continue;
        progress->peer = peer;
        weft_status status = fetch(host, peer, to.bytes, output_at(host, to), &data, progress);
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
    for (; host->peers_read < rank_count(host) - 1; host->peers_read++) {
        int peer = progress->peer = peer_at(host, host->peers_read + 1);
        char *landing = lands_in_output(host)
                            ? (char *)call->recv + host->offset
                            : host->bounce + (size_t)peer * host->peers.chunk_bytes;
        weft_status status =
            fetch(host, peer, own.bytes, landing, &host->operands[peer].data, progress);
        if (status != WEFT_OK)
            return status;
    }

    struct dda_slot *next = dda_slot_at(host->peers.of[own_rank(host)].segment,
                                        host->peers.chunk_bytes, host->round + 1, rank_count(host));
    reduce_operands(host, own.bytes >> __builtin_ctzl(host->type_size),
                    host->two_shot ? dda_slot_data(next, own.bytes)
                                   : (char *)call->recv + host->offset);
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
weft_status dda_read_chunk(struct dda_host *host, struct weft_progress *progress)
{
    struct dda_shm_segment *segment = host->peers.of[own_rank(host)].segment;
    bool shares_process = host->any_direct && host->peers.layout->nprocesses < rank_count(host);
    weft_status status = WEFT_OK;

    if (shares_process) {
        segment->reading = true;
        status = check_not_abandoned(host, progress);
    }
    if (status == WEFT_OK)
        status = host->shape.reduces ? reduce_inputs(host, progress) : copy_inputs(host, progress);
    if (shares_process) {
        DDA_TSAN_ANNOTATE(release, &host->peers.of[own_rank(host)], &segment->reading);
        atomic_store_explicit(&segment->reading, false, memory_order_release);
    }
    if (status == WEFT_OK)
        host->peers_read = 0;
    atomic_thread_fence(memory_order_acquire);
    return status == WEFT_OK && host->any_direct ? check_not_abandoned(host, progress) : status;
}

weft_status dda_read_first_chunk(struct dda_host *host, struct weft_progress *progress)
{
    weft_status status = read_headers(host, progress);
    host->phase = DDA_READ_INPUTS;
    return status == WEFT_OK ? dda_read_chunk(host, progress) : status;
}

void dda_withdraw_input(const struct dda_host *host)
{
    host->peers.of[own_rank(host)].segment->abandoned = true;
    for (int rank = 0; rank < rank_count(host); rank++) {
        const struct dda_peer *peer = &host->peers.of[rank];
        while (peer->same_process && peer->segment->reading)
            sched_yield();
        DDA_TSAN_ANNOTATE(acquire, peer, &peer->segment->reading);
    }
}
