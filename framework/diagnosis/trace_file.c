#include "diagnosis/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/utf8.h>

#include "base/array.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "diagnosis/writer.h"

#define MOST_WAITING_BYTES (64U << 20)
#define LONGEST_LINE 4096
#define START "[\n{\"name\":"

typedef WEFT_ARRAY(char) text_buffer;

struct weft_trace_file {
    struct weft_writing writing;
    char path[PATH_MAX];
    int fd;
    pthread_mutex_t lock;
    text_buffer waiting; /* ",\n" and an event, for each; with room for the closing bracket */
};

static bool is_trace(int fd)
{
    char start[sizeof(START) - 1];
    ssize_t got = pread(fd, start, sizeof(start), 0);

    return got >= 0 && memcmp(start, START, (size_t)got) == 0;
}

/* Where the last whole event ends, or 0. A rank that was killed may have left a part of another. */
static off_t end_of_events(int fd)
{
    char tail[LONGEST_LINE];
    off_t size = lseek(fd, 0, SEEK_END);
    off_t from = MAX(size - (off_t)sizeof(tail), 0);
    ssize_t got = pread(fd, tail, sizeof(tail), from);

    if (got >= 2 && memcmp(tail + got - 2, "}]", 2) == 0)
        return from + got - 1;
    while (got >= 3 && memcmp(tail + got - 3, "},\n", 3) != 0)
        got--;
    return got >= 3 ? from + got - 2 : from ? -1 : 0;
}

/* With the file's lock. What a failed write has added is taken back. */
static void append(const struct weft_trace_file *self, text_buffer *text)
{
    off_t end = is_trace(self->fd) ? end_of_events(self->fd) : -1;

    if (end < 0) {
        weft_log(WEFT_LOG_WARN, "%s now holds something else, so the timeline is lost", self->path);
        return;
    }
    text->items[0] = end ? ',' : '[';
    text->items[text->count++] = ']';
    errno = ENOSPC; /* if only a part is written */
    bool is_written = pwrite(self->fd, text->items, text->count, end) == (ssize_t)text->count;
    if (!is_written)
        weft_log(WEFT_LOG_WARN, "cannot write the timeline %s (%s); free some space", self->path,
                 strerror(errno));
    if (ftruncate(self->fd, is_written ? end + (off_t)text->count : end + (end > 0)) != 0 ||
        (!is_written && end && pwrite(self->fd, "]", 1, end) != 1))
        weft_log(WEFT_LOG_WARN, "the timeline %s may be cut (%s)", self->path, strerror(errno));
}

static bool write_waiting(struct weft_writing *writing, bool is_awaited)
{
    struct weft_trace_file *self = (struct weft_trace_file *)writing;

    (void)is_awaited;
    pthread_mutex_lock(&self->lock);
    bool has_any = self->waiting.count > 0;
    pthread_mutex_unlock(&self->lock);
    if (!has_any)
        return true;
    if (flock(self->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return false;
    pthread_mutex_lock(&self->lock);
    text_buffer text = self->waiting;
    self->waiting = (text_buffer){ 0 };
    pthread_mutex_unlock(&self->lock);
    append(self, &text);
    flock(self->fd, LOCK_UN);
    free(text.items);
    return true;
}

static void free_file(struct weft_writing *writing)
{
    struct weft_trace_file *self = (struct weft_trace_file *)writing;

    if (self->fd >= 0)
        close(self->fd);
    free(self->waiting.items);
    free(self);
}

weft_status weft_trace_file_open(const char *pattern, struct weft_trace_file **file)
{
    struct weft_trace_file *self = malloc(sizeof(*self));
    weft_status status = WEFT_OK;

    *file = NULL;
    if (!self)
        return weft_fail_memory();
    *self = (struct weft_trace_file){ .writing = { .write = write_waiting, .free = free_file },
                                      .lock = PTHREAD_MUTEX_INITIALIZER };
    weft_expand_path(pattern, self->path, sizeof(self->path));
    self->fd = WEFT_PRIVATE_DESCRIPTOR(open(self->path, O_RDWR | O_CREAT | O_CLOEXEC, 0644));
    if (self->fd < 0)
        weft_log(WEFT_LOG_WARN,
                 "cannot open the timeline %s (%s), so there will be none; change log.timeline",
                 self->path, strerror(errno));
    else if (!is_trace(self->fd))
        status = weft_fail(WEFT_INVALID_USAGE, 0,
                           "%s holds something else; set log.timeline to a new file", self->path);
    else if (weft_writer_add(&self->writing) != WEFT_OK)
        weft_log(WEFT_LOG_WARN, "there will be no timeline: %s", weft_error_text());
    else
        *file = self;
    if (!*file)
        free_file(&self->writing);
    return status;
}

static bool add_event(text_buffer *waiting, json_object *event)
{
    const char *text = json_object_to_json_string_ext(event, JSON_C_TO_STRING_PLAIN);
    size_t bytes = text ? strlen(text) + 2 : 0;

    if (!event || !text || waiting->count > MOST_WAITING_BYTES ||
        !WEFT_RESERVE(*waiting, bytes + 1))
        return false;
    char *line = waiting->items + waiting->count;
    stpcpy(stpcpy(line, ",\n"), text);
    weft_utf8_mend(line);
    waiting->count += bytes;
    return true;
}

void weft_trace_file_add(struct weft_trace_file *file, json_object *events)
{
    bool is_kept = events != NULL;

    pthread_mutex_lock(&file->lock);
    for (size_t i = 0; is_kept && i < json_object_array_length(events); i++)
        is_kept = add_event(&file->waiting, json_object_array_get_idx(events, i));
    pthread_mutex_unlock(&file->lock);
    json_object_put(events);
    if (!is_kept)
        weft_log(WEFT_LOG_WARN,
                 "the timeline %s does not keep up, so it lacks some calls; put it "
                 "on a local disk",
                 file->path);
}

void weft_trace_file_close(struct weft_trace_file *file)
{
    weft_writer_end(&file->writing);
}
