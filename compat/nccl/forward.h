/* What the drop-in libraries' files share. Handles and enumerations are Weft's own, cast. */
#ifndef WEFT_COMPAT_FORWARD_H
#define WEFT_COMPAT_FORWARD_H

#include <weft/weft.h>

#include "nccl/nccl.h"

/** Begin the definition of a call and of its twin. */
#define DEFINE(result, name, ...)                                                                  \
    result nccl##name(__VA_ARGS__) __attribute__((weak, alias("pnccl" #name)));                    \
    result pnccl##name(__VA_ARGS__)

#define COMM ((weft_comm *)comm)
#define TYPE ((weft_datatype)type)
#define OP ((weft_red_op)op)

/** Programs of NCCL 2.28 know no timeout, and treat a remote error as they should treat one. */
static inline ncclResult_t result_of(weft_status status)
{
    return status == WEFT_TIMEOUT ? ncclRemoteError : (ncclResult_t)status;
}

#endif
