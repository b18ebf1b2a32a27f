#include "diagnosis/writer.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"

#define PATIENCE_SECONDS 0.5 /* a communicator has two files, and an abort must stay within 2 s */
#define PATIENCE_AT_EXIT_SECONDS 5.0

static struct writer {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct weft_writing *first; /* others add only at the front, and only the thread removes */
    bool is_running, is_awaited;
    uint64_t begun, ended; /* rounds */
    double begun_at;
} writer;

/* With the lock. False once @p deadline has passed. */
static bool wait_until(double deadline)
{
    return weft_cond_wait_until(&writer.changed, &writer.lock, deadline);
}

/* Where the list points to @p wanted, or else to its end. */
static struct weft_writing **place_of(const struct weft_writing *wanted)
{
    struct weft_writing **at = &writer.first;

    while (*at && *at != wanted)
        at = &(*at)->next;
    return at;
}

/* With the lock, which is dropped around all that touches a file. */
static void write_each(bool is_awaited)
{
    for (struct weft_writing *each = writer.first, *next; each; each = next) {
        bool is_ending = each->is_ending;
        pthread_mutex_unlock(&writer.lock);
        bool is_done = each->write(each, is_awaited || is_ending) && is_ending;
        pthread_mutex_lock(&writer.lock);
        next = each->next;
        if (!is_done)
            continue;
        *place_of(each) = next;
        pthread_mutex_unlock(&writer.lock);
        each->free(each);
        pthread_mutex_lock(&writer.lock);
    }
}

static void *run(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&writer.lock);
    while (writer.first) {
        bool is_awaited = writer.is_awaited;
        writer.is_awaited = false;
        writer.begun++;
        writer.begun_at = weft_now();
        write_each(is_awaited);
        writer.ended++;
        pthread_cond_broadcast(&writer.changed);
        if (writer.first && !writer.is_awaited)
            wait_until(weft_now() + WEFT_WRITER_SECONDS);
    }
    writer.is_running = false;
    pthread_mutex_unlock(&writer.lock);
    return NULL;
}

weft_status weft_writer_add(struct weft_writing *writing)
{
    weft_status status = WEFT_OK;
    pthread_t thread;

    pthread_mutex_lock(&writer.lock);
    if (!writer.is_running) {
        status = weft_thread_start(&thread, "weft-writer", run, NULL);
        if (status == WEFT_OK)
            pthread_detach(thread); /* it may be stuck in a write when the last file ends */
    }
    if (status == WEFT_OK) {
        writer.is_running = true;
        writing->next = writer.first;
        writer.first = writing;
    }
    pthread_mutex_unlock(&writer.lock);
    return status;
}

/* With the lock. Time that the thread has already been stuck for counts as waited. */
static double deadline_after(double patience)
{
    return (writer.begun > writer.ended ? writer.begun_at : weft_now()) + patience;
}

/* With the lock. */
static bool await_round(double deadline)
{
    uint64_t wanted = writer.begun + 1;

    writer.is_awaited = true;
    pthread_cond_broadcast(&writer.changed);
    while (writer.is_running && writer.ended < wanted &&
           (writer.first || writer.ended < writer.begun))
        if (!wait_until(deadline))
            return false;
    return true;
}

static void sync_within(double patience)
{
    pthread_mutex_lock(&writer.lock);
    await_round(deadline_after(patience));
    pthread_mutex_unlock(&writer.lock);
}

void weft_writer_sync(void)
{
    sync_within(PATIENCE_SECONDS);
}

void weft_writer_end(struct weft_writing *writing)
{
    pthread_mutex_lock(&writer.lock);
    double deadline = deadline_after(PATIENCE_SECONDS);
    writing->is_ending = true;
    bool is_in_time = await_round(deadline);
    while (is_in_time && *place_of(writing))
        is_in_time = wait_until(deadline);
    pthread_mutex_unlock(&writer.lock);
    if (!is_in_time)
        weft_log(WEFT_LOG_WARN, "a file of log.recorder or log.timeline is slow or locked, and is "
                                "finished in the background; put it on a local disk");
}

/* A program may exit on an error without ending its communicators. */
__attribute__((destructor)) static void finish_at_exit(void)
{
    sync_within(PATIENCE_AT_EXIT_SECONDS);
}

/* Also for a forked child, which has neither the thread nor the files. */
static void start_afresh(void)
{
    writer = (struct writer){ .lock = PTHREAD_MUTEX_INITIALIZER };
    weft_cond_init(&writer.changed);
}

__attribute__((constructor)) static void initialize(void)
{
    start_afresh();
    pthread_atfork(NULL, NULL, start_afresh);
}
