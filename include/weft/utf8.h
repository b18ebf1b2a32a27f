/*
 * Names of hosts, files, interfaces and communicators may hold any bytes, and a text may have been
 * cut to fit. JSON, XML and Prometheus take only UTF-8, so what is written for them is mended
 * first.
 */
#ifndef WEFT_UTF8_H
#define WEFT_UTF8_H

#include <stddef.h>

/** The length of the character at @p text. 0 if it is not UTF-8, or is one that XML forbids. */
static inline size_t weft_utf8_length(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    size_t length = *at < 0x80 ? 1 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    unsigned long point = *at & (length == 1 ? 0x7fU : 0x3fU >> (length - 1));
    static const unsigned long least[] = { 0, 0, 0x80, 0x800, 0x10000 };

    if ((*at & 0xc0) == 0x80 || *at >= 0xf8)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3fU);
    }
    if (point < least[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff) ||
        point == 0xfffe || point == 0xffff)
        return 0;
    return length;
}

/** Replace each byte that belongs to no character by a question mark. Returns @p text. */
static inline char *weft_utf8_mend(char *text)
{
    for (char *at = text; at && *at; at += weft_utf8_length(at))
        if (!weft_utf8_length(at))
            *at = '?';
    return text;
}

#endif
