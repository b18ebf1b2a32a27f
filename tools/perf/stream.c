#include "perf/stream.h"

#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "conformance/check.h"

#define STAMP_STRIDE 4096 /* reading every byte would measure the CPU */
#define SHORTEST_REST 50e-6
#define LONGEST_REST 4e-3

struct flight {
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

static char *buffer_of(const struct flight *flight, size_t slot)
{
    return flight->buffers + slot * flight->stream->bytes;
}

static char stamp(uint64_t number, size_t at)
{
    return (char)(number * 7 + at / STAMP_STRIDE + 1);
}

static weft_status post(struct flight *flight, size_t slot)
{
    const struct stream *stream = flight->stream;
    void *data = buffer_of(flight, slot);
    bool ends =
        stream->sends && flight->posted && seconds_now() - flight->started > stream->seconds;
    int tag = 0;
    weft_status status;

    for (size_t at = 0; stream->sends && !ends && at < stream->bytes; at += STAMP_STRIDE)
        buffer_of(flight, slot)[at] = stamp(flight->posted, at);
    if (stream->sends)
        status = stream->ops->send(stream->link, data, ends ? 0 : stream->bytes, tag,
                                   flight->region, &flight->requests[slot]);
    else
        status = stream->ops->recv(stream->link, 1, &data, &stream->bytes, &tag, &flight->region,
                                   &flight->requests[slot]);
    if (status != WEFT_OK || !flight->requests[slot])
        return status == WEFT_OK ? WEFT_IN_PROGRESS : status;
    flight->numbers[slot] = flight->posted++;
    flight->endings += ends;
    flight->in_flight++;
    return WEFT_OK;
}

static double megabits(const struct stream *stream, uint64_t messages, double seconds)
{
    return (double)messages * (double)stream->bytes * 8e-6 / seconds;
}

static void take_message(struct flight *flight, size_t slot, size_t bytes)
{
    struct stream *stream = flight->stream;
    bool right = bytes == stream->bytes;

    for (size_t at = 0; at < bytes; at += STAMP_STRIDE)
        right &= buffer_of(flight, slot)[at] == stamp(flight->numbers[slot], at);
    stream->wrong += !right;
    stream->messages++;
    double now = flight->last_at = seconds_now();
    if (!stream->interval || now - flight->reported_at < stream->interval)
        return;
    stream->report(
        stream->context, now - flight->started,
        megabits(stream, stream->messages - flight->reported_messages, now - flight->reported_at));
    flight->reported_at = now;
    flight->reported_messages = stream->messages;
}

static bool wants_more(const struct flight *flight)
{
    const struct stream *stream = flight->stream;
    return stream->sends ? flight->endings < stream->depth
                         : flight->posted < stream->depth + stream->messages;
}

/*
 * A NIC in software needs this very core, and an eighth of the time that the messages in flight
 * take is too short to starve it. Other links may move only while they are polled.
 */
static void rest(const struct flight *flight)
{
    double per_message = (seconds_now() - flight->started) / (double)(flight->finished + 1);
    double seconds = per_message * (double)flight->in_flight / 8;

    if (flight->stream->has_soft_nic && seconds > SHORTEST_REST)
        usleep((useconds_t)(MIN(seconds, LONGEST_REST) * 1e6));
    else
        sched_yield();
}

/* Requests are taken as they finish, not in order, so that a slow path holds up no fast one. */
static weft_status fly(struct flight *flight)
{
    const struct stream *stream = flight->stream;

    while (flight->in_flight || wants_more(flight)) {
        uint64_t events = flight->posted + flight->finished;
        weft_status posting = WEFT_OK;
        for (size_t slot = 0; slot < stream->depth; slot++) {
            size_t bytes = 0;
            bool done = false;
            if (!flight->requests[slot] && posting == WEFT_OK && wants_more(flight))
                posting = post(flight, slot);
            weft_status status = posting == WEFT_IN_PROGRESS ? WEFT_OK : posting;
            if (status == WEFT_OK && flight->requests[slot])
                status = stream->ops->test(flight->requests[slot], &done, &bytes);
            if (status != WEFT_OK)
                return status;
            if (!done)
                continue;
            flight->requests[slot] = NULL;
            flight->in_flight--;
            flight->finished++;
            if (!stream->sends && bytes)
                take_message(flight, slot, bytes);
        }
        if (flight->posted + flight->finished == events)
            rest(flight);
    }
    return WEFT_OK;
}

weft_status stream_run(struct stream *stream)
{
    size_t total = stream->depth * stream->bytes;
    struct flight flight = { .stream = stream, .buffers = malloc(total) };
    weft_status status = WEFT_OK;

    if (!flight.buffers) {
        fprintf(stderr, "weft: cannot allocate %zu bytes; lower --depth or --maxbytes\n", total);
        return WEFT_SYSTEM_ERROR;
    }
    memset(flight.buffers, 0, total);
    if (stream->ops->register_memory)
        status = stream->ops->register_memory(stream->link, flight.buffers, total, WEFT_MEMORY_HOST,
                                              &flight.region);
    if (status == WEFT_OK)
        status = stream->meet(stream->context);
    stream->messages = 0;
    flight.started = flight.reported_at = seconds_now();
    if (status == WEFT_OK)
        status = fly(&flight);
    stream->megabits = megabits(stream, stream->messages, flight.last_at - flight.started);
    if (flight.region)
        stream->ops->deregister_memory(stream->link, flight.region);
    free(flight.buffers);
    return status;
}
