#include "dda/host/publish.h"

#include <string.h>

#include "dda/gate.h"
#include "dda/host/round.h"
#include "dda/host/spans.h"
#include "dda/host/tuning.h"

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
    bool has_readers = !host->shape.only_root_receives || host->two_shot || !receives(host);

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
        if (input.bytes && peers->accel->memory->share(peers->accel->context, input_at(host, input),
                                                       input.bytes, shared))
            return DDA_MAPPED;
    }
    /* A broadcast's readers would queue for the root's pages, and staging runs beside them. */
    if (copy_mode(host, false) & DDA_COPY_STAGED ||
        (host->autotuner && call->collective == WEFT_BROADCAST && rank_count(host) > 2))
        return DDA_STAGED;
    bool is_readable = peers->single_copy && call->send != peers->unreadable;
    return is_readable && host->block_bytes >= host->config->single_copy_min ? DDA_ADDRESSED
                                                                             : DDA_STAGED;
}

/* @p shared is read only for a mapped input, which is published in the first round alone. */
static void publish_input(struct dda_host *host, const struct weft_shared *shared)
{
    enum dda_access access = host->peers.of[own_rank(host)].access;
    int last = host->shape.per_reader ? rank_count(host) - 1 : 1;

    begin_round(host, host->shape.per_reader);
    for (int distance = last; distance > 0; distance--) {
        int reader = host->shape.per_reader ? peer_at(host, distance) : rank_count(host);
        struct dda_slot *slot = slot_for(host, reader);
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
        slot->scalar = host->call->send_counts && !host->shape.reduces ? host->block_bytes
                                                                       : host->call->scalar;
        publish(host, slot);
    }
}

void dda_publish_first_chunk(struct dda_host *host)
{
    struct weft_shared shared;

    host->peers.of[own_rank(host)].access = choose_access(host, &shared);
    publish_input(host, &shared);
}

void dda_publish_next_chunk(struct dda_host *host)
{
    publish_input(host, NULL);
}
