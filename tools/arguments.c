#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/inspect.h>

#include "commands.h"

#define MAX_BYTES ((size_t)1 << 46)

const char *const type_names[] = { "int8",   "uint8",  "int32", "uint32", "int64",
                                   "uint64", "half",   "float", "double", "bfloat16",
                                   "f8e4m3", "f8e5m2", NULL };
const char *const op_names[] = { "sum", "prod", "max", "min", "avg", "mulsum", NULL };

static const char *current_name;

static const char *name_of(const struct option *options, int option)
{
    while (options->name && options->val != option)
        options++;
    return options->name;
}

int read_options(int argc, char **argv, const char *letters, const struct option options[],
                 option_reader *read, void *into)
{
    char quietly[128];
    int status = 0;

    snprintf(quietly, sizeof(quietly), letters[0] == '+' ? "+:%s" : ":%s",
             letters + (letters[0] == '+'));
    for (int option; !status && (option = getopt_long(argc, argv, quietly, options, NULL)) != -1;) {
        if (option == ':')
            return usage_error("--%s needs a value", name_of(options, optopt));
        if (option == '?' && optopt > 0 && optopt <= CHAR_MAX && !name_of(options, optopt))
            return usage_error("%s has no option -%c; see `weft %s --help`", argv[0], optopt,
                               argv[0]);
        if (option == '?')
            return usage_error("%s has no option %s; see `weft %s --help`", argv[0],
                               argv[optind - 1], argv[0]);
        current_name = name_of(options, option);
        status = read(option, into);
    }
    return status;
}

int read_number(long min, long max, long *number)
{
    char *end;

    errno = 0;
    *number = strtol(optarg, &end, 10);
    if (end != optarg && !*end && !errno && *number >= min && *number <= max)
        return 0;
    return usage_error("--%s takes a whole number from %ld to %ld, not \"%s\"", current_name, min,
                       max, optarg);
}

int read_size(size_t *bytes)
{
    uint64_t number;

    if (!weft_parse_size(optarg, &number) || number > MAX_BYTES)
        return usage_error("--%s takes a size such as 4096 or 64M, up to 65536G, not \"%s\"",
                           current_name, optarg);
    *bytes = (size_t)number;
    return 0;
}

int read_choice(const char *const names[], bool or_all, int *choice)
{
    char listed[256] = "";

    *choice = ARGUMENT_ALL;
    for (int i = 0; names[i]; i++) {
        *choice = strcmp(optarg, names[i]) == 0 ? i : *choice;
        snprintf(listed + strlen(listed), sizeof(listed) - strlen(listed), "%s%s",
                 i == 0                   ? ""
                 : names[i + 1] || or_all ? ", "
                                          : " or ",
                 names[i]);
    }
    if (*choice != ARGUMENT_ALL || (or_all && strcmp(optarg, "all") == 0))
        return 0;
    return usage_error("--%s takes %s%s, not \"%s\"", current_name, listed,
                       or_all ? ", or all" : "", optarg);
}

static bool is_spelling_of(const char *given, const char *name)
{
    for (;; given++, name++) {
        given += strspn(given, "_-");
        name += *name == '_';
        if (!*name)
            return !*given || strcmp(given, "perf") == 0;
        if (tolower((unsigned char)*given) != *name)
            return false;
    }
}

int read_collective(const char *name, enum trial_kind *kind)
{
    char listed[256] = "";

    for (*kind = 0; *kind < TRIAL_KINDS; ++*kind) {
        if (is_spelling_of(name, trial_shapes[*kind].name))
            return 0;
        snprintf(listed + strlen(listed), sizeof(listed) - strlen(listed), " %s",
                 trial_shapes[*kind].name);
    }
    return usage_error("there is no collective \"%s\"; they are:%s", name, listed);
}
