/* A stream is a thread. */
#pragma GCC diagnostic ignored "-Wunused-parameter" /* the signatures are not ours to choose */
#include "doubles/gpu/streams.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "accel_gpu/driver.h"

#define MAX_BLOCKS 256
#define MAX_QUEUES 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static struct stream *streams, *null_streams[MOST_DOUBLE_GPUS];
static struct hardware_queue queues[MOST_DOUBLE_GPUS][MAX_QUEUES];

static void perform(const struct operation *operation)
{
    if (operation->kind == COPY)
        memcpy(operation->to, operation->from, operation->bytes);
    if (operation->kind == FILL) /* only ever with zeros, and whole pages may go */
        madvise(operation->to, operation->bytes, MADV_REMOVE);
    if (operation->kind == RUN)
        double_run_kernel(operation->to, (unsigned)operation->bytes, operation->argument,
                          operation->origin);
    if (operation->kind == CALL_BACK)
        ((void (*)(void *))operation->to)((void *)operation->from);
}

static void await(struct mark mark)
{
    while (mark.stream && mark.stream->done < mark.count)
        pthread_cond_wait(&progressed, &lock);
}

static void *serve(void *argument)
{
    struct stream *stream = argument;

    pthread_mutex_lock(&lock);
    for (;;) {
        while (!stream->first)
            pthread_cond_wait(&stream->fed, &lock);
        struct operation *operation = stream->first;
        struct hardware_queue *queue = stream->queue;
        while (queue && queue->done != operation->ticket)
            pthread_cond_wait(&progressed, &lock);
        await(operation->mark);
        pthread_mutex_unlock(&lock);
        perform(operation);
        pthread_mutex_lock(&lock);
        stream->first = operation->next;
        free(operation);
        stream->done++;
        if (queue)
            queue->done++;
        pthread_cond_broadcast(&progressed);
    }
    return NULL;
}

/* HIP has four unless told otherwise, and gives a new stream the one that has the fewest. */
static struct hardware_queue *take_queue(int device)
{
    const char *given = getenv("GPU_MAX_HW_QUEUES");
    long count = given ? strtol(given, NULL, 10) : 4;
    struct hardware_queue *best = queues[device];

    for (long i = 1; i < count && i < MAX_QUEUES; i++)
        best = queues[device][i].streams < best->streams ? &queues[device][i] : best;
    best->streams++;
    return best;
}

struct stream *double_new_stream(int device)
{
    struct stream *stream = streams;
    pthread_t thread;

    while (stream && !stream->is_spare)
        stream = stream->next;
    if (!stream) {
        stream = calloc(1, sizeof(*stream));
        if (!stream || pthread_create(&thread, NULL, serve, stream) != 0)
            abort();
        pthread_setname_np(thread, "gpu-stream"); /* or it would pass for its maker's */
        pthread_detach(thread);
        stream->next = streams;
        streams = stream;
    }
    stream->is_spare = false;
    stream->device = device;
    stream->branch = NULL;
    stream->queue = double_is_hip() ? take_queue(device) : NULL;
    return stream;
}

struct stream *double_enter(struct stream *stream)
{
    struct stream **null_stream = &null_streams[double_device()];

    pthread_mutex_lock(&lock);
    if (!stream && !*null_stream)
        *null_stream = double_new_stream(double_device());
    return stream ? stream : *null_stream;
}

int double_leave(int result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

void double_end_captures(const struct graph *graph)
{
    for (struct stream *each = streams; each; each = each->next) {
        if (each->capture == graph) {
            each->capture = NULL;
            each->tips.count = 0;
        }
    }
}

void double_join(struct nodes *nodes, struct node *const *more, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < nodes->count && nodes->items[at] != more[i])
            at++;
        if (at == MAX_EDGES)
            abort();
        nodes->items[at] = more[i];
        nodes->count += at == nodes->count;
    }
}

static struct operation *keep(const struct operation *operation, const void *argument)
{
    size_t bytes =
        operation->kind == RUN ? ((struct weft_cpu_kernel *)operation->to)->argument_bytes : 0;
    struct operation *kept = malloc(sizeof(*kept) + bytes);

    if (!kept)
        abort();
    *kept = *operation;
    kept->next = NULL;
    if (bytes)
        memcpy(kept->argument, argument, bytes);
    return kept;
}

struct node *double_add_node(struct graph *graph, const struct operation *operation,
                             const void *argument, struct node *const *after, size_t count)
{
    struct node *node = calloc(1, sizeof(*node));

    if (!node)
        abort();
    node->operation = keep(operation, argument);
    double_join(&node->after, after, count);
    *(graph->first ? &graph->last->next : &graph->first) = node;
    return graph->last = node;
}

int double_give(struct stream *stream, const struct operation *operation, const void *argument)
{
    if (stream->capture) {
        struct node *node = double_add_node(stream->capture, operation, argument,
                                            stream->tips.items, stream->tips.count);
        stream->tips = (struct nodes){ { node }, 1 };
    } else if (operation->kind == RECORD) {
        operation->event->mark = (struct mark){ stream, stream->given };
        operation->event->graph = NULL;
    } else {
        struct operation *kept = keep(operation, argument);
        kept->origin = (struct launch_origin){ stream->device, double_known_to_host() };
        kept->mark = kept->event ? kept->event->mark : kept->mark;
        *(stream->first ? &stream->last->next : &stream->first) = kept;
        stream->last = kept;
        kept->ticket = stream->queue ? stream->queue->given++ : 0;
        stream->given++;
        pthread_cond_signal(&stream->fed);
    }
    return 0;
}

void double_synchronize(void)
{
    pthread_mutex_lock(&lock);
    for (struct stream *stream = streams; stream; stream = stream->next)
        await((struct mark){ stream, stream->given });
    pthread_mutex_unlock(&lock);
}

CALL(cuStreamCreate, hipStreamCreateWithFlags, (struct stream * *stream, unsigned flags))
{
    if (double_fails())
        return DOUBLE_OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    *stream = double_new_stream(double_device());
    return double_leave(0);
}

/* Streams never wait for each other here, so a priority changes nothing. */
CALL(cuStreamCreateWithPriority, hipStreamCreateWithPriority,
     (struct stream * *stream, unsigned flags, int priority))
{
    (void)priority;
    return cuStreamCreate(stream, flags);
}

CALL(cuStreamDestroy_v2, hipStreamDestroy, (struct stream * stream))
{
    for (stream = double_enter(stream); stream; stream = stream->branch) {
        stream->is_spare = stream->done == stream->given;
        if (stream->queue)
            stream->queue->streams--;
    }
    return double_leave(0);
}

CALL(cuStreamSynchronize, hipStreamSynchronize, (struct stream * stream))
{
    stream = double_enter(stream);
    await((struct mark){ stream, stream->given });
    return double_leave(stream->capture ? UNSUPPORTED_IN_CAPTURE : 0);
}

CALL(cuLaunchKernel, hipModuleLaunchKernel,
     (struct weft_cpu_kernel * kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads,
      unsigned ty, unsigned tz, unsigned shared, struct stream *stream, void **arguments,
      void **extra))
{
    _Alignas(16) char padded[MAX_ARGUMENT_BYTES];

    if (double_fails() || blocks < 1 || blocks > MAX_BLOCKS ||
        kernel->argument_bytes > MAX_ARGUMENT_BYTES)
        return DOUBLE_INVALID;
    if (extra) {
        size_t bytes = *(size_t *)extra[3];
        if (arguments || extra[0] != GPU_ARGUMENT_BUFFER || extra[2] != GPU_ARGUMENT_BYTES ||
            extra[4] || bytes > kernel->argument_bytes)
            return DOUBLE_INVALID;
        memcpy(memset(padded, 0xa5, sizeof(padded)), extra[1], bytes);
    }
    gpu_double.launches++;
    if (gpu_double.on_launch)
        gpu_double.on_launch(kernel, extra ? padded : arguments[0]);
    return double_leave(double_give(
        double_enter(stream), &(struct operation){ .kind = RUN, .to = kernel, .bytes = blocks },
        extra ? padded : arguments[0]));
}

/* CUlaunchConfig, as in cuda.h. */
struct launch_config {
    unsigned grid[3], block[3], shared;
    struct stream *stream;
    struct {
        int id, padding;
        union {
            char all[64];
            int allows_programmatic_serialization; /* for id 6 */
            int memory_domain;                     /* for id 10; 1 is the remote one */
        };
    } * attributes;
    unsigned count;
};

/* Starting early is up to the driver, and this one never does. */
ONLY(cuLaunchKernelEx, (const struct launch_config *config, struct weft_cpu_kernel *kernel,
                        void **arguments, void **extra))
{
    for (unsigned i = 0; i < config->count; i++) {
        gpu_double.early_launches += config->attributes[i].id == 6 &&
                                     config->attributes[i].allows_programmatic_serialization;
        gpu_double.remote_launches +=
            config->attributes[i].id == 10 && config->attributes[i].memory_domain == 1;
    }
    return cuLaunchKernel(kernel, config->grid[0], config->grid[1], config->grid[2],
                          config->block[0], config->block[1], config->block[2], config->shared,
                          config->stream, arguments, extra);
}

CALL(cuMemcpyAsync, hipMemcpyHtoDAsync,
     (void *to, const void *from, size_t bytes, struct stream *stream))
{
    return double_leave(double_give(
        double_enter(stream),
        &(struct operation){ .kind = COPY, .to = to, .from = from, .bytes = bytes }, NULL));
}

ONLY(cuMemcpyHtoDAsync_v2, (void *to, const void *from, size_t bytes, struct stream *stream))
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

CALL(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync,
     (void *to, const void *from, size_t bytes, struct stream *stream))
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

ONLY(hipMemcpyAsync, (void *to, const void *from, size_t bytes, int way, struct stream *stream))
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

CALL(cuMemsetD8Async, hipMemsetD8Async,
     (void *to, unsigned char value, size_t bytes, struct stream *stream))
{
    return value ? DOUBLE_INVALID
                 : double_leave(double_give(
                       double_enter(stream),
                       &(struct operation){ .kind = FILL, .to = to, .bytes = bytes }, NULL));
}

CALL(cuEventCreate, hipEventCreateWithFlags, (struct event * *event, unsigned flags))
{
    *event = double_fails() ? NULL : calloc(1, sizeof(**event));
    gpu_double.events += *event != NULL;
    return *event ? 0 : DOUBLE_OUT_OF_MEMORY;
}

CALL(cuEventDestroy_v2, hipEventDestroy, (struct event * event))
{
    gpu_double.events--;
    free(event);
    return 0;
}

CALL(cuEventRecord, hipEventRecord, (struct event * event, struct stream *stream))
{
    stream = double_enter(stream);
    event->graph = stream->capture;
    event->tips = stream->tips;
    event->stream = stream;
    return double_leave(
        stream->capture
            ? 0
            : double_give(stream, &(struct operation){ .kind = RECORD, .event = event }, NULL));
}

/* HIP asks whether the event's stream is capturing now, not whether it was at the record. */
CALL(cuEventQuery, hipEventQuery, (struct event * event))
{
    pthread_mutex_lock(&lock);
    if (double_is_hip() && event->stream && event->stream->capture) {
        event->stream->capture->is_invalidated = true;
        return double_leave(CAPTURED_EVENT);
    }
    return double_leave(
        event->mark.stream && event->mark.stream->done < event->mark.count ? GPU_NOT_READY : 0);
}

CALL(cuStreamWaitEvent, hipStreamWaitEvent,
     (struct stream * stream, struct event *event, unsigned flags))
{
    stream = double_enter(stream);
    if (stream->capture && event->graph != stream->capture)
        return double_leave(UNSUPPORTED_IN_CAPTURE);
    if (!event->graph)
        return double_leave(
            double_give(stream, &(struct operation){ .kind = WAIT, .event = event }, NULL));
    stream->capture = event->graph;
    double_join(&stream->tips, event->tips.items, event->tips.count);
    return double_leave(0);
}
