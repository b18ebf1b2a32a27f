/*
 * Each test runs in a process of its own, with a time limit, no WEFT_, NCCL_ or RCCL_ variable but
 * WEFT_SOCKET_IFNAME=lo, and a scratch directory. Checks count from any process that it forks.
 */
#ifndef WEFT_TESTS_HARNESS_H
#define WEFT_TESTS_HARNESS_H

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "conformance/check.h"
#include "conformance/resources.h"

/** @p suite and @p name must stay valid. Call it from a constructor. */
void test_add(const char *suite, const char *name, void (*run)(const void *), const void *argument);

#define TEST(suite, name)                                                                          \
    static void suite##_##name(const void *unused);                                                \
    __attribute__((constructor)) static void add_##suite##_##name(void)                            \
    {                                                                                              \
        test_add(#suite, #name, suite##_##name, NULL);                                             \
    }                                                                                              \
    static void suite##_##name(const void *unused __attribute__((unused)))

bool test_check_text(const char *text, const char *wanted, const char *file, int line);

#define CHECK_HAS(text, wanted) test_check_text((text), (wanted), __FILE__, __LINE__)

/** The call fails with @p status, and the thread's last error holds @p words. */
#define CHECK_FAILS(call, status, words)                                                           \
    (void)(CHECK_STATUS(call, status) && CHECK_HAS(weft_get_last_error(NULL), words))

/** Poll until @p condition holds. The test ends if that takes a minute. */
#define AWAIT(condition)                                                                           \
    for (double until = weft_now() + 60; !(condition); weft_sleep(2e-3))                           \
    REQUIRE(weft_now() < until)

size_t test_count(const char *text, const char *words);

/* Files and commands. Strings that these return last until the process ends. */

const char *test_format(const char *format, ...) PRINTF(1);
const char *test_build_dir(void);
const char *test_scratch_dir(void);

/* The runner does these around each test. */
bool test_make_scratch_dir(void);
void test_remove_scratch_dir(void);

/** Write a file in the scratch directory, and return its path. */
const char *test_write(const char *name, const char *text);
const char *test_read(const char *path);

/** All that the test's processes have written to stderr so far. */
const char *test_log(void);

struct command_result {
    int status; /* its exit status, or -1 */
    const char *out, *err;
};

/** Run a shell command, in which $weft is the command under test. */
struct command_result test_run(const char *format, ...) PRINTF(1);

/** Zeroed memory that the processes forked later share. */
void *test_shared(size_t bytes);

#endif
