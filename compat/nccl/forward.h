/* What the drop-in libraries' files share. Handles and enumerations are Weft's own, cast. */
#ifndef WEFT_COMPAT_FORWARD_H
#define WEFT_COMPAT_FORWARD_H

#include <stdarg.h>
#include <stdio.h>
#include <weft/weft.h>

#include "nccl/nccl.h"

/** Begin the definition of a call and of its twin. */
#define DEFINE(result, name, ...)                                                                  \
    result nccl##name(__VA_ARGS__) __attribute__((weak, alias("pnccl" #name)));                    \
    result pnccl##name(__VA_ARGS__)

#define COMM ((weft_comm *)comm)
#define TYPE ((weft_datatype)type)
#define OP ((weft_red_op)op)

/** Older programs know no ncclTimeout, and treat a remote error as they should treat one. */
static inline ncclResult_t result_of(weft_status status)
{
    return status == WEFT_TIMEOUT ? ncclRemoteError : (ncclResult_t)status;
}

/** Log the reason, and fail the thread's open group. */
__attribute__((format(printf, 2, 3))) static inline ncclResult_t refuse(weft_status status,
                                                                        const char *format, ...)
{
    char text[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    return result_of(weft_refuse_call(status, text));
}

#endif
