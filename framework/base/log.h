/* The process's log, and each thread's last error. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <weft/component.h>

#define WEFT_MESSAGE_BYTES 1024
#define WEFT_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/** %h and %p become the host name and the process id. */
void weft_expand_path(const char *pattern, char *path, size_t size);

/** An empty @p path means stderr; another is expanded. */
void weft_log_configure(int level, const char *path);

/** One line, with control characters escaped. Equal warnings are shown once. */
void weft_log(enum weft_log_level level, const char *format, ...) WEFT_PRINTF(2);

/** Record this thread's error, with the text of @p errnum unless it is 0. Returns @p status. */
weft_status weft_fail(weft_status status, int errnum, const char *format, ...) WEFT_PRINTF(3);

/** Put what the caller was doing in front of this thread's error. Returns @p status. */
weft_status weft_while(weft_status status, const char *format, ...) WEFT_PRINTF(2);

weft_status weft_fail_memory(void);

const char *weft_error_text(void);

/** Log this thread's error unless that has been done. */
void weft_error_log(void);

/** Make @p text, which another thread has logged, this thread's error. Returns @p status. */
weft_status weft_error_adopt(weft_status status, const char *text);

/** Every public call returns through this, so that an error is logged exactly once. */
static inline weft_status weft_report(weft_status status)
{
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        weft_error_log();
    return status;
}

static inline weft_status weft_report_null(const char *call, const char *argument)
{
    weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s: %s is NULL", call, argument);
    return weft_report(WEFT_INVALID_ARGUMENT);
}

#endif
