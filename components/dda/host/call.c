#include "dda/host/call.h"

#include <errno.h>
#include <stdlib.h>

#include "dda/host/fallback.h"
#include "dda/host/proposal.h"
#include "dda/host/publish.h"
#include "dda/host/read.h"
#include "dda/host/round.h"
#include "dda/host/short_call.h"
#include "dda/host/spans.h"
#include "dda/host/tuning.h"

#define LEAST_CLAIMED_BYTES 512
#define MOST_CLAIMED_BYTES 4096
#define SHORTEST_PIECE (8U << 10)

static struct dda_shape shape_of(enum weft_collective collective, int nranks)
{
    struct weft_blocks at_root = weft_collective_blocks(collective, nranks, true);
    struct weft_blocks elsewhere = weft_collective_blocks(collective, nranks, false);

    return (struct dda_shape){ .per_reader =
                                   at_root.send > 1 || (weft_collective_is_uneven(collective) &&
                                                        collective != WEFT_ALL_GATHERV),
                               .per_source = at_root.recv > 1,
                               .reduces = weft_collective_reduces(collective),
                               .only_root_sends = elsewhere.send == 0,
                               .only_root_receives = elsewhere.recv == 0,
                               .most_blocks = (uint32_t)MAX(at_root.send, at_root.recv) };
}

weft_status dda_host_open(struct dda_host *host, struct weft_team *team)
{
    size_t nranks = (size_t)team->layout->nranks;

    for (enum weft_collective collective = 0; collective < WEFT_NUM_COLLECTIVES; collective++)
        host->shapes[collective] = shape_of(collective, team->layout->nranks);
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

/* Copy the next @p bytes of the block that stays here. False once there is no more of it. */
static bool copy_own_block(struct dda_host *host, size_t bytes)
{
    int rank = own_rank(host);

    if (host->shape.reduces || !sends(host, rank) || !receives(host))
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
    if (host->peers.of[own_rank(host)].access < DDA_MAPPED || !host->shape.per_reader)
        copy_own_block(host, host->chunk);
}

static void copy_share(const struct dda_host *host, int rank)
{
    struct span to = this_chunk_of(host, output_from(host, rank));
    if (receives(host))
        write_output(host, to, dda_slot_data(slot_of(host, rank, rank_count(host)), to.bytes));
}

static void cut_into_chunks(struct dda_host *host)
{
    const struct weft_call *call = host->call;
    size_t type_size = weft_type_size(call->type);
    size_t bytes = call->count * type_size;
    size_t nranks = (size_t)rank_count(host);

    host->type_size = type_size;
    host->shape = host->shapes[call->collective];
    host->shape.per_reader |= host->two_shot;
    host->any_staged = host->any_direct = false;
    host->block_bytes = host->two_shot ? howmany(bytes, 64 * nranks) * 64 : bytes;
    host->offset = host->own_copied = 0;
    host->chunk = host->peers.chunk_bytes;
    /* The readers are idle until the first piece is staged, if they have cores of their own. */
    bool goes_one_way =
        host->shape.only_root_sends || (host->shape.only_root_receives && nranks == 2);
    if (goes_one_way && bytes && !host->two_shot && !host->peers.layout->crowded)
        host->chunk = MIN(host->chunk, MAX(SHORTEST_PIECE, bytes / 1024 * 256));

    uint64_t total = bytes * host->shape.most_blocks;
    for (int rank = 0; call->send_counts && rank < rank_count(host); rank++) {
        host->block_bytes = MAX(host->block_bytes, input_for(host, rank).bytes);
        total += output_from(host, rank).bytes;
    }
    host->streaming = total >= host->config->streaming_min;
}

static void publish_long_call(struct dda_host *host)
{
    const struct weft_call *call = host->call;

    cut_into_chunks(host);
    if (call->proposal && call->send_counts)
        host->imbalance = dda_imbalance(host);
    choose_next_modes(host);
    dda_publish_first_chunk(host);
    if (host->bucket) {
        host->mapped = host->peers.of[own_rank(host)].access == DDA_MAPPED ||
                       host->peers.layout->nprocesses == 1;
        host->streaming &= !(copy_mode(host, host->mapped) & DDA_COPY_CACHED);
    }
    copy_own_chunk(host);
    if (times_call(host))
        host->busy_ns += now_ns();
    host->phase = call->proposal ? DDA_AGREE : DDA_READ_HEADERS;
}

static inline void publish_call(struct dda_host *host)
{
    host->imbalance = host->discord = 0;
    if (dda_is_short(host)) {
        host->phase = DDA_SHORT;
        dda_short_publish(host);
    } else {
        publish_long_call(host);
    }
}

void dda_host_start(void *context, int algorithm, const struct weft_call *call)
{
    struct dda_host *host = context;

    host->call = call;
    host->two_shot = algorithm == DDA_TWO_SHOT;
    if (host->is_ahead)
        host->phase = DDA_CATCH_UP;
    else
        publish_call(host);
}

static weft_status finish(struct dda_host *host)
{
    if (host->bucket)
        adopt_next_modes(host);
    else if (host->block_bytes >= LEAST_CLAIMED_BYTES && host->block_bytes <= MOST_CLAIMED_BYTES &&
             rank_count(host) == 2 && !host->any_direct && sends(host, own_rank(host)))
        claim_next_slot(host);
    return WEFT_OK;
}

/* WEFT_OK if the call is over. */
static weft_status next_chunk(struct dda_host *host)
{
    host->offset += host->chunk;
    if (host->offset < host->block_bytes) {
        if (host->any_staged)
            dda_publish_next_chunk(host);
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

/* WEFT_OK if the rank has given the call up. */
static weft_status catch_up(struct dda_host *host, struct weft_progress *progress)
{
    if (dda_peers_have_caught_up(host, &progress->peer)) {
        publish_call(host);
        progress->moved = true;
        return WEFT_IN_PROGRESS;
    }
    if (!dda_gives_up(host))
        return WEFT_IN_PROGRESS;
    dda_skip_round(host);
    return WEFT_OK;
}

/* Not inlined, so that a short call saves none of the registers that this needs. */
static __attribute__((noinline)) weft_status progress_long_call(struct dda_host *host,
                                                                struct weft_progress *progress)
{
    if (host->phase == DDA_AGREE) {
        if (!dda_await_outcome(host, progress))
            return WEFT_IN_PROGRESS;
        if (host->call->proposal->outcome != WEFT_AGREED)
            return WEFT_OK;
        host->imbalance = 0;
        host->phase = DDA_READ_HEADERS;
    }
    if (host->phase == DDA_CLOSE && copy_own_block(host, DDA_DIRECT_CHUNK_BYTES)) {
        progress->moved = true;
        return WEFT_IN_PROGRESS;
    }
    weft_status status = host->peers.of[own_rank(host)].access == DDA_ADDRESSED
                             ? dda_serve_requests(host, progress)
                             : WEFT_OK;
    if (status == WEFT_OK)
        status = await_round(host, progress);
    if (status != WEFT_OK)
        return status;
    if (host->phase == DDA_CLOSE)
        return finish(host);

    if (host->phase == DDA_READ_SHARES) {
        progress->moved = true;
        for (int distance = 1; distance < rank_count(host); distance++)
            copy_share(host, peer_at(host, distance));
        return next_chunk(host);
    }
    status = host->phase == DDA_READ_HEADERS ? dda_read_first_chunk(host, progress)
                                             : dda_read_chunk(host, progress);
    progress->moved |= status == WEFT_OK;
    if (status != WEFT_OK || !host->two_shot)
        return status == WEFT_OK ? next_chunk(host) : status;

    publish_flag(host);
    copy_share(host, own_rank(host));
    host->phase = DDA_READ_SHARES;
    return WEFT_IN_PROGRESS;
}

weft_status dda_host_progress(void *context, const struct weft_call *call,
                              struct weft_progress *progress)
{
    struct dda_host *host = context;

    (void)call;
    if (host->phase == DDA_SHORT)
        return dda_short_progress(host, progress);
    if (host->phase == DDA_CATCH_UP)
        return catch_up(host, progress);
    return progress_long_call(host, progress);
}

void dda_host_cancel(void *context, const struct weft_call *call)
{
    (void)call;
    dda_withdraw_input(context);
}
