#include "harness/verdict.h"

#include <stdarg.h>
#include <unistd.h>

#include "harness/harness.h"

struct verdict *test_verdict;

bool test_check(bool holds, const char *file, int line, const char *format, ...)
{
    if (!test_verdict->checked)
        test_verdict->checked = true;
    unsigned index = holds ? MAX_FAILURES : test_verdict->failures++;
    if (index < MAX_FAILURES) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(test_verdict->failed[index].text, sizeof(test_verdict->failed->text), format,
                  arguments);
        va_end(arguments);
        snprintf(test_verdict->failed[index].file, sizeof(test_verdict->failed->file), "%s", file);
        test_verdict->failed[index].line = line;
    }
    return holds;
}

bool test_check_text(const char *text, const char *wanted, const char *file, int line)
{
    return test_check(text && strstr(text, wanted), file, line, "\"%s\" is not in \"%s\"", wanted,
                      text ? text : "(null)");
}

size_t test_count(const char *text, const char *words)
{
    size_t count = 0;

    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

bool test_check_status(weft_status got, weft_status wanted, const char *file, int line)
{
    return test_check(got == wanted, file, line, "%s, not %s: %s", weft_get_error_string(got),
                      weft_get_error_string(wanted), weft_get_last_error(NULL));
}

void test_stop(void)
{
    _exit(EXIT_FAILURE);
}

void test_skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(test_verdict->skipped, sizeof(test_verdict->skipped), format, arguments);
    va_end(arguments);
    _exit(EXIT_SUCCESS);
}
