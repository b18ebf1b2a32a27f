#include "conformance/net_calls.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "conformance/common.h"

#define BLOCKED_SECONDS 5
#define TICKS_PER_SECOND 10
#define MAX_THREADS 64

static struct weft_net_ops inner, watched;

/* One for each thread that calls. */
static struct caller {
    const char *_Atomic call; /* NULL between calls */
    _Atomic int ticks;
} callers[MAX_THREADS];
static _Atomic unsigned caller_count;
static _Thread_local struct caller *own;

/* It counts ticks and not time, so a process that was stopped is not blamed. */
static void *watch(void *unused)
{
    for (;; usleep(1000000 / TICKS_PER_SECOND)) {
        for (struct caller *each = callers; each < callers + MAX_THREADS; each++) {
            const char *call = each->call;
            if (call && ++each->ticks > BLOCKED_SECONDS * TICKS_PER_SECOND) {
                CHECKF(false, "%s has blocked for %d s; it must return, and be called again", call,
                       BLOCKED_SECONDS);
                test_stop();
            }
        }
    }
    return unused;
}

static void enter(const char *call)
{
    if (!own)
        own = &callers[caller_count++ % MAX_THREADS];
    forget_reason();
    own->ticks = 0;
    own->call = call;
}

static weft_status leave(weft_status status)
{
    const char *call = atomic_exchange(&own->call, NULL);

    if (status == WEFT_IN_PROGRESS)
        CHECKF(false, "%s returned WEFT_IN_PROGRESS; \"not yet\" is WEFT_OK with NULL or false",
               call);
    else if (status != WEFT_OK)
        check_has_reason(status, call);
    return status;
}

#define WATCHED(call, parameters, arguments)                                                       \
    static weft_status watched_##call parameters                                                   \
    {                                                                                              \
        enter(#call "()");                                                                         \
        return leave(inner.call arguments);                                                        \
    }

/* clang-format off */
WATCHED(properties, (void *context, int device, struct weft_net_properties *properties),
        (context, device, properties))
WATCHED(listen, (void *context, int device, void *handle, void **listener),
        (context, device, handle, listener))
WATCHED(connect, (void *context, int device, void *handle, void **link),
        (context, device, handle, link))
WATCHED(accept, (void *listener, void **link), (listener, link))
WATCHED(send, (void *link, const void *data, size_t bytes, int tag, void *region, void **request),
        (link, data, bytes, tag, region, request))
WATCHED(put, (void *link, const void *data, size_t bytes, int tag, void *region,
              const struct weft_net_put *put, void **request),
        (link, data, bytes, tag, region, put, request))
WATCHED(recv, (void *link, int count, void *const data[], const size_t bytes[], const int tags[],
               void *const regions[], void **request),
        (link, count, data, bytes, tags, regions, request))
WATCHED(flush, (void *link, int count, void *const data[], const size_t bytes[],
                void *const regions[], void **request),
        (link, count, data, bytes, regions, request))
WATCHED(test, (void *request, bool *done, size_t bytes[]), (request, done, bytes))
/* clang-format on */

const struct weft_net_ops *net_calls_watch(const struct weft_net_ops *ops)
{
    pthread_t thread;

    if (inner.size)
        return &watched;
    inner = watched = *ops;
    watched.properties = watched_properties;
    watched.listen = watched_listen;
    watched.connect = watched_connect;
    watched.accept = watched_accept;
    watched.send = watched_send;
    watched.put = ops->put ? watched_put : NULL;
    watched.recv = watched_recv;
    watched.flush = ops->flush ? watched_flush : NULL;
    watched.test = watched_test;
    REQUIRE(pthread_create(&thread, NULL, watch, NULL) == 0 && pthread_detach(thread) == 0);
    return &watched;
}
