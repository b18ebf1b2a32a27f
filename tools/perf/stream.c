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

weft_status stream_open_ports(const char *name, struct weft_instance **net)
{
    return weft_instance_open(
        "net", name, "{\"net\": {\"tcp\": {\"merge_nics\": false, \"other_routes\": false}}}", net);
}

/* RDMA with no PCI device under it, as Soft-RoCE is. */
static bool is_soft_nic(const struct weft_net_ops *ops, void *context, int device)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };

    return ops->properties(context, device, &properties) == WEFT_OK && properties.shares_regions &&
           !properties.pci_path;
}

static bool has_lost_patience(const struct stream *stream, double since)
{
    return stream->patience && seconds_now() - since > stream->patience;
}

weft_status stream_connect(struct stream *stream, void *context, int device, void *handle,
                           void *listener, weft_comm *comm)
{
    const struct weft_net_ops *ops = stream->ops;
    weft_status status = WEFT_OK;

    stream->has_soft_nic = is_soft_nic(ops, context, device);
    stream->link = NULL;
    for (double since = seconds_now(); status == WEFT_OK && !stream->link; sched_yield()) {
        weft_comm_get_async_error(comm, &status);
        if (status == WEFT_OK && has_lost_patience(stream, since))
            status = WEFT_TIMEOUT;
        if (status == WEFT_OK)
            status = stream->sends ? ops->connect(context, device, handle, &stream->link)
                                   : ops->accept(listener, &stream->link);
    }
    if (stream->sends && !stream->link && ops->cancel_connect)
        ops->cancel_connect(context, handle);
    ops->close_listen(listener);
    return status;
}

void stream_close(struct stream *stream)
{
    (stream->sends ? stream->ops->close_send : stream->ops->close_recv)(stream->link);
    stream->link = NULL;
}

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
    double moved_at = seconds_now();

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
        if (pipeline->posted + pipeline->finished != events)
            moved_at = stream->patience ? seconds_now() : 0;
        else if (has_lost_patience(stream, moved_at))
            return WEFT_TIMEOUT;
        else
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
    if (status == WEFT_OK && stream->meet)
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
