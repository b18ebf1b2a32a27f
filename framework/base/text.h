#ifndef WEFT_BASE_TEXT_H
#define WEFT_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#define WEFT_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/** Add to the string in @p buffer, cutting at @p size. */
void weft_append(char *buffer, size_t size, const char *format, ...) WEFT_PRINTF(3);

/** A new string, or NULL if memory is short. */
char *weft_format(const char *format, ...) WEFT_PRINTF(1);

/** Copy the next non-empty item of a list, without its outer spaces. False at the end. */
bool weft_next_item(const char **cursor, char separator, char *item, size_t size);

/** Finds, among the names offered to it, the one that a user most likely meant. */
struct weft_nearest {
    const char *wanted;
    char name[128];
    size_t distance; /* in edits; meaningful once name is set */
};

void weft_nearest_offer(struct weft_nearest *nearest, const char *name);

/** Add the indices at which @p marks has @p wanted, as "2-4, 6", to an empty @p buffer. */
void weft_append_ranges(char *buffer, size_t size, const char *marks, int count, char wanted);

/** Copy as much of @p text as fits, without cutting a character in two. */
void weft_copy_cut(char *buffer, size_t size, const char *text);

#endif
