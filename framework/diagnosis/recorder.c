#include "diagnosis/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/hash.h"
#include "base/system.h"
#include "diagnosis/status_page.h"
#include "diagnosis/writer.h"

#define KEPT_ENDED 16
#define RENEWAL_SECONDS 1.0 /* also of a page that seems unchanged */
#define COPY_TRIES 3

struct weft_recorder {
    struct weft_writing writing;
    struct weft_status_page *page;
    size_t bytes;
    int page_fd, fd;
    char *directory, *path;
    bool has_given_up;
    uint64_t written_mark;
    double written_at;
};

/* These belong to the writer's thread. */
static struct {
    char *path;
    bool has_failed;
} ended[KEPT_ENDED + 1];
static size_t ended_count;
static uint32_t generation; /* of the process that they belong to */

static void make_directories(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0777);
    }
    mkdir(path, 0777);
}

static void warn_of_no_record(const char *directory, int error)
{
    weft_log(WEFT_LOG_WARN,
             "cannot keep a record in %s (%s), so there will be none; change log.recorder",
             directory, strerror(error));
}

/* Its blocks are reserved, so that a disk that fills later still has room for it. */
static void create_file(struct weft_recorder *self)
{
    char name[PATH_MAX + 128];

    make_directories(self->directory);
    snprintf(name, sizeof(name), "%s/%s-%d-XXXXXX" WEFT_RECORD_SUFFIX, self->directory,
             self->page->header.host, self->page->header.pid);
    self->fd = WEFT_PRIVATE_DESCRIPTOR(mkostemps(name, (int)strlen(WEFT_RECORD_SUFFIX), O_CLOEXEC));
    int error = self->fd < 0 ? errno : posix_fallocate(self->fd, 0, (off_t)self->bytes);
    if (!error) {
        self->path = realpath(name, NULL); /* the application may change its directory */
        return;
    }
    warn_of_no_record(self->directory, error);
    self->has_given_up = true;
    if (self->fd >= 0)
        unlink(name);
}

/* It changes with each call, stall and failure. */
static uint64_t mark_of(const struct weft_status_page *page)
{
    const uint64_t parts[] = {
        page->history.latest,
        page->messages.written,
        page->running,
        (uint64_t)page->first_failed,
        page->failed_in_stall,
        (uint64_t)page->awaited,
        (uint64_t)(page->stalled_since * 1e3),
    };
    uint64_t mark = 1;

    for (size_t i = 0; i < WEFT_LENGTH(parts); i++)
        mark = weft_hash_mix(mark, parts[i]);
    return mark;
}

/* The rank goes on meanwhile, so the calls that it has made during the copy are copied again. */
static bool copy_page(const struct weft_recorder *self, struct weft_status_page *copy)
{
    const struct weft_history *history = &self->page->history;
    uint64_t before = history->latest;

    if (pread(self->page_fd, copy, self->bytes, 0) != (ssize_t)self->bytes)
        return false;
    copy->running = self->page->running;
    uint64_t latest = history->latest;
    copy->history.latest = latest;
    for (uint64_t sequence = before + 1; sequence <= latest; sequence++) {
        size_t slot = sequence % WEFT_HISTORY_LENGTH;
        for (int word = 0; word < WEFT_RECORD_WORDS; word++)
            copy->history.slots[slot][word] = history->slots[slot][word];
        if (history->slots[slot][0] != sequence)
            return false;
    }
    return true;
}

/*
 * A kill can cut a write short. In this order the file then holds calls that are newer than it
 * says, which a reader passes over, and never says that it has a call that it lacks.
 */
static void write_copy(const struct weft_recorder *self, const struct weft_status_page *copy)
{
    const size_t cuts[] = { self->bytes, offsetof(struct weft_status_page, history.slots),
                            offsetof(struct weft_status_page, history), 0 };

    for (size_t i = 1; i < WEFT_LENGTH(cuts); i++) {
        size_t bytes = cuts[i - 1] - cuts[i];
        errno = ENOSPC; /* if only a part is written */
        if (pwrite(self->fd, (const char *)copy + cuts[i], bytes, (off_t)cuts[i]) !=
            (ssize_t)bytes) {
            weft_log(WEFT_LOG_WARN, "cannot renew the record in %s (%s); check that disk",
                     self->directory, strerror(errno));
            return;
        }
    }
}

static bool renew(struct weft_writing *writing, bool is_awaited)
{
    struct weft_recorder *self = (struct weft_recorder *)writing;
    uint64_t mark = mark_of(self->page);
    bool is_copied = false;

    if (self->fd < 0 && !self->has_given_up)
        create_file(self);
    if (self->has_given_up || (!is_awaited && mark == self->written_mark &&
                               weft_now() - self->written_at < RENEWAL_SECONDS))
        return true;
    struct weft_status_page *copy = aligned_alloc(64, roundup(self->bytes, (size_t)64));
    for (int tries = 0; copy && tries < COPY_TRIES && !is_copied; tries++)
        is_copied = copy_page(self, copy);
    if (is_copied) {
        write_copy(self, copy);
        self->written_mark = mark;
        self->written_at = weft_now();
    }
    free(copy);
    return true;
}

/* Takes @p path. */
static void retire(char *path, bool has_failed)
{
    size_t oldest = 0;

    while (generation != weft_process_generation && ended_count)
        free(ended[--ended_count].path);
    generation = weft_process_generation;
    ended[ended_count].path = path;
    ended[ended_count++].has_failed = has_failed;
    if (ended_count <= KEPT_ENDED)
        return;
    while (oldest < KEPT_ENDED && ended[oldest].has_failed)
        oldest++;
    oldest %= KEPT_ENDED;
    unlink(ended[oldest].path);
    free(ended[oldest].path);
    memmove(&ended[oldest], &ended[oldest + 1], (--ended_count - oldest) * sizeof(*ended));
}

static void free_recorder(struct weft_writing *writing)
{
    struct weft_recorder *self = (struct weft_recorder *)writing;

    if (self->path)
        retire(self->path, *self->page->failure);
    munmap(self->page, self->bytes);
    close(self->page_fd);
    if (self->fd >= 0)
        close(self->fd);
    free(self->directory);
    free(self);
}

struct weft_recorder *weft_recorder_open(const char *directory, struct weft_status_page *page,
                                         int page_fd)
{
    int error = page_fd < 0 ? errno : ENOMEM;
    struct weft_recorder *self = page_fd < 0 ? NULL : malloc(sizeof(*self));
    char expanded[PATH_MAX];

    weft_expand_path(directory, expanded, sizeof(expanded));
    if (self) {
        *self = (struct weft_recorder){ .writing = { .write = renew, .free = free_recorder },
                                        .page = page,
                                        .bytes = weft_status_page_bytes(page->header.nranks),
                                        .page_fd = page_fd,
                                        .fd = -1,
                                        .directory = strdup(expanded) };
        if (self->directory && weft_writer_add(&self->writing) == WEFT_OK)
            return self;
        free(self->directory);
    }
    free(self);
    warn_of_no_record(expanded, error);
    return NULL;
}

void weft_recorder_close(struct weft_recorder *recorder)
{
    weft_writer_end(&recorder->writing);
}
