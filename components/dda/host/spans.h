/* Which bytes of a call's buffers go to which rank. */
#ifndef WEFT_DDA_HOST_SPANS_H
#define WEFT_DDA_HOST_SPANS_H

#include <sys/param.h>

#include "dda/host/state.h"

struct span {
    size_t offset, bytes;
};

static inline bool sends(const struct dda_host *host, int rank)
{
    return !host->shape.only_root_sends || rank == host->call->root;
}

static inline bool receives(const struct dda_host *host)
{
    return !host->shape.only_root_receives || own_rank(host) == host->call->root;
}

/* The part of this rank's input that is for @p reader. */
static inline struct span input_for(const struct dda_host *host, int reader)
{
    const struct weft_call *call = host->call;
    size_t size = host->type_size;

    if (call->send_counts && !host->shape.per_reader)
        return (struct span){ 0, call->send_counts[0] * size };
    if (call->send_counts)
        return (struct span){ call->send_counts[reader] ? call->send_displs[reader] * size : 0,
                              call->send_counts[reader] * size };
    size_t offset = host->shape.per_reader ? (size_t)reader * host->block_bytes : 0;
    if (!host->two_shot)
        return (struct span){ offset, host->block_bytes };
    offset = MIN(offset, call->count * size);
    return (struct span){ offset, MIN(host->block_bytes, call->count * size - offset) };
}

/* The part of this rank's output that comes from @p source. */
static inline struct span output_from(const struct dda_host *host, int source)
{
    const struct weft_call *call = host->call;
    size_t size = host->type_size;

    if (call->recv_counts)
        return (struct span){ call->recv_displs[source] * size, call->recv_counts[source] * size };
    if (host->two_shot)
        return input_for(host, source);
    return (struct span){ host->shape.per_source ? (size_t)source * host->block_bytes : 0,
                          host->block_bytes };
}

static inline struct span this_chunk_of(const struct dda_host *host, struct span span)
{
    size_t skipped = MIN(host->offset, span.bytes);
    return (struct span){ span.offset + skipped, MIN(host->chunk, span.bytes - skipped) };
}

static inline const char *input_at(const struct dda_host *host, struct span span)
{
    return (const char *)host->call->send + span.offset;
}

static inline char *output_at(const struct dda_host *host, struct span span)
{
    return (char *)host->call->recv + span.offset;
}

static inline void write_output(const struct dda_host *host, struct span to, const void *from)
{
    if (to.bytes && output_at(host, to) != from)
        host->peers.accel->cpu->copy(host->peers.accel->context, output_at(host, to), from,
                                     to.bytes, host->streaming);
}

static inline void reduce_operands(const struct dda_host *host, size_t count, void *to)
{
    struct weft_reduction reduction = {
        .type = host->call->type,
        .op = host->call->op,
        .nranks = rank_count(host),
        .noperands = rank_count(host),
        .operands = host->operands,
        .count = count,
        .to = to,
    };
    host->peers.accel->cpu->reduce(host->peers.accel->context, &reduction);
}

#endif
