#include "mutation/mutation.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define AT_ONCE 4 /* some only wait for a time limit */

static const char *source_tree(void)
{
    return test_format("%s/tests/source", test_build_dir());
}

static const char *build(const char *source, const char *text, size_t number)
{
    const char *file = strrchr(source, '/') + 1;
    const char *directory = test_format("%s/%zu", test_scratch_dir(), number);
    const char *library = test_format("%s/%.*s.so", directory, (int)strlen(file) - 2, file);

    REQUIRE(mkdir(directory, 0755) == 0);
    struct command_result built = test_run(
        "${CC:-cc} -w -D_GNU_SOURCE -fPIC -shared -pthread -I'%s/include' '%s' -o '%s' && chmod "
        "o-w '%s'",
        source_tree(), test_write(test_format("%zu/%s", number, file), text), library, library);
    if (!CHECKF(built.status == 0, "mutant %zu does not compile: %s", number, built.err))
        test_stop();
    return library;
}

static const char *read_source(const char *source)
{
    const char *text = test_read(test_format("%s/%s", source_tree(), source));

    REQUIRE(*text);
    return text;
}

const char *mutant_build(const char *source, const struct mutant *mutant, size_t number)
{
    const char *text = read_source(source);
    const char *at = strstr(text, mutant->original);

    if (!CHECKF(at && !strstr(at + 1, mutant->original), "%s: its text is not in %s just once",
                mutant->bug, source))
        test_stop();
    return build(
        source,
        test_format(
            "#include <fcntl.h>\n#include <pthread.h>\n#include <signal.h>\n#include <stdio.h>\n"
            "#include <sys/mman.h>\n#include <unistd.h>\n%.*s%s%s",
            (int)(at - text), text, mutant->replacement, at + strlen(mutant->original)),
        number);
}

static void expect_to_be_found(const char *source, const struct mutant *mutant, size_t number)
{
    struct command_result result =
        test_run("$weft verify '%s' --only %s", mutant_build(source, mutant, number), mutant->only);

    CHECKF(result.status == 1 && strstr(result.out, "FAIL ") && strstr(result.out, mutant->words),
           "%s: \"%s\" is not in: %s%s", mutant->bug, mutant->words, result.out, result.err);
}

void mutants_are_found(const char *source, const struct mutant mutants[], size_t count)
{
    int status;

    struct command_result sound =
        test_run("$weft verify '%s'", build(source, read_source(source), 0));
    CHECKF(sound.status == 0, "it fails with no bug planted: %.400s",
           strstr(sound.out, "FAIL") ? strstr(sound.out, "FAIL") : sound.err);
    for (size_t started = 0, ended = 0; ended < count;) {
        if (started == count || started - ended == AT_ONCE) {
            CHECK(wait(&status) > 0 && status == 0);
            ended++;
        } else if (fork() == 0) {
            expect_to_be_found(source, &mutants[started], started + 1);
            exit(EXIT_SUCCESS);
        } else {
            started++;
        }
    }
    printf("     %zu bugs were planted in %s\n", count, source);
}
