#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <weft/utf8.h>

#define LONGEST_NAME 127

void weft_append(char *buffer, size_t size, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(buffer + used, size - used, format, arguments);
    va_end(arguments);
}

void weft_copy_cut(char *buffer, size_t size, const char *text)
{
    size_t length = 0;

    while (text[length] && length + MAX(weft_utf8_length(text + length), 1) < size)
        length += MAX(weft_utf8_length(text + length), 1);
    snprintf(buffer, size, "%.*s", (int)length, text);
}

char *weft_format(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

bool weft_next_item(const char **cursor, char separator, char *item, size_t size)
{
    const char *start = *cursor;
    while (*start == separator || *start == ' ')
        start++;
    const char *end = strchrnul(start, separator);
    *cursor = end;
    while (end > start && end[-1] == ' ')
        end--;
    snprintf(item, size, "%.*s", (int)(end - start), start);
    return end > start;
}

static size_t edit_distance(const char *a, const char *b)
{
    size_t length = strnlen(b, LONGEST_NAME);
    size_t row[LONGEST_NAME + 1];

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < LONGEST_NAME; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            size_t best = MIN(diagonal + differ, MIN(row[j], row[j + 1]) + 1);
            diagonal = row[j + 1];
            row[j + 1] = best;
        }
    }
    return row[length];
}

void weft_nearest_offer(struct weft_nearest *nearest, const char *name)
{
    size_t distance = edit_distance(nearest->wanted, name);
    if (nearest->name[0] && distance >= nearest->distance)
        return;
    snprintf(nearest->name, sizeof(nearest->name), "%s", name);
    nearest->distance = distance;
}

void weft_append_ranges(char *buffer, size_t size, const char *marks, int count, char wanted)
{
    for (int first = 0, last; first < count; first = last + 1) {
        last = first;
        if (marks[first] != wanted)
            continue;
        while (last + 1 < count && marks[last + 1] == wanted)
            last++;
        if (strlen(buffer) + 32 > size) {
            weft_append(buffer, size, ", ...");
            return;
        }
        weft_append(buffer, size, "%s%d", *buffer ? ", " : "", first);
        if (last > first)
            weft_append(buffer, size, "-%d", last);
    }
}
