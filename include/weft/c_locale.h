/*
 * An application may set a locale in which numbers have a decimal comma, or "I" is not the capital
 * of "i". Settings, names and JSON mean the same in all of them.
 */
#ifndef WEFT_C_LOCALE_H
#define WEFT_C_LOCALE_H

#include <locale.h>

#ifdef LC_ALL_MASK /* from POSIX 2008 on */

static inline void weft_restore_locale(const locale_t *outer)
{
    uselocale(*outer);
}

/** Until the enclosing block is left, on this thread. The C locale is static, and needs no freeing.
 */
#define WEFT_USE_C_LOCALE()                                                                        \
    __attribute__((cleanup(weft_restore_locale))) locale_t weft_outer_locale =                     \
        uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0))

#endif

#endif
