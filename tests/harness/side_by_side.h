/* Runs the rows of a table at once, for tests that mostly wait. */
#ifndef WEFT_TESTS_SIDE_BY_SIDE_H
#define WEFT_TESTS_SIDE_BY_SIDE_H

#include <sys/wait.h>
#include <unistd.h>

#include "harness/job.h"

static inline void run_side_by_side(size_t rows, void (*run)(size_t row))
{
    int status;

    for (size_t row = 0; row < rows; row++) {
        if (fork() != 0)
            continue;
        run(row);
        exit(EXIT_SUCCESS);
    }
    while (wait(&status) > 0)
        CHECK(status == 0);
}

#endif
