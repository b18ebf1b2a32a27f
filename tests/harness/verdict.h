/* What the processes of the running test have found, in memory that they share. */
#ifndef WEFT_TESTS_VERDICT_H
#define WEFT_TESTS_VERDICT_H

#include <stdbool.h>

#define MAX_FAILURES 8

struct verdict {
    _Atomic bool checked;
    _Atomic unsigned failures;
    struct {
        char file[128];
        int line;
        char text[1536];
    } failed[MAX_FAILURES];
    char skipped[256];
};

extern struct verdict *test_verdict;

#endif
