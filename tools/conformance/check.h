/*
 * What a conformance case may use. A case runs in a process of its own, under `weft verify` or
 * under the tests, and each of those defines these functions.
 */
#ifndef WEFT_CONFORMANCE_CHECK_H
#define WEFT_CONFORMANCE_CHECK_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <weft/weft.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

bool test_check(bool holds, const char *file, int line, const char *format, ...) PRINTF(4);
bool test_check_status(weft_status got, weft_status wanted, const char *file, int line);

/** End this process, after a failed check. */
_Noreturn void test_stop(void);

/** End the case, which then counts as skipped. */
_Noreturn void test_skip(const char *format, ...) PRINTF(1);

#define CHECKF(condition, ...) test_check((condition), __FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) CHECKF(condition, "%s", #condition)
#define CHECK_STATUS(call, wanted) test_check_status((call), (wanted), __FILE__, __LINE__)
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)CHECK(true) : (CHECKF(false, "%s", #condition), test_stop()))
#define REQUIRE_OK(call) (CHECK_STATUS(call, WEFT_OK) ? (void)0 : test_stop())

static inline double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
