#include "verify/verdict.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static struct verdict *verdict;

bool test_check(bool holds, const char *file, int line, const char *format, ...)
{
    unsigned index = holds ? VERDICT_MAX_FAILURES : verdict->failures++;
    char text[VERDICT_TEXT_BYTES - 128];
    va_list arguments;

    if (index >= VERDICT_MAX_FAILURES)
        return holds;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    snprintf(verdict->failed[index], VERDICT_TEXT_BYTES, file ? "%s (%s:%d)" : "%s", text, file,
             line);
    return false;
}

bool test_check_status(weft_status got, weft_status wanted, const char *file, int line)
{
    return got == wanted || test_check(false, file, line, "the result is \"%s\", not \"%s\"%s%s",
                                       weft_get_error_string(got), weft_get_error_string(wanted),
                                       got ? ": " : "", got ? weft_get_last_error(NULL) : "");
}

void test_stop(void)
{
    _exit(EXIT_FAILURE);
}

void test_skip(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(verdict->skipped, sizeof(verdict->skipped), format, arguments);
    va_end(arguments);
    _exit(EXIT_SUCCESS);
}

static void explain_end(int status, unsigned seconds)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        test_check(false, NULL, 0, "it did not end in %u s; a call blocks or never completes",
                   seconds);
    else if (WIFSIGNALED(status))
        test_check(false, NULL, 0, "it crashed: %s", strsignal(WTERMSIG(status)));
    else if (status && !verdict->failures)
        test_check(false, NULL, 0, "it exited with status %d", WEXITSTATUS(status));
}

const struct verdict *verdict_of(void (*run)(const void *), const void *argument, unsigned seconds)
{
    static struct verdict no_memory = { .failures = 1, .failed = { "out of memory" } };
    siginfo_t ended;
    int status = 0;

    if (!verdict || verdict == MAP_FAILED)
        verdict =
            mmap(NULL, sizeof(*verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (verdict == MAP_FAILED)
        return &no_memory;
    memset(verdict, 0, sizeof(*verdict));
    fflush(stdout);

    pid_t child = fork();
    if (child < 0) {
        test_check(false, NULL, 0, "cannot start a process: %s", strerror(errno));
        return verdict;
    }
    if (child == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(STDERR_FILENO, STDOUT_FILENO); /* what a component prints is no part of the report */
        alarm(seconds);
        run(argument);
        fflush(stdout);
        _exit(EXIT_SUCCESS); /* the exit handlers are the parent's, whose threads are not here */
    }
    /* Its id, and so its group's, stays ours until it is reaped. */
    waitid(P_PID, (id_t)child, &ended, WEXITED | WNOWAIT);
    kill(-child, SIGKILL);
    waitpid(child, &status, 0);
    explain_end(status, seconds);
    return verdict;
}
