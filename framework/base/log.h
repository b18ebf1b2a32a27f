/* The process's log. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include "base/error.h"

/** %h and %p become the host name and the process id. */
void weft_expand_path(const char *pattern, char *path, size_t size);

/** An empty @p path means stderr; another is expanded. */
void weft_log_configure(int level, const char *path);

/** One line, with control characters escaped. Equal warnings are shown once. */
void weft_log(enum weft_log_level level, const char *format, ...) WEFT_PRINTF(2);

/** Log this thread's error unless that has been done. */
void weft_error_log(void);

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
