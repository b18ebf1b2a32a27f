#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/inspect.h>

#include "commands.h"
#include "json_text.h"
#include "parameter_table.h"

static const char usage[] =
    "usage: weft info [--json | --markdown]\n\n"
    "Lists each component with its priority, state and reason, and each parameter with its value\n"
    "and origin. --markdown prints the reference table of the parameters. The exit status is 1 if\n"
    "a job could not start with these settings.";

static void print_components(json_object *runtime)
{
    json_object *each;

    printf("%-6s %-10s %8s  %-12s %s\n", "KIND", "COMPONENT", "PRIORITY", "STATE", "NOTE");
    for (size_t i = 0; (each = item_of(runtime, "components", i)); i++) {
        const char *detail = text_of(each, "detail");
        printf("%-6s %-10s %8s  %-12s ", text_of(each, "kind"), text_of(each, "name"),
               text_of(each, "priority"), text_of(each, "state"));
        print_text(text_of(each, *text_of(each, "reason") ? "reason" : "summary"), 0);
        fputs(*detail ? ": " : "", stdout);
        print_text(detail, 0);
        putchar('\n');
    }
}

static void print_parameters(json_object *runtime)
{
    json_object *each;
    char buffer[32];

    printf("\n%-46s %-14s %s\n", "PARAMETER", "VALUE", "ORIGIN");
    for (size_t i = 0; (each = item_of(runtime, "parameters", i)); i++) {
        print_text(text_of(each, "key"), 46);
        printf(" %-14s %s%s", parameter_value(each, buffer), text_of(each, "origin"),
               *text_of(each, "place") ? " " : "");
        print_text(text_of(each, "place"), 0);
        putchar('\n');
    }
}

static void print_unused(json_object *runtime)
{
    json_object *each;

    for (size_t i = 0; (each = item_of(runtime, "unused_variables", i)); i++) {
        fputs(i ? "" : "\n", stdout);
        print_text(text_of(each, "place"), 0);
        fputs(" has no effect: ", stdout);
        print_text(text_of(each, "advice"), 0);
        putchar('\n');
    }
}

static int command_info(int argc, char **argv)
{
    const char *format = argc > 1 ? argv[1] : "";
    json_object *problem;
    char *text;

    if (asks_for_help(argc, argv)) {
        puts(usage);
        return EXIT_SUCCESS;
    }
    if (argc > 2 || (*format && strcmp(format, "--json") != 0 && strcmp(format, "--markdown") != 0))
        return usage_error("info takes --json, --markdown or nothing, not \"%s\"", argv[argc - 1]);
    if (weft_inspect_runtime(&text) != WEFT_OK)
        return EXIT_FAILURE;

    json_object *runtime = json_tokener_parse(text);
    if (strcmp(format, "--json") == 0) {
        puts(text);
    } else if (*format) {
        print_parameter_table(runtime);
    } else {
        print_components(runtime);
        print_parameters(runtime);
        print_unused(runtime);
        for (size_t i = 0; (problem = item_of(runtime, "problems", i)); i++) {
            fputs("\nA job would not start: ", stdout);
            print_text(json_object_get_string(problem), 0);
            putchar('\n');
        }
    }
    int status = runtime && !item_of(runtime, "problems", 0) ? EXIT_SUCCESS : EXIT_FAILURE;
    json_object_put(runtime);
    free(text);
    return status;
}

COMMAND("info", command_info, "list the components and settings in effect");
