/*
 * A stream is the messages of a job that must keep their order, because they share a link or a
 * FIFO. All go one way. The proxy takes each one up once its slot is ready, hands it to the net,
 * and tells the kernel when it has left or arrived.
 */
#ifndef WEFT_EXEC_GPU_STREAM_H
#define WEFT_EXEC_GPU_STREAM_H

#include "exec/gpu/proxy/jobs.h"
#include "transfer/transfer.h"

/** One slice of each block in a run of `width`, or a piece of a slice if the width is 1. */
struct weft_net_message {
    struct weft_transfer transfer;
    struct weft_net_message *next; /* in its stream */
    const struct weft_net_operand *operand;
    uint32_t first_end; /* in the table; those of the run's other blocks follow it */
};

/** The proxy's end of a FIFO. */
struct weft_proxy_end {
    const struct weft_fifo *fifo;
    uint64_t taken, finished; /* messages so far */
    uint64_t before_job;      /* of those, the ones of earlier jobs */
    struct weft_net_message messages[WEFT_FIFO_MAX_SLOTS];
};

/** It goes through its operands' messages by wave, operand, slice and piece, as the peers do. */
struct weft_net_stream {
    const struct weft_gpu_job *job;
    struct weft_proxy_end *ends; /* by index in the table */
    struct weft_pool_half half;
    struct weft_news *news;
    const struct weft_net_operand *first, *end;

    /* The next message to take up. */
    const struct weft_net_operand *operand; /* NULL once all have been taken */
    uint32_t wave;
    uint64_t slice; /* its first */
    uint64_t done;  /* elements of that slice, in earlier pieces */

    /* Those that have been taken up, and are not finished. */
    struct weft_net_message *oldest, *newest;
};

/** Take up all the messages that the kernel is ready for. */
weft_status weft_stream_take(struct weft_net_stream *stream, bool *moved);

/** Post and test them. After an error, the stream can only be cancelled. */
weft_status weft_stream_drive(struct weft_net_stream *stream, bool *moved);

/** Tell the kernel of those that have left or arrived. */
void weft_stream_tell(struct weft_net_stream *stream);

void weft_stream_cancel(struct weft_net_stream *stream);

static inline bool weft_stream_is_finished(const struct weft_net_stream *stream)
{
    return !stream->operand && !stream->oldest;
}

#endif
