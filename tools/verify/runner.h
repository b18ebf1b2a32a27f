/*
 * A process with one thread, which forks for each case. A rank has its communicator's threads, and
 * a lock that one of them held at a fork would stay locked in the child.
 */
#ifndef WEFT_VERIFY_RUNNER_H
#define WEFT_VERIFY_RUNNER_H

#include "conformance/suite.h"
#include "verify/verdict.h"

/** Call it before this process has threads. It does nothing if there is a runner. */
bool runner_start(void);

/** What the arguments point to must be as it was at the start. The result lasts until the next. */
const struct verdict *runner_run(const struct conformance_case *each, const struct subject *subject,
                                 unsigned seconds);

void runner_stop(void);

#endif
