/* Each thread's last error. */
#ifndef WEFT_BASE_ERROR_H
#define WEFT_BASE_ERROR_H

#include <weft/component.h>

#include "base/text.h"

#define WEFT_MESSAGE_BYTES 1024

/** Record this thread's error, with the text of @p errnum unless it is 0. Returns @p status. */
weft_status weft_fail(weft_status status, int errnum, const char *format, ...) WEFT_PRINTF(3);

/** Put what the caller was doing in front of this thread's error. Returns @p status. */
weft_status weft_while(weft_status status, const char *format, ...) WEFT_PRINTF(2);

weft_status weft_fail_memory(void);

const char *weft_error_text(void);

/** Make @p text, which another thread has logged, this thread's error. Returns @p status. */
weft_status weft_error_adopt(weft_status status, const char *text);

/** Returns whether this thread's error was marked so already. */
bool weft_error_mark_logged(void);

#endif
