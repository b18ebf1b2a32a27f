/* A link's fatal error. */
#ifndef WEFT_VERBS_ERROR_H
#define WEFT_VERBS_ERROR_H

#include "net_ib/link.h"

/** Stop all traffic for good. The first failure is the one that every later call reports. */
weft_status verbs_link_fail(struct verbs_link *link, weft_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
weft_status verbs_link_status(const struct verbs_link *link);

#endif
