/* The subcommands of `weft`. Each gets the arguments from its own name on. */
#ifndef WEFT_TOOLS_COMMANDS_H
#define WEFT_TOOLS_COMMANDS_H

#include <json-c/json.h>
#include <stdbool.h>
#include <weft/weft.h>

#define EXIT_USAGE 2

struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
};

/** Make @p run a subcommand. The linker gathers these, so a new one is just a new file. */
#define COMMAND(name, run, summary)                                                                \
    static const struct command command_entry = { name, run, summary };                            \
    static const struct command *command_address __attribute__((used, section("commands"))) =      \
        &command_entry

/** Print "weft: " and a line to stderr. Returns EXIT_USAGE. */
int usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool asks_for_help(int argc, char **argv);

/** Print to stdout, padded to @p width, with control characters escaped. */
void print_text(const char *text, int width);

/** Show a result of weft/inspect.h with @p print, or as it is if that is NULL, and free it. */
int show_json(char *text, void (*print)(json_object *json));

#endif
