#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char error_text[WEFT_MESSAGE_BYTES];
static _Thread_local bool error_logged;

weft_status weft_fail(weft_status status, int errnum, const char *format, ...)
{
    char text[WEFT_MESSAGE_BYTES]; /* an argument may be the last error's text */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (errnum)
        weft_append(text, sizeof(text), " (%s)", strerror(errnum));
    memcpy(error_text, text, sizeof(text));
    error_logged = false;
    return status;
}

weft_status weft_while(weft_status status, const char *format, ...)
{
    char doing[WEFT_MESSAGE_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(doing, sizeof(doing), format, arguments);
    va_end(arguments);
    return weft_fail(status, 0, "%s: %s", doing, error_text);
}

weft_status weft_fail_memory(void)
{
    return weft_fail(WEFT_SYSTEM_ERROR, 0, "out of memory; check ulimit -v and the job's limit");
}

const char *weft_error_text(void)
{
    return error_text;
}

weft_status weft_error_adopt(weft_status status, const char *text)
{
    weft_fail(status, 0, "%s", text);
    error_logged = true;
    return status;
}

bool weft_error_mark_logged(void)
{
    bool was_logged = error_logged;
    error_logged = true;
    return was_logged;
}
