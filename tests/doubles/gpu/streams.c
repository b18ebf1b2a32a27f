/* A stream is a thread. A graph is its operations as captured, replayed on one stream. */
#pragma GCC diagnostic ignored "-Wunused-parameter" /* the signatures are not ours to choose */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "common/gpu/arguments.h"
#include "common/gpu/driver.h"
#include "doubles/gpu/double.h"

#define MAX_BLOCKS 256
#define UNSUPPORTED_IN_CAPTURE 900

struct mark {
    struct stream *stream;
    uint64_t count; /* reached when the stream has done so many operations */
};

struct event {
    struct mark mark;
    struct graph *graph; /* that it was last recorded in */
};

struct operation {
    struct operation *next;
    enum {
        RUN,
        COPY,
        FILL,
        WAIT,
        RECORD
    } kind;
    struct event *event; /* in a graph */
    struct mark mark;
    void *to;
    const void *from;
    size_t bytes;
    union {
        struct gpu_worker_arguments worker;
        struct gpu_dda_arguments dda;
    } arguments;
};

struct list {
    struct operation *first, *last;
};

struct graph {
    struct list operations;
    unsigned long long id;
    int users;
};

struct stream {
    struct stream *next;
    struct list queue;
    pthread_cond_t fed;
    uint64_t given, done;
    bool is_spare;
    struct graph *capture;
    void *tip;
};

void weft_worker(struct gpu_worker_arguments arguments);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static struct stream *streams, *null_stream;
static _Thread_local unsigned own_block;

unsigned block_index(void);
unsigned block_index(void)
{
    return own_block;
}

uint64_t ticks(void);
uint64_t ticks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) /
           (getenv("WEFT_ACCEL_HIP_LIBRARY") ? 10 : 1);
}

void relax(void);
void relax(void)
{
    sched_yield();
}

struct block {
    pthread_t thread;
    const struct operation *operation;
    unsigned index;
};

static void *run_block(void *argument)
{
    const struct block *block = argument;
    const struct operation *operation = block->operation;

    own_block = block->index;
    if (operation->to == (void *)weft_worker)
        weft_worker(operation->arguments.worker);
    else
        ((void (*)(struct gpu_dda_arguments))operation->to)(operation->arguments.dda);
    return NULL;
}

static void perform(const struct operation *operation)
{
    struct block blocks[MAX_BLOCKS];

    if (operation->kind == COPY)
        memcpy(operation->to, operation->from, operation->bytes);
    if (operation->kind == FILL)
        madvise(operation->to, operation->bytes,
                MADV_REMOVE); /* only ever with zeros, and whole pages may go */
    if (operation->kind != RUN)
        return;
    for (unsigned i = operation->bytes; i-- > 0;) {
        blocks[i] = (struct block){ .operation = operation, .index = i };
        if (!i)
            run_block(blocks);
        else if (pthread_create(&blocks[i].thread, NULL, run_block, &blocks[i]) != 0)
            abort();
    }
    for (unsigned i = 1; i < operation->bytes; i++)
        pthread_join(blocks[i].thread, NULL);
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
        while (!stream->queue.first)
            pthread_cond_wait(&stream->fed, &lock);
        struct operation *operation = stream->queue.first;
        await(operation->mark);
        pthread_mutex_unlock(&lock);
        perform(operation);
        pthread_mutex_lock(&lock);
        stream->queue.first = operation->next;
        free(operation);
        stream->done++;
        pthread_cond_broadcast(&progressed);
    }
    return NULL;
}

static struct stream *new_stream(void)
{
    struct stream *stream = streams;
    pthread_t thread;

    while (stream && !stream->is_spare)
        stream = stream->next;
    if (stream) {
        stream->is_spare = false;
        return stream;
    }
    stream = calloc(1, sizeof(*stream));
    if (!stream || pthread_create(&thread, NULL, serve, stream) != 0)
        abort();
    pthread_detach(thread);
    stream->next = streams;
    return streams = stream;
}

/* Takes the lock, and gives the stream that NULL stands for. */
static struct stream *enter(struct stream *stream)
{
    pthread_mutex_lock(&lock);
    if (!stream && !null_stream)
        null_stream = new_stream();
    return stream ? stream : null_stream;
}

static int leave(int result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

static struct operation *append(struct list *list, struct operation operation)
{
    struct operation *kept = malloc(sizeof(*kept));

    if (!kept)
        abort();
    *kept = operation;
    kept->next = NULL;
    *(list->first ? &list->last->next : &list->first) = kept;
    return list->last = kept;
}

static int give(struct stream *stream, struct operation operation)
{
    if (stream->capture) {
        stream->tip = append(&stream->capture->operations, operation);
    } else if (operation.kind == RECORD) {
        *operation.event = (struct event){ { stream, stream->given }, NULL };
    } else {
        operation.mark = operation.kind == WAIT ? operation.event->mark : (struct mark){ 0 };
        append(&stream->queue, operation);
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
    *stream = new_stream();
    return leave(0);
}

CALL(cuStreamDestroy_v2, hipStreamDestroy, (struct stream * stream))
{
    stream = enter(stream);
    stream->is_spare = stream->done == stream->given;
    return leave(0);
}

CALL(cuStreamSynchronize, hipStreamSynchronize, (struct stream * stream))
{
    stream = enter(stream);
    await((struct mark){ stream, stream->given });
    return leave(stream->capture ? UNSUPPORTED_IN_CAPTURE : 0);
}

CALL(cuLaunchKernel, hipModuleLaunchKernel,
     (void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
      unsigned tz, unsigned shared, struct stream *stream, void **arguments))
{
    struct operation operation = { .kind = RUN, .to = kernel, .bytes = blocks };

    if (double_fails() || blocks < 1 || blocks > MAX_BLOCKS)
        return DOUBLE_INVALID;
    memcpy(&operation.arguments, arguments[0],
           kernel == (void *)weft_worker ? sizeof(operation.arguments.worker)
                                         : sizeof(operation.arguments.dda));
    return leave(give(enter(stream), operation));
}

ONLY(cuMemcpyAsync, (void *to, const void *from, size_t bytes, struct stream *stream))
{
    return leave(give(enter(stream),
                      (struct operation){ .kind = COPY, .to = to, .from = from, .bytes = bytes }));
}

ONLY(hipMemcpyAsync, (void *to, const void *from, size_t bytes, int way, struct stream *stream))
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

CALL(cuMemsetD8Async, hipMemsetD8Async,
     (void *to, unsigned char value, size_t bytes, struct stream *stream))
{
    return value ? DOUBLE_INVALID
                 : leave(give(enter(stream),
                              (struct operation){ .kind = FILL, .to = to, .bytes = bytes }));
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
    stream = enter(stream);
    event->graph = stream->capture;
    return leave(
        stream->capture ? 0 : give(stream, (struct operation){ .kind = RECORD, .event = event }));
}

CALL(cuEventQuery, hipEventQuery, (struct event * event))
{
    pthread_mutex_lock(&lock);
    return leave(event->mark.stream && event->mark.stream->done < event->mark.count ? GPU_NOT_READY
                                                                                    : 0);
}

CALL(cuStreamWaitEvent, hipStreamWaitEvent,
     (struct stream * stream, struct event *event, unsigned flags))
{
    stream = enter(stream);
    if (stream->capture && !event->graph)
        return leave(UNSUPPORTED_IN_CAPTURE);
    stream->capture = event->graph;
    return leave(event->graph ? 0
                              : give(stream, (struct operation){ .kind = WAIT, .event = event }));
}

CALL(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int *mode))
{
    return 0;
}

CALL(cuStreamBeginCapture_v2, hipStreamBeginCapture, (struct stream * stream, int mode))
{
    static unsigned long long captures;

    stream = enter(stream);
    stream->capture = calloc(1, sizeof(struct graph));
    if (stream->capture)
        *stream->capture = (struct graph){ .id = captures++, .users = 1 };
    return leave(0);
}

CALL(cuStreamEndCapture, hipStreamEndCapture, (struct stream * stream, struct graph **graph))
{
    *graph = enter(stream)->capture;
    for (struct stream *each = streams; each; each = each->next)
        if (each->capture == *graph)
            each->tip = each->capture = NULL;
    return leave(0);
}

CALL(cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2,
     (struct stream * stream, int *status, unsigned long long *id, struct graph **graph,
      void ***tips, size_t *count))
{
    stream = enter(stream);
    *status = stream->capture != NULL;
    *id = stream->capture ? stream->capture->id : 0;
    *graph = stream->capture;
    *tips = &stream->tip;
    *count = stream->tip != NULL;
    return leave(0);
}

CALL(cuStreamUpdateCaptureDependencies, hipStreamUpdateCaptureDependencies, (void))
{
    return 0;
}

CALL(cuGraphAddEventWaitNode, hipGraphAddEventWaitNode,
     (struct operation * *node, struct graph *graph, void *after, size_t count,
      struct event *event))
{
    *node = append(&graph->operations, (struct operation){ .kind = WAIT, .event = event });
    return 0;
}

CALL(cuGraphAddEventRecordNode, hipGraphAddEventRecordNode,
     (struct operation * *node, struct graph *graph, void *after, size_t count,
      struct event *event))
{
    *node = append(&graph->operations, (struct operation){ .kind = RECORD, .event = event });
    return 0;
}

CALL(cuGraphRemoveDependencies, hipGraphRemoveDependencies, (void))
{
    return 0;
}

/* An edge from the latest launch puts the node last. */
CALL(cuGraphAddDependencies, hipGraphAddDependencies,
     (struct graph * graph, void *from, struct operation **node))
{
    struct operation **at = &graph->operations.first;

    if (*node == graph->operations.last)
        return 0;
    while (*at != *node)
        at = &(*at)->next;
    *at = (*node)->next;
    (*node)->next = NULL;
    graph->operations.last = graph->operations.last->next = *node;
    return 0;
}

CALL(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,
     (struct graph * *instance, struct graph *graph))
{
    graph->users++;
    *instance = graph;
    return 0;
}

CALL(cuGraphLaunch, hipGraphLaunch, (struct graph * graph, struct stream *stream))
{
    stream = enter(stream);
    for (const struct operation *each = graph->operations.first; each; each = each->next)
        give(stream, *each);
    return leave(0);
}

CALL(cuGraphDestroy, hipGraphDestroy, (struct graph * graph))
{
    if (--graph->users)
        return 0;
    for (struct operation *each = graph->operations.first, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    free(graph);
    return 0;
}

CALL(cuGraphExecDestroy, hipGraphExecDestroy, (struct graph * graph))
{
    return cuGraphDestroy(graph);
}
