/*
 * Each test runs in a process of its own, with a time limit, no WEFT_, NCCL_ or RCCL_ variable but
 * WEFT_SOCKET_IFNAME=lo, and a scratch directory. Checks count from any process that it forks.
 */
#ifndef WEFT_TESTS_HARNESS_H
#define WEFT_TESTS_HARNESS_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

/** @p suite and @p name must stay valid. Call it from a constructor. */
void test_add(const char *suite, const char *name, void (*run)(const void *), const void *argument);

#define TEST(suite, name)                                                                          \
    static void suite##_##name(const void *unused);                                                \
    __attribute__((constructor)) static void add_##suite##_##name(void)                            \
    {                                                                                              \
        test_add(#suite, #name, suite##_##name, NULL);                                             \
    }                                                                                              \
    static void suite##_##name(const void *unused __attribute__((unused)))

bool test_check(bool holds, const char *file, int line, const char *format, ...) PRINTF(4);
bool test_check_text(const char *text, const char *wanted, const char *file, int line);
bool test_check_status(weft_status got, weft_status wanted, const char *file, int line);

/** End this process, after a failed check. */
_Noreturn void test_stop(void);

/** End the test, which then counts as skipped. */
_Noreturn void test_skip(const char *format, ...) PRINTF(1);

#define CHECKF(condition, ...) test_check((condition), __FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) CHECKF(condition, "%s", #condition)
#define CHECK_HAS(text, wanted) test_check_text((text), (wanted), __FILE__, __LINE__)
#define CHECK_STATUS(call, wanted) test_check_status((call), (wanted), __FILE__, __LINE__)
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)CHECK(true) : (CHECKF(false, "%s", #condition), test_stop()))
#define REQUIRE_OK(call) (CHECK_STATUS(call, WEFT_OK) ? (void)0 : test_stop())

/** The call fails with @p status, and the thread's last error holds @p words. */
#define CHECK_FAILS(call, status, words)                                                           \
    (void)(CHECK_STATUS(call, status) && CHECK_HAS(weft_get_last_error(NULL), words))

/* Files and commands. Strings that these return last until the process ends. */

const char *test_format(const char *format, ...) PRINTF(1);
const char *test_build_dir(void);
const char *test_scratch_dir(void);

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

/** Open descriptors, threads and mappings of shared memory, to compare before and after. */
struct resources {
    int descriptors, threads, segments;
};
struct resources test_resources(void);

#endif
