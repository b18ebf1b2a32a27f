/* Runs the registered tests under CUnit, each in a child process. */
#include <CUnit/CUnit.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "harness/harness.h"
#include "harness/verdict.h"

#define MAX_TESTS 2048
#define TEST_SECONDS 240

static struct test {
    const char *suite, *name;
    void (*run)(const void *);
    const void *argument;
    CU_pTest handle;
} tests[MAX_TESTS];
static int registered;

/** Shared by the processes that run the tests side by side. Each takes the next that is left. */
static struct {
    _Atomic bool is_taken[MAX_TESTS];
    _Atomic unsigned ended, failed, skipped;
    unsigned wanted;
} * tally;

void test_add(const char *suite, const char *name, void (*run)(const void *), const void *argument)
{
    if (registered == MAX_TESTS)
        abort();
    tests[registered++] = (struct test){ suite, name, run, argument, NULL };
}

static int run_in_child(const struct test *test)
{
    int status = -1;

    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        int log =
            open(test_format("%s/log", test_scratch_dir()), O_WRONLY | O_CREAT | O_APPEND, 0644);
        dup2(log, STDERR_FILENO);
        close(log);
        alarm(TEST_SECONDS);
        test->run(test->argument);
        exit(EXIT_SUCCESS);
    }
    if (child > 0) {
        siginfo_t ended;
        /* Its id, and so its group's, stays ours until it is reaped. */
        waitid(P_PID, (id_t)child, &ended, WEXITED | WNOWAIT);
        kill(-child, SIGKILL);
        waitpid(child, &status, 0);
    }
    return status;
}

static void run_current(void)
{
    const struct test *test = tests;
    double start = weft_now();

    while (test->handle != CU_get_current_test())
        test++;
    if (atomic_exchange(&tally->is_taken[test - tests], true))
        return;
    memset(test_verdict, 0, sizeof(*test_verdict));
    int status = test_make_scratch_dir() ? run_in_child(test) : -1;
    if (status != 0 && !test_verdict->failures)
        CHECKF(false, "it ended with %s",
               WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "an error");
    if (!test_verdict->checked && !*test_verdict->skipped)
        CHECKF(false, "it checked nothing");

    bool skipped = *test_verdict->skipped && !test_verdict->failures;
    tally->skipped += skipped;
    tally->failed += test_verdict->failures > 0;
    printf("%-4s [%u/%u] %s.%s (%.1f s)%s%s\n",
           test_verdict->failures ? "FAIL"
           : skipped              ? "skip"
                                  : "ok",
           ++tally->ended, tally->wanted, test->suite, test->name, weft_now() - start,
           skipped ? ": " : "", test_verdict->skipped);
    for (unsigned i = 0; i < test_verdict->failures && i < MAX_FAILURES; i++) {
        printf("     %s:%d: %s\n", test_verdict->failed[i].file, test_verdict->failed[i].line,
               test_verdict->failed[i].text);
        CU_assertImplementation(CU_FALSE, (unsigned)test_verdict->failed[i].line,
                                test_verdict->failed[i].text, test_verdict->failed[i].file,
                                test->name, CU_FALSE);
    }
    if (test_verdict->failures)
        printf("%.6000s", test_log());
    fflush(stdout);
    test_remove_scratch_dir();
}

static bool is_wanted(const struct test *test, int argc, char **argv)
{
    char name[256];
    bool any_included = false;
    bool included = false;

    snprintf(name, sizeof(name), "%s.%s", test->suite, test->name);
    for (int i = 1; i < argc; i++) {
        if (argv[i][0] == '^' && strstr(name, argv[i] + 1))
            return false;
        any_included |= argv[i][0] != '^';
        included |= strstr(name, argv[i]) != NULL;
    }
    return included || !any_included;
}

static void clean_environment(void)
{
    for (size_t i = 0; environ[i];) {
        char name[256];
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        if (strncmp(name, "WEFT_", 5) == 0 || strncmp(name, "NCCL_", 5) == 0 ||
            strncmp(name, "RCCL_", 5) == 0)
            unsetenv(name);
        else
            i++;
    }
    setenv("WEFT_SOCKET_IFNAME", "lo", 1);
    setenv("weft", test_format("%s/bin/weft", test_build_dir()), 1);
}

/* Many tests mostly wait, for a timeout or a peer. */
static void run_side_by_side(void)
{
    const char *given = getenv("TEST_JOBS");
    long jobs = given ? strtol(given, NULL, 10) : 1;

    for (long job = 0; job < jobs || job == 0; job++) {
        if (fork() != 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        test_verdict = test_shared(sizeof(*test_verdict));
        CU_run_all_tests();
        _exit(EXIT_SUCCESS);
    }
    while (wait(NULL) > 0)
        continue;
}

int main(int argc, char **argv)
{
    tally = test_shared(sizeof(*tally));
    clean_environment();
    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    for (struct test *test = tests; test < tests + registered; test++) {
        if (!is_wanted(test, argc, argv))
            continue;
        CU_pSuite suite = CU_get_suite(test->suite);
        test->handle = CU_add_test(suite ? suite : CU_add_suite(test->suite, NULL, NULL),
                                   test->name, run_current);
        tally->wanted++;
    }
    run_side_by_side();
    CU_cleanup_registry();

    unsigned failed = tally->failed + tally->wanted - tally->ended;
    printf("%u passed, %u failed, %u skipped\n", tally->wanted - failed - tally->skipped, failed,
           tally->skipped);
    return failed || !tally->wanted ? EXIT_FAILURE : EXIT_SUCCESS;
}
