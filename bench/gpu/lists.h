/* Options that pick some of a benchmark's rows, as lists with commas. NULL picks all. */
#ifndef WEFT_BENCH_GPU_LISTS_H
#define WEFT_BENCH_GPU_LISTS_H

#include <stdbool.h>
#include <string.h>

static inline bool is_listed(const char *list, const char *item)
{
    size_t length = strlen(item);

    for (const char *at = list; at && (at = strstr(at, item)); at += length)
        if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ','))
            return true;
    return !list;
}

static inline size_t list_length(const char *list)
{
    size_t length = 1;

    for (; (list = strchr(list, ',')); list++)
        length++;
    return length;
}

#endif
