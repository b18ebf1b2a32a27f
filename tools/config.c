#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/inspect.h>

#include "commands.h"

static const char usage[] =
    "usage: weft config check FILE...   refuse what a job would refuse, and warn of the rest\n"
    "                                   (files joined by colons are checked together)\n"
    "       weft config schema          print the JSON Schema, for the components found here";

static int check_files(int count, char **paths)
{
    int status = EXIT_SUCCESS;

    for (int i = 0; i < count; i++) {
        if (weft_check_config(paths[i]) == WEFT_OK) {
            print_text(paths[i], 0);
            puts(": ok");
        } else {
            status = EXIT_FAILURE;
        }
    }
    return status;
}

static int command_config(int argc, char **argv)
{
    char *schema;

    if (asks_for_help(argc, argv)) {
        puts(usage);
        return EXIT_SUCCESS;
    }
    if (argc > 2 && strcmp(argv[1], "check") == 0)
        return check_files(argc - 2, argv + 2);
    if (argc != 2 || strcmp(argv[1], "schema") != 0)
        return usage_error("config takes `check FILE` or `schema`\n%s", usage);
    if (weft_inspect_schema(&schema) != WEFT_OK)
        return EXIT_FAILURE;
    puts(schema);
    free(schema);
    return EXIT_SUCCESS;
}

COMMAND("config", command_config, "check a configuration file, or print the schema");
