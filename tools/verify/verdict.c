#include "verify/verdict.h"

#include <errno.h>
#include <limits.h>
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
    else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE)
        test_check(false, NULL, 0, "it was killed by SIGPIPE; send with MSG_NOSIGNAL");
    else if (WIFSIGNALED(status))
        test_check(false, NULL, 0, "it crashed: %s", strsignal(WTERMSIG(status)));
    else if (!verdict->has_returned && !verdict->failures && !*verdict->skipped)
        test_check(false, NULL, 0, "it exited with status %d", WEXITSTATUS(status));
}

/* What belongs to the application. */
struct process_state {
    void (*handlers[SIGSYS + 1])(int);
    sigset_t blocked;
    char directory[PATH_MAX];
};

static void read_state(struct process_state *state)
{
    struct sigaction action;

    memset(state, 0, sizeof(*state));
    for (int number = 1; number <= SIGSYS; number++)
        state->handlers[number] = sigaction(number, NULL, &action) == 0 ? action.sa_handler : NULL;
    pthread_sigmask(SIG_BLOCK, NULL, &state->blocked);
    if (!getcwd(state->directory, sizeof(state->directory)))
        *state->directory = '\0';
}

static void run_and_compare(void (*run)(const void *), const void *argument)
{
    struct process_state before;
    struct process_state after;

    read_state(&before);
    run(argument);
    read_state(&after);
    for (int number = 1; number <= SIGSYS; number++)
        test_check(before.handlers[number] == after.handlers[number] &&
                       sigismember(&before.blocked, number) == sigismember(&after.blocked, number),
                   NULL, 0, "it changed how its process takes signal %d (%s)", number,
                   strsignal(number));
    test_check(strcmp(before.directory, after.directory) == 0, NULL, 0,
               "it changed the working directory");
    fflush(stdout);
    verdict->has_returned = true;
}

static void expect_silence(int output)
{
    char text[200] = "";

    if (pread(output, text, sizeof(text) - 1, 0) > 0)
        test_check(false, NULL, 0, "it printed \"%.*s\" to stdout; use services->log()",
                   (int)strcspn(text, "\n"), text);
}

const struct verdict *verdict_of(void (*run)(const void *), const void *argument, unsigned seconds)
{
    static struct verdict no_memory = { .failures = 1, .failed = { "out of memory" } };
    static pid_t owner;
    siginfo_t ended;
    int status = 0;

    /* Local ranks are forked, and each needs a verdict of its own. */
    if (owner != getpid() || verdict == MAP_FAILED)
        verdict =
            mmap(NULL, sizeof(*verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    owner = getpid();
    if (verdict == MAP_FAILED)
        return &no_memory;
    memset(verdict, 0, sizeof(*verdict));
    fflush(stdout);

    int output = memfd_create("stdout", MFD_CLOEXEC);
    pid_t child = output < 0 ? -1 : fork();
    if (child < 0) {
        test_check(false, NULL, 0, "cannot start a process: %s", strerror(errno));
        if (output >= 0)
            close(output);
        return verdict;
    }
    if (child == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(output, STDOUT_FILENO);
        signal(SIGPIPE, SIG_DFL); /* as in most applications, whatever started this one */
        alarm(seconds);
        run_and_compare(run, argument);
        _exit(EXIT_SUCCESS); /* the exit handlers are the parent's, whose threads are not here */
    }
    /* Its id, and so its group's, stays ours until it is reaped. */
    waitid(P_PID, (id_t)child, &ended, WEXITED | WNOWAIT);
    kill(-child, SIGKILL);
    waitpid(child, &status, 0);
    explain_end(status, seconds);
    expect_silence(output);
    close(output);
    return verdict;
}
