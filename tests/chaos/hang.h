#ifndef WEFT_TESTS_CHAOS_HANG_H
#define WEFT_TESTS_CHAOS_HANG_H

#include <unistd.h>

#include "harness/harness.h"

/** A rank's handler of SIGALRM. The variable ROUND describes its round. */
static inline void give_up(int signal)
{
    (void)signal;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): the rank is lost either way */
    CHECKF(false, "a rank hangs, with %s", getenv("ROUND"));
    _exit(EXIT_FAILURE);
}

#endif
