#include "parameter_table.h"

#include <stdio.h>
#include <string.h>

#include "json_text.h"

#define KEY_BYTES 256
#define LEAST_SHARED 8 /* settings, for one component's to be shown as another's */

const char *parameter_value(json_object *parameter, char buffer[32])
{
    json_object *value = json_object_object_get(parameter, "value");
    uint64_t size = (uint64_t)json_object_get_int64(value);
    const char *suffix = " KMGT";

    if (!json_object_is_type(value, json_type_int) || !strstr(text_of(parameter, "takes"), "bytes"))
        return json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    for (; size && size % 1024 == 0 && suffix[1]; suffix++)
        size /= 1024;
    snprintf(buffer, 32, *suffix == ' ' ? "%llu" : "\"%llu%c\"", (unsigned long long)size, *suffix);
    return buffer;
}

static json_object *find_parameter(json_object *runtime, const char *section, const char *name)
{
    char key[KEY_BYTES];
    json_object *each;

    snprintf(key, sizeof(key), "%s.%s", section, name);
    for (size_t i = 0; (each = item_of(runtime, "parameters", i)); i++)
        if (strcmp(text_of(each, "key"), key) == 0)
            break;
    return each;
}

/* What follows "@p section." in the parameter's key, or NULL. */
static const char *name_under(json_object *parameter, const char *section)
{
    const char *key = text_of(parameter, "key");
    size_t length = strlen(section);

    return strncmp(key, section, length) == 0 && key[length] == '.' ? key + length + 1 : NULL;
}

static bool agree_in(json_object *a, json_object *b, const char *member)
{
    return json_object_equal(json_object_object_get(a, member), json_object_object_get(b, member));
}

static void print_meaning(json_object *parameter)
{
    json_object *alias;

    printf(" | %s | %s", text_of(parameter, "takes"), text_of(parameter, "help"));
    if (flag_of(parameter, "same_on_all_ranks"))
        printf(" Same on all ranks.");
    for (size_t i = 0; (alias = item_of(parameter, "aliases", i)); i++)
        printf(" Alias: `%s`.", json_object_get_string(alias));
    puts(" |");
}

/* The column's own value, and then those of the rows that have another. */
static void print_column(json_object *runtime, json_object *table, json_object *column)
{
    char row[KEY_BYTES];
    char buffer[32];
    json_object *name;

    printf("| `%s.ROW.%s` | `%s`", text_of(table, "key"), text_of(column, "key"),
           parameter_value(column, buffer));
    for (size_t i = 0; (name = item_of(table, "rows", i)); i++) {
        snprintf(row, sizeof(row), "%s.%s", text_of(table, "key"), json_object_get_string(name));
        json_object *cell = find_parameter(runtime, row, text_of(column, "key"));
        if (!agree_in(cell, column, "value"))
            printf(", %s: `%s`", json_object_get_string(name), parameter_value(cell, buffer));
    }
    print_meaning(column);
}

static void print_rows(json_object *runtime, json_object *table)
{
    json_object *each;

    printf("| `%s` | ", text_of(table, "key"));
    for (size_t i = 0; (each = item_of(table, "rows", i)); i++)
        printf("%s%s", i ? ", " : "the rows ", json_object_get_string(each));
    fputs(length_of(table, "rows") ? "" : "no rows", stdout);
    print_meaning(table);
    for (size_t i = 0; (each = item_of(table, "columns", i)); i++)
        print_column(runtime, table, each);
}

static bool is_cell(json_object *runtime, json_object *parameter)
{
    json_object *table;

    for (size_t i = 0; (table = item_of(runtime, "tables", i)); i++)
        if (name_under(parameter, text_of(table, "key")))
            return true;
    return false;
}

static bool has_all_settings_of(json_object *runtime, const char *section, const char *original)
{
    json_object *each;
    int shared = 0;

    for (size_t i = 0; (each = item_of(runtime, "parameters", i)); i++) {
        if (!name_under(each, original))
            continue;
        json_object *copy = find_parameter(runtime, section, name_under(each, original));
        if (!copy || !agree_in(copy, each, "help") || !agree_in(copy, each, "takes") ||
            !agree_in(copy, each, "aliases"))
            return false;
        shared++;
    }
    return shared >= LEAST_SHARED;
}

/* Each component's settings start with its priority. False for any other parameter. */
static bool starts_section(json_object *parameter, char section[KEY_BYTES])
{
    const char *key = text_of(parameter, "key");
    const char *dot = strrchr(key, '.');

    if (!dot || strcmp(dot, ".priority") != 0)
        return false;
    snprintf(section, KEY_BYTES, "%.*s", (int)(dot - key), key);
    return true;
}

/* Looks among the first @p before parameters. */
static bool find_original(json_object *runtime, size_t before, const char *section,
                          char original[KEY_BYTES])
{
    for (size_t i = 0; i < before; i++)
        if (starts_section(item_of(runtime, "parameters", i), original) &&
            has_all_settings_of(runtime, section, original))
            return true;
    return false;
}

void print_parameter_table(json_object *runtime)
{
    char section[KEY_BYTES] = "";
    char original[KEY_BYTES] = "";
    bool is_copy = false;
    char buffer[32];
    json_object *each;

    puts("| Key | Value | Takes | Meaning |\n|---|---|---|---|");
    for (size_t i = 0; (each = item_of(runtime, "parameters", i)); i++) {
        if (starts_section(each, section)) {
            is_copy = find_original(runtime, i, section, original);
            if (is_copy)
                printf(
                    "| `%s.*` | as for `%s` | the same | It has every setting of `%s`. Only those "
                    "that are new or have another value follow. |\n",
                    section, original, original);
        }
        const char *name = is_copy ? name_under(each, section) : NULL;
        if (is_cell(runtime, each) ||
            (name && agree_in(each, find_parameter(runtime, original, name), "value")))
            continue;
        printf("| `%s` | `%s`", text_of(each, "key"), parameter_value(each, buffer));
        print_meaning(each);
    }
    for (size_t i = 0; (each = item_of(runtime, "tables", i)); i++)
        print_rows(runtime, each);
}
