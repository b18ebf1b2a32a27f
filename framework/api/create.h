/* What the calls that make communicators share. Each reports its own error. */
#ifndef WEFT_API_CREATE_H
#define WEFT_API_CREATE_H

#include "api/async_job.h"

/** What @p given leaves out, or all if it is NULL, stays as it is in @p config. */
weft_status weft_read_config(const weft_config *given, weft_config *config);

/** Check @p comm and clear *child, which is on the parent's device whatever @p given says. */
weft_status weft_inherit_config(const weft_comm *comm, weft_comm **child, const weft_config *given,
                                weft_config *config);

#endif
