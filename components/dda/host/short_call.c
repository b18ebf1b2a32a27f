#include "dda/host/short_call.h"

#include <string.h>
#include <weft/cpu.h>

#include "dda/host/proposal.h"
#include "dda/host/round.h"
#include "dda/host/spans.h"

#define MOST_PAUSES 16 /* about what a cache line takes between distant cores */

/* A reader that polls takes the flag's line away, so that line is written last and in one go. */
static void stage(struct dda_slot *slot, const char *block, size_t bytes)
{
    if (bytes > DDA_WITH_FLAG_BYTES) {
        memcpy(slot->contents + DDA_WITH_FLAG_BYTES, block + DDA_WITH_FLAG_BYTES,
               bytes - DDA_WITH_FLAG_BYTES);
        memcpy(slot->contents, block, DDA_WITH_FLAG_BYTES);
    } else {
        memcpy(slot->contents, block, bytes);
    }
}

static const char *block_for(const struct dda_host *host, int reader)
{
    const char *input = host->call->send;

    return host->shape.per_reader ? input + (size_t)reader * host->block_bytes : input;
}

static void deliver(const struct dda_host *host, int source, const char *block)
{
    char *to = host->call->recv;

    if (host->shape.per_source)
        to += (size_t)source * host->block_bytes;
    if (to != block)
        memcpy(to, block, host->block_bytes);
}

/*
 * Ranks in step see each other's flags within a few pauses. The core's own polls are so far apart
 * that they would add a tenth to the call.
 */
static void linger(const struct dda_host *host)
{
    int pauses = 0;

    for (int distance = 1; distance < rank_count(host); distance++) {
        const struct dda_slot *slot = slot_of(host, peer_at(host, distance), host->slot_number);
        while (atomic_load_explicit(&slot->round, memory_order_relaxed) != host->round) {
            if (++pauses == MOST_PAUSES)
                return;
            weft_cpu_relax();
        }
        prefetch_data(host, slot);
    }
}

void dda_short_publish(struct dda_host *host)
{
    const struct weft_call *call = host->call;
    int rank = own_rank(host);

    host->shape = host->shapes[call->collective];
    host->block_bytes = call->count * weft_type_size(call->type);
    size_t staged = sends(host, rank) ? host->block_bytes : 0;

    begin_round(host, host->shape.per_reader);
    for (int distance = host->shape.per_reader ? rank_count(host) - 1 : 1; distance; distance--) {
        int reader = peer_at(host, distance);
        struct dda_slot *slot = slot_for(host, reader);
        if (staged)
            stage(slot, block_for(host, reader), staged);
        slot->access = DDA_STAGED;
        slot->scalar = call->scalar;
        publish(host, slot);
    }
    if (staged && receives(host) && !host->shape.reduces)
        deliver(host, rank, block_for(host, rank));
    if (!host->peers.layout->crowded)
        linger(host);
}

static void reduce_blocks(const struct dda_host *host)
{
    const struct weft_call *call = host->call;
    int rank = own_rank(host);

    for (int distance = 1; distance < rank_count(host); distance++) {
        int peer = peer_at(host, distance);
        const struct dda_slot *slot = slot_of(host, peer, host->slot_number);
        host->operands[peer] =
            (struct weft_operand){ .data = slot->contents, .scalar = slot->scalar };
    }
    host->operands[rank] =
        (struct weft_operand){ .data = block_for(host, rank), .scalar = call->scalar };
    reduce_operands(host, call->count, call->recv);
}

static void copy_blocks(const struct dda_host *host)
{
    for (int distance = 1; distance < rank_count(host); distance++) {
        int peer = peer_at(host, distance);
        if (sends(host, peer))
            deliver(host, peer, slot_of(host, peer, host->slot_number)->contents);
    }
}

weft_status dda_short_progress(struct dda_host *host, struct weft_progress *progress)
{
    const struct weft_proposal *proposal = host->call->proposal;

    if (proposal && !dda_await_outcome(host, progress))
        return WEFT_IN_PROGRESS;
    if (proposal && proposal->outcome != WEFT_AGREED)
        return WEFT_OK;
    weft_status status = await_round(host, progress);
    if (status != WEFT_OK || !host->block_bytes || !receives(host))
        return status;
    if (host->shape.reduces)
        reduce_blocks(host);
    else
        copy_blocks(host);
    if (rank_count(host) == 2)
        claim_next_slot(host);
    return WEFT_OK;
}
