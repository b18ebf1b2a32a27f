#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

extern const struct command *commands[] __asm__("__start_commands");
extern const struct command *commands_end[] __asm__("__stop_commands");

int usage_error(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("weft: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return EXIT_USAGE;
}

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

bool asks_for_help(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (is_help(argv[i]))
            return true;
    return false;
}

void print_text(const char *text, int width)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        width -= printf(*c < ' ' || *c == 0x7f ? "\\x%02x" : "%c", *c);
    printf("%*s", width > 0 ? width : 0, "");
}

int show_json(char *text, void (*print)(json_object *json))
{
    json_object *json = print ? json_tokener_parse(text) : NULL;

    if (json)
        print(json);
    else
        puts(text);
    json_object_put(json);
    free(text);
    return EXIT_SUCCESS;
}

static void print_usage(FILE *out)
{
    fprintf(out, "usage: weft COMMAND [--help]\n\n");
    for (const struct command **each = commands; each < commands_end; each++)
        fprintf(out, "  %-8s %s\n", (*each)->name, (*each)->summary);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (is_help(argv[1]) || strcmp(argv[1], "help") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("weft " WEFT_VERSION);
        return EXIT_SUCCESS;
    }
    for (const struct command **each = commands; each < commands_end; each++)
        if (strcmp(argv[1], (*each)->name) == 0)
            return (*each)->run(argc - 1, argv + 1);
    return usage_error("there is no command \"%s\"; see `weft --help`", argv[1]);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    fprintf(stderr, "weft: cannot write the output: %s\n", strerror(errno));
    return EXIT_FAILURE;
}
