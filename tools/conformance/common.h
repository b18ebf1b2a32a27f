/* What weft/component.h asks of every kind. */
#ifndef WEFT_CONFORMANCE_COMMON_H
#define WEFT_CONFORMANCE_COMMON_H

#include "conformance/suite.h"

/** The descriptor and its parameters are whole, and the file calls the core by no symbol. */
void check_descriptor(const char *kind, const struct subject *subject);

/** Run @p use, which opens and closes the component, on several threads at once. */
void check_on_threads(void (*use)(const struct subject *subject), const struct subject *subject);

/**
 * Run @p use many times, and fail if the process holds more each time. @p without does as much with
 * no such component, to show what the core itself keeps; NULL if that is nothing.
 */
void check_nothing_is_left(void (*use)(const struct subject *subject),
                           void (*without)(const struct subject *subject),
                           const struct subject *subject);

/**
 * @p status must be an error, with a reason from fail(). Call forget_reason() ahead of its call.
 */
void forget_reason(void);
void check_has_reason(weft_status status, const char *call);

#endif
