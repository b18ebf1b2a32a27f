#include "exec/host/stream.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/system.h"

#define ROOM_POLL_SECONDS 1e-3

struct outcome {
    weft_status status;
    char text[WEFT_MESSAGE_BYTES];
};

struct queued {
    struct queued *next;
    struct launch *launch;
};

/* The last stream to reach a launch runs it while the others wait; the last to leave frees it. */
struct launch {
    struct weft_batch batch;
    void (*ended)(struct weft_batch *batch);
    size_t to_arrive, to_leave;
    bool done;
    pthread_cond_t changed;
    struct outcome outcome;
    struct queued places[];
};

struct stream {
    struct stream *next;
    pthread_t thread;
    pthread_cond_t changed;
    struct queued *first, *last;
    bool closing;
    struct outcome outcome;
};

/* One lock for all streams, so that launches stand in the same order on each of theirs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stream *streams;

static struct stream **find(weft_stream handle)
{
    struct stream **at = &streams;
    while (*at && *at != handle)
        at = &(*at)->next;
    return at;
}

static weft_status fail_unknown(void)
{
    return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                     "the stream is not from weft_stream_create, or has been destroyed; a "
                     "communicator on the host takes such a stream, or NULL");
}

static void leave(struct launch *launch, struct outcome *outcome)
{
    while (!launch->done)
        pthread_cond_wait(&launch->changed, &lock);
    if (launch->outcome.status != WEFT_OK && outcome->status == WEFT_OK)
        *outcome = launch->outcome;
    if (--launch->to_leave == 0)
        free(launch);
}

static void run_launch(struct launch *launch)
{
    pthread_mutex_unlock(&lock);
    launch->batch.completion.is_held = false;
    weft_batch_wait(&launch->batch, INFINITY, false);
    launch->outcome.status = weft_batch_result(&launch->batch);
    if (launch->ended)
        launch->ended(&launch->batch);
    if (launch->outcome.status != WEFT_OK)
        snprintf(launch->outcome.text, sizeof(launch->outcome.text), "%s", weft_error_text());
    weft_batch_clear(&launch->batch);
    pthread_mutex_lock(&lock);
    launch->done = true;
    pthread_cond_broadcast(&launch->changed);
}

static void *serve(void *argument)
{
    struct stream *stream = argument;

    pthread_mutex_lock(&lock);
    while (stream->first || !stream->closing) {
        if (!stream->first) {
            pthread_cond_wait(&stream->changed, &lock);
            continue;
        }
        struct launch *launch = stream->first->launch;
        if (--launch->to_arrive == 0)
            run_launch(launch);
        while (!launch->done)
            pthread_cond_wait(&launch->changed, &lock);
        stream->first = stream->first->next;
        leave(launch, &stream->outcome);
        if (!stream->first)
            pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static weft_status raise_outcome(struct outcome *outcome)
{
    weft_status status = outcome->status;
    outcome->status = WEFT_OK;
    return status == WEFT_OK ? WEFT_OK : weft_error_adopt(status, outcome->text);
}

static void enqueue(struct launch *launch)
{
    for (size_t i = 0; i < launch->batch.streams.count; i++) {
        struct stream *stream = launch->batch.streams.items[i];
        launch->places[i].launch = launch;
        *(stream->first ? &stream->last->next : &stream->first) = &launch->places[i];
        stream->last = &launch->places[i];
        pthread_cond_broadcast(&stream->changed);
    }
}

weft_status weft_streams_launch(struct weft_batch *batch, void (*ended)(struct weft_batch *batch))
{
    size_t count = batch->streams.count;
    bool blocks_caller = batch->blocks_caller;
    struct outcome outcome;
    struct launch *launch = calloc(1, sizeof(*launch) + count * sizeof(struct queued));
    if (!launch)
        return weft_fail_memory();

    while (weft_batch_must_wait(batch))
        weft_sleep(ROOM_POLL_SECONDS);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        if (!*find(batch->streams.items[i])) {
            pthread_mutex_unlock(&lock);
            free(launch);
            return fail_unknown();
        }
    }
    launch->batch = *batch;
    launch->batch.completion.is_held = true;
    launch->ended = ended;
    memset(batch, 0, sizeof(*batch));
    weft_batch_issue(&launch->batch);
    launch->to_arrive = count;
    launch->to_leave = count + blocks_caller;
    pthread_cond_init(&launch->changed, NULL);
    enqueue(launch);
    outcome.status = WEFT_OK;
    if (blocks_caller)
        leave(launch, &outcome);
    pthread_mutex_unlock(&lock);
    return raise_outcome(&outcome); /* NOLINT(clang-analyzer-unix.Malloc): its streams have it */
}

weft_status weft_stream_create(weft_stream *stream)
{
    if (!stream)
        return weft_report_null(__func__, "stream");
    struct stream *made = calloc(1, sizeof(*made));
    if (!made)
        return weft_report(weft_fail_memory());
    pthread_cond_init(&made->changed, NULL);
    weft_status status = weft_thread_start(&made->thread, "weft-stream", serve, made);
    if (status != WEFT_OK) {
        free(made);
        return weft_report(status);
    }
    pthread_mutex_lock(&lock);
    made->next = streams;
    streams = made;
    pthread_mutex_unlock(&lock);
    *stream = made;
    return WEFT_OK;
}

static weft_status collect(weft_stream handle, bool wait)
{
    weft_status status;

    if (!handle)
        return WEFT_OK;
    pthread_mutex_lock(&lock);
    struct stream *stream = *find(handle);
    while (stream && stream->first && wait)
        pthread_cond_wait(&stream->changed, &lock);
    if (stream)
        status = stream->first ? WEFT_IN_PROGRESS : raise_outcome(&stream->outcome);
    else
        status = fail_unknown();
    pthread_mutex_unlock(&lock);
    return weft_report(status);
}

weft_status weft_stream_synchronize(weft_stream stream)
{
    return collect(stream, true);
}

weft_status weft_stream_query(weft_stream stream)
{
    return collect(stream, false);
}

weft_status weft_stream_destroy(weft_stream stream)
{
    if (!stream)
        return WEFT_OK;
    pthread_mutex_lock(&lock);
    struct stream **at = find(stream);
    struct stream *found = *at;
    if (found) {
        *at = found->next;
        found->closing = true;
        pthread_cond_broadcast(&found->changed);
    }
    pthread_mutex_unlock(&lock);
    if (!found)
        return weft_report(fail_unknown());

    pthread_join(found->thread, NULL);
    weft_status status = raise_outcome(&found->outcome);
    free(found);
    return status;
}
