/* A write past `ulimit -f` raises a signal, which would end the application. */
#ifndef WEFT_COMMON_FILE_LIMIT_H
#define WEFT_COMMON_FILE_LIMIT_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>

/** If not, errno says so. */
static inline bool file_may_grow_to(size_t bytes)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur)
        return true;
    errno = EFBIG;
    return false;
}

#endif
