#include "diagnosis/timeline.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/text.h"
#include "comm/names.h"
#include "config/json.h"
#include "diagnosis/status_page.h"
#include "diagnosis/trace_file.h"
#include "select/table.h"

#define KEPT_EVENTS 1024

struct event {
    bool enqueued;
    struct weft_call call;
    const struct weft_choice *choice;
    double since, until;
};

struct weft_timeline {
    const struct weft_comm *comm;
    struct weft_trace_file *file;
    double epoch; /* from the monotonic clock to the time of day, which hosts share */
    pthread_mutex_t lock;
    char unfinished[WEFT_CALL_TEXT_BYTES]; /* the call whose beginning is in the file, or "" */
    size_t count;
    struct event events[KEPT_EVENTS];
};

/* A process of the trace is a rank, and a thread is a communicator. */
static json_object *new_event(const struct weft_comm *comm, json_object *list, const char *phase,
                              const char *name)
{
    json_object *json = weft_json_push(list, json_object_new_object());

    weft_json_put_text(json, "name", name);
    weft_json_put_text(json, "ph", phase);
    weft_json_put_int(json, "pid", comm->layout.rank + 1);
    weft_json_put_int(json, "tid", (int64_t)(comm->wireup.own.label >> 40));
    return json;
}

static void describe(const struct weft_timeline *self, const struct event *event, json_object *list)
{
    bool is_collective = weft_call_is_collective(&event->call);
    json_object *json =
        new_event(self->comm, list, "X",
                  weft_call_is_p2p(&event->call) ? "send_recv" : weft_call_name(&event->call));

    weft_json_put_text(json, "cat", event->enqueued ? "enqueue" : "run");
    weft_json_put_int(json, "ts", (int64_t)((self->epoch + event->since) * 1e6));
    weft_json_put(json, "dur", json_object_new_double((event->until - event->since) * 1e6));
    if (!is_collective)
        return;
    json_object *arguments = weft_json_put(json, "args", json_object_new_object());
    weft_json_put_int(arguments, "number", event->call.sequence);
    weft_json_put_int(arguments, "count", (int64_t)event->call.count);
    weft_json_put_text(arguments, "type", weft_type_name(event->call.type));
    weft_json_put_text(arguments, "component", event->choice->module->name);
    weft_json_put_text(arguments, "algorithm", event->choice->offer.name);
}

weft_status weft_timeline_open(const struct weft_comm *comm, struct weft_timeline **timeline)
{
    struct timespec now;
    char rank[32];

    if (!*comm->runtime->core.timeline)
        return WEFT_OK;
    struct weft_timeline *self = malloc(sizeof(*self));
    if (!self)
        return weft_fail_memory();
    weft_status status = weft_trace_file_open(comm->runtime->core.timeline, &self->file);
    if (!self->file) {
        free(self);
        return status;
    }
    clock_gettime(CLOCK_REALTIME, &now);
    self->epoch = (double)now.tv_sec + (double)now.tv_nsec * 1e-9 - weft_now();
    self->comm = comm;
    self->count = 0;
    *self->unfinished = '\0';
    pthread_mutex_init(&self->lock, NULL);

    json_object *list = json_object_new_array();
    *rank = '\0';
    weft_append(rank, sizeof(rank), "rank %d", comm->layout.rank);
    weft_json_put_text(
        weft_json_put(new_event(comm, list, "M", "process_name"), "args", json_object_new_object()),
        "name", rank);
    weft_json_put_text(
        weft_json_put(new_event(comm, list, "M", "thread_name"), "args", json_object_new_object()),
        "name", *comm->name ? comm->name : "communicator");
    weft_trace_file_add(self->file, list);
    *timeline = self;
    return WEFT_OK;
}

static void mark_unfinished(const struct weft_timeline *self, json_object *list, const char *phase,
                            double time)
{
    json_object *json = new_event(self->comm, list, phase, self->unfinished);

    weft_json_put_text(json, "cat", "unfinished");
    weft_json_put_int(json, "id", (int64_t)(self->comm->wireup.own.label >> 40));
    weft_json_put_int(json, "ts", (int64_t)(time * 1e6));
}

/* A call that stalls or fails gets its beginning now, since the process may not see its end. */
static void follow_unfinished(struct weft_timeline *self, json_object *list)
{
    const struct weft_status_page *page = self->comm->status_page;
    bool has_failed = weft_error_status(&self->comm->health.failure) != WEFT_OK;
    char call[WEFT_CALL_TEXT_BYTES] = "";
    double since = 0;

    if (has_failed || weft_page_is_waiting(page))
        weft_page_unfinished_call(page, call, &since);
    if (strcmp(call, self->unfinished) == 0 || (has_failed && !*call))
        return;
    if (*self->unfinished)
        mark_unfinished(self, list, "e", *call ? since : self->epoch + weft_now());
    memcpy(self->unfinished, call, sizeof(call));
    if (*call)
        mark_unfinished(self, list, "b", since);
}

static void flush_locked(struct weft_timeline *self)
{
    json_object *list = json_object_new_array();

    for (size_t i = 0; i < self->count; i++)
        describe(self, &self->events[i], list);
    self->count = 0;
    follow_unfinished(self, list);
    weft_trace_file_add(self->file, list);
}

void weft_timeline_add(struct weft_timeline *timeline, const struct weft_task *task, double since,
                       bool enqueued)
{
    double now = weft_now();

    pthread_mutex_lock(&timeline->lock);
    timeline->events[timeline->count++] =
        (struct event){ enqueued, task->call, task->choice, since, now };
    if (timeline->count == KEPT_EVENTS)
        flush_locked(timeline);
    pthread_mutex_unlock(&timeline->lock);
}

void weft_timeline_flush(struct weft_timeline *timeline)
{
    if (!timeline)
        return;
    pthread_mutex_lock(&timeline->lock);
    flush_locked(timeline);
    pthread_mutex_unlock(&timeline->lock);
}

void weft_timeline_close(struct weft_timeline *timeline)
{
    weft_timeline_flush(timeline);
    if (timeline)
        weft_trace_file_close(timeline->file);
    free(timeline);
}
