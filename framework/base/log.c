#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/hash.h"
#include "base/signals.h"
#include "base/system.h"

#define REMEMBERED_WARNINGS 256

static _Atomic int threshold = WEFT_LOG_WARN;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int output = STDERR_FILENO;
static uint64_t warnings[REMEMBERED_WARNINGS];
static size_t warning_count;
static char latest_error[WEFT_MESSAGE_BYTES];

void weft_expand_path(const char *pattern, char *path, size_t size)
{
    path[0] = '\0';
    for (const char *p = pattern; *p; p++) {
        if (p[0] == '%' && p[1] == 'h') {
            weft_append(path, size, "%s", weft_host_name());
            p++;
        } else if (p[0] == '%' && p[1] == 'p') {
            weft_append(path, size, "%d", (int)getpid());
            p++;
        } else {
            weft_append(path, size, "%c", *p);
        }
    }
}

void weft_log_configure(int level, const char *path)
{
    char expanded[PATH_MAX];
    int fd = STDERR_FILENO;

    weft_reserve_standard_descriptors();
    threshold = level;
    if (*path) {
        weft_expand_path(path, expanded, sizeof(expanded));
        fd = open(expanded, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    }
    int open_error = errno;

    pthread_mutex_lock(&lock);
    if (output != STDERR_FILENO)
        close(output);
    output = fd < 0 ? STDERR_FILENO : fd;
    pthread_mutex_unlock(&lock);

    if (fd < 0)
        weft_log(WEFT_LOG_WARN, "cannot open the log file %s (%s), so the log goes to stderr; %s",
                 expanded, strerror(open_error), "change log.file");
}

static bool warned_before(const char *text)
{
    uint64_t hash = weft_hash_text(text);
    for (size_t i = 0; i < warning_count && i < REMEMBERED_WARNINGS; i++)
        if (warnings[i] == hash)
            return true;
    warnings[warning_count++ % REMEMBERED_WARNINGS] = hash;
    return false;
}

static void write_line(const char *line)
{
    sigset_t before;

    /*
     * Stderr is inherited. A close-on-exec file in its place took the number after it was closed.
     */
    if (output == STDERR_FILENO && fcntl(output, F_GETFD) != 0)
        return;
    weft_write_signals_block(&before);
    weft_write_signals_restore(&before, write(output, line, strlen(line)) < 0);
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* Another thread may be logging when one forks, and the child must still be able to. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

void weft_log(enum weft_log_level level, const char *format, ...)
{
    static const char *const labels[] = { "", "error", "warning", "version", "info", "trace" };
    char text[WEFT_MESSAGE_BYTES];
    char line[2 * WEFT_MESSAGE_BYTES];
    va_list arguments;

    if (((int)level > threshold && level != WEFT_LOG_ERROR) || level < WEFT_LOG_ERROR)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    snprintf(line, sizeof(line), "%s:%d weft %s: ", weft_host_name(), (int)getpid(), labels[level]);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        weft_append(line, sizeof(line) - 1, *c < ' ' || *c == 0x7f ? "\\x%02x" : "%c", *c);
    weft_append(line, sizeof(line), "\n");

    pthread_mutex_lock(&lock);
    if (level == WEFT_LOG_ERROR)
        memcpy(latest_error, text, sizeof(text));
    if ((int)level <= threshold && (level != WEFT_LOG_WARN || !warned_before(text)))
        write_line(line);
    pthread_mutex_unlock(&lock);
}

const char *weft_get_latest_error(void)
{
    static _Thread_local char copy[WEFT_MESSAGE_BYTES];

    pthread_mutex_lock(&lock);
    memcpy(copy, latest_error, sizeof(copy));
    pthread_mutex_unlock(&lock);
    return copy;
}

void weft_error_log(void)
{
    if (!weft_error_mark_logged())
        weft_log(WEFT_LOG_ERROR, "%s", weft_error_text());
}
