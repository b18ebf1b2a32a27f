#include "perf/stream.h"

#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "conformance/check.h"

#define STAMP_STRIDE 4096 /* reading every byte would measure the CPU */
#define SHORTEST_REST 50e-6
#define LONGEST_REST 4e-3

struct pipeline {
    struct stream *stream;
    char *buffers;
    void *region;
    void *requests[WEFT_NET_MAX_REQUESTS];
    uint64_t numbers[WEFT_NET_MAX_REQUESTS];
    uint64_t posted, finished;
    size_t endings; /* empty messages, of which the sender sends one per open receive */
    size_t in_flight;
    double started, last_at, reported_at;
    uint64_t reported_messages;
};

static char *buffer_of(const struct pipeline *pipeline, size_t slot)
{
    return pipeline->buffers + slot * pipeline->stream->bytes;
}

static char stamp(uint64_t number, size_t at)
{
    return (char)(number * 7 + at / STAMP_STRIDE + 1);
}

static weft_status post(struct pipeline *pipeline, size_t slot)
{
    const struct stream *stream = pipeline->stream;
    void *data = buffer_of(pipeline, slot);
    bool ends =
        stream->sends && pipeline->posted && seconds_now() - pipeline->started > stream->seconds;
    int tag = 0;
    weft_status status;

    for (size_t at = 0; stream->sends && !ends && at < stream->bytes; at += STAMP_STRIDE)
        buffer_of(pipeline, slot)[at] = stamp(pipeline->posted, at);
    if (stream->sends)
        status = stream->ops->send(stream->link, data, ends ? 0 : stream->bytes, tag,
                                   pipeline->region, &pipeline->requests[slot]);
    else
        status = stream->ops->recv(stream->link, 1, &data, &stream->bytes, &tag, &pipeline->region,
                                   &pipeline->requests[slot]);
    if (status != WEFT_OK || !pipeline->requests[slot])
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    pipeline->numbers[slot] = pipeline->posted++;
    pipeline->endings += ends;
    pipeline->in_flight++;
    return WEFT_OK;
}

static double megabits(const struct stream *stream, uint64_t messages, double seconds)
{
    return (double)messages * (double)stream->bytes * 8e-6 / seconds;
}

static void take_message(struct pipeline *pipeline, size_t slot, size_t bytes)
{
    struct stream *stream = pipeline->stream;
    bool right = bytes == stream->bytes;

    for (size_t at = 0; at < bytes; at += STAMP_STRIDE)
        right &= buffer_of(pipeline, slot)[at] == stamp(pipeline->numbers[slot], at);
    stream->wrong += !right;
    stream->messages++;
    double now = pipeline->last_at = seconds_now();
    if (!stream->interval || now - pipeline->reported_at < stream->interval)
        return;
    stream->report(stream->context, now - pipeline->started,
                   megabits(stream, stream->messages - pipeline->reported_messages,
                            now - pipeline->reported_at));
    pipeline->reported_at = now;
    pipeline->reported_messages = stream->messages;
}

static bool wants_more(const struct pipeline *pipeline)
{
    const struct stream *stream = pipeline->stream;
    return stream->sends ? pipeline->endings < stream->depth
                         : pipeline->posted < stream->depth + stream->messages;
}

/*
 * A NIC in software needs this very core, and an eighth of the time that the messages in flight
 * take is too short to starve it. Other links may move only while they are polled.
 */
static void rest(const struct pipeline *pipeline)
{
    double per_message = (seconds_now() - pipeline->started) / (double)(pipeline->finished + 1);
    double seconds = per_message * (double)pipeline->in_flight / 8;

    if (pipeline->stream->has_soft_nic && seconds > SHORTEST_REST)
        usleep((useconds_t)(MIN(seconds, LONGEST_REST) * 1e6));
    else
        sched_yield();
}

/* Requests are taken as they finish, not in order, so that a slow path holds up no fast one. */
static weft_status run_pipeline(struct pipeline *pipeline)
{
    const struct stream *stream = pipeline->stream;

    while (pipeline->in_flight || wants_more(pipeline)) {
        uint64_t events = pipeline->posted + pipeline->finished;
        weft_status posting = WEFT_OK;
        for (size_t slot = 0; slot < stream->depth; slot++) {
            size_t bytes = 0;
            bool done = false;
            if (!pipeline->requests[slot] && posting == WEFT_OK && wants_more(pipeline))
                posting = post(pipeline, slot);
            weft_status status = posting == WEFT_IN_PROGRESS ? WEFT_OK : posting;
            if (status == WEFT_OK && pipeline->requests[slot])
                status = stream->ops->test(pipeline->requests[slot], &done, &bytes);
            if (status != WEFT_OK)
                return status;
            if (!done)
                continue;
            pipeline->requests[slot] = NULL;
            pipeline->in_flight--;
            pipeline->finished++;
            if (!stream->sends && bytes)
                take_message(pipeline, slot, bytes);
        }
        if (pipeline->posted + pipeline->finished == events)
            rest(pipeline);
    }
    return WEFT_OK;
}

weft_status stream_run(struct stream *stream)
{
    size_t total = stream->depth * stream->bytes;
    struct pipeline pipeline = { .stream = stream, .buffers = malloc(total) };
    weft_status status = WEFT_OK;

    if (!pipeline.buffers) {
        fprintf(stderr, "weft: cannot allocate %zu bytes; lower --depth or --maxbytes\n", total);
        return WEFT_SYSTEM_ERROR;
    }
    memset(pipeline.buffers, 0, total);
    if (stream->ops->register_memory)
        status = stream->ops->register_memory(stream->link, pipeline.buffers, total,
                                              WEFT_MEMORY_HOST, &pipeline.region);
    if (status == WEFT_OK)
        status = stream->meet(stream->context);
    stream->messages = 0;
    pipeline.started = pipeline.reported_at = seconds_now();
    if (status == WEFT_OK)
        status = run_pipeline(&pipeline);
    stream->megabits = megabits(stream, stream->messages, pipeline.last_at - pipeline.started);
    if (pipeline.region)
        stream->ops->deregister_memory(stream->link, pipeline.region);
    free(pipeline.buffers);
    return status;
}
