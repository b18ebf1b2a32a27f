/* Files and commands, for tests. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

static char scratch[PATH_MAX];

/* Keeps a string reachable, so that it is no leak. */
static const char *keep(char *text)
{
    static struct kept {
        struct kept *next;
        char *text;
    } * _Atomic all;
    struct kept *kept = malloc(sizeof(*kept));

    if (!kept || !text)
        abort();
    kept->text = text;
    kept->next = atomic_exchange(&all, kept);
    return text;
}

static const char *format_list(const char *format, va_list arguments)
{
    char *text;
    return keep(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

const char *test_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

const char *test_build_dir(void)
{
    static char path[PATH_MAX];

    if (!*path && realpath("/proc/self/exe", path))
        for (int level = 0; level < 2; level++)
            *strrchr(path, '/') = '\0';
    return path;
}

bool test_make_scratch_dir(void)
{
    const char *temporary = getenv("TMPDIR");

    snprintf(scratch, sizeof(scratch), "%s/weft-test-XXXXXX", temporary ? temporary : "/tmp");
    return mkdtemp(scratch) != NULL;
}

const char *test_scratch_dir(void)
{
    return scratch;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void test_remove_scratch_dir(void)
{
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *test_write(const char *name, const char *text)
{
    const char *path = test_format("%s/%s", test_scratch_dir(), name);
    FILE *file = fopen(path, "w");

    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

const char *test_read(const char *path)
{
    FILE *file = fopen(path, "r");
    char *text = NULL;
    size_t capacity;

    bool has_text = file && getdelim(&text, &capacity, '\0', file) > 0;
    if (file)
        fclose(file);
    if (has_text)
        return keep(text);
    free(text);
    return "";
}

const char *test_log(void)
{
    return test_read(test_format("%s/log", test_scratch_dir()));
}

struct command_result test_run(const char *format, ...)
{
    const char *out = test_format("%s/out-%d", test_scratch_dir(), getpid());
    const char *err = test_format("%s/err-%d", test_scratch_dir(), getpid());
    va_list arguments;
    int status = -1;

    va_start(arguments, format);
    const char *command = format_list(format, arguments);
    va_end(arguments);

    pid_t child = fork();
    if (child == 0) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(open(out, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), STDOUT_FILENO);
        dup2(open(err, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(127);
    }
    waitpid(child, &status, 0);
    return (struct command_result){ WIFEXITED(status) ? WEXITSTATUS(status) : -1, test_read(out),
                                    test_read(err) };
}

void *test_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    return memory;
}
