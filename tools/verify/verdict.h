/* Runs one conformance case in a child process, so that a crash or a hang is only a failure. */
#ifndef WEFT_VERIFY_VERDICT_H
#define WEFT_VERIFY_VERDICT_H

#include "conformance/check.h"

#define VERDICT_MAX_RANKS 4
#define VERDICT_MAX_FAILURES 4
#define VERDICT_TEXT_BYTES 1280

struct verdict {
    _Atomic unsigned failures;
    char failed[VERDICT_MAX_FAILURES][VERDICT_TEXT_BYTES];
    char skipped[VERDICT_TEXT_BYTES];
    bool has_returned;
};

/** Checks count from any process that the case forks. The result lasts until the next call. */
const struct verdict *verdict_of(void (*run)(const void *), const void *argument, unsigned seconds);

#endif
