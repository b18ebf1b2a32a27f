#include "diagnosis/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/signals.h"
#include "base/system.h"
#include "diagnosis/status_page.h"

#define KEPT_ENDED 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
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

/* Its blocks are reserved, so that a full disk is an error now and not a signal later. */
static int reserve(int fd, size_t bytes)
{
    sigset_t before;

    weft_write_signals_block(&before);
    int error = errno = posix_fallocate(fd, 0, (off_t)bytes);
    weft_write_signals_restore(&before, error != 0);
    return error;
}

int weft_recorder_create(const char *directory, size_t bytes, char **path)
{
    char expanded[PATH_MAX];
    char name[PATH_MAX + 128];

    weft_expand_path(directory, expanded, sizeof(expanded));
    make_directories(expanded);
    snprintf(name, sizeof(name), "%s/%s-%d-XXXXXX" WEFT_RECORD_SUFFIX, expanded, weft_host_name(),
             (int)getpid());
    int fd = WEFT_PRIVATE_DESCRIPTOR(mkostemps(name, (int)strlen(WEFT_RECORD_SUFFIX), O_CLOEXEC));
    int error = fd < 0 ? errno : reserve(fd, bytes);
    if (!error) {
        *path = realpath(name, NULL); /* the application may change its directory */
        return fd;
    }
    weft_log(WEFT_LOG_WARN,
             "cannot keep a record in %s (%s), so there will be none; change "
             "log.recorder",
             expanded, strerror(error));
    if (fd >= 0) {
        unlink(name);
        close(fd);
    }
    return -1;
}

void weft_recorder_retire(char *path, bool has_failed)
{
    size_t oldest = 0;

    if (!path)
        return;
    pthread_mutex_lock(&lock);
    while (generation != weft_process_generation && ended_count)
        free(ended[--ended_count].path);
    generation = weft_process_generation;
    ended[ended_count].path = path;
    ended[ended_count++].has_failed = has_failed;
    if (ended_count > KEPT_ENDED) {
        while (oldest < KEPT_ENDED && ended[oldest].has_failed)
            oldest++;
        oldest %= KEPT_ENDED;
        unlink(ended[oldest].path);
        free(ended[oldest].path);
        memmove(&ended[oldest], &ended[oldest + 1], (--ended_count - oldest) * sizeof(*ended));
    }
    pthread_mutex_unlock(&lock);
}
