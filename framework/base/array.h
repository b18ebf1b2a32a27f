#ifndef WEFT_BASE_ARRAY_H
#define WEFT_BASE_ARRAY_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define WEFT_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/** A growing array; all zero is empty. Free `items` to release it. */
#define WEFT_ARRAY(type)                                                                           \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type takes none */                   \
        size_t count, capacity;                                                                    \
    }

/** Make room for @p extra more items, which may move them all. False if memory is short. */
#define WEFT_RESERVE(array, extra)                                                                 \
    ((array).count + (extra) <= (array).capacity ||                                                \
     weft_array_grow(&(array).items, &(array).capacity, (array).count + (extra),                   \
                     sizeof(__typeof__((array).items[0]))))

static inline bool weft_array_grow(void *items_at, size_t *capacity, size_t count, size_t item_size)
{
    size_t grown = count > 2 * *capacity ? count : 2 * *capacity;
    void *items;

    memcpy(&items, items_at, sizeof(items));
    items = reallocarray(items, grown, item_size);
    if (!items)
        return false;
    memcpy(items_at, &items, sizeof(items));
    *capacity = grown;
    return true;
}

#endif
