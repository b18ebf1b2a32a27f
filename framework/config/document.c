#include "config/document.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "config/json.h"

#define BLANKS " \t\r\n\f\v"

/*
 * json-c is the parser, but it knows no lines and keeps only the last of two equal keys. So each
 * key outside arrays reaches it as "LINE OFFSET NAME", which is unique.
 */
#define KEY_PREFIX "%d %td "

struct document {
    const char *name;
    enum weft_origin origin;
    weft_entries *entries;
    size_t first_entry;
};

static int count_lines(const char *from, const char *to)
{
    int lines = 0;
    for (; from < to; from++)
        lines += *from == '\n' || (*from == '\r' && from[1] != '\n');
    return lines;
}

/* The end of the string or single character at @p at. */
static const char *token_end(const char *at)
{
    const char *end = at + 1;
    if (*at != '"' && *at != '\'')
        return end;
    while (*end && *end != *at)
        end += *end == '\\' && end[1] ? 2 : 1;
    return *end ? end + 1 : end;
}

/* json-c misses the end of a comment that has a row of stars, or a line that ends in CR alone. */
static weft_status blank_comments(char *text, const char *name)
{
    for (char *at = text; *at;) {
        bool is_line = at[0] == '/' && at[1] == '/';
        bool is_block = at[0] == '/' && at[1] == '*';
        const char *close = is_block ? strstr(at + 2, "*/") : NULL;
        if (*at == '#' || (is_block && !close))
            return weft_fail(WEFT_INVALID_USAGE, 0, "%s:%d: %s", name, 1 + count_lines(text, at),
                             is_block ? "this comment never ends; close it with */"
                                      : "a comment starts with //, not #");
        const char *end = close ? close + 2 : is_line ? at + strcspn(at, "\r\n") : token_end(at);
        for (; at < end; at++)
            if ((is_line || is_block) && *at != '\n' && *at != '\r')
                *at = ' ';
    }
    if (!text[strspn(text, BLANKS)])
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s:1: there are no settings; write at least {}",
                         name);
    return WEFT_OK;
}

/* *marked is to free. */
static weft_status mark_keys(const char *text, char **marked)
{
    int line = 1;
    int arrays = 0;
    size_t bytes;

    FILE *out = open_memstream(marked, &bytes);
    if (!out)
        return weft_fail_memory();
    for (const char *at = text, *end; *at; at = end) {
        end = token_end(at);
        arrays += (*at == '[') - (*at == ']');
        fputc(*at, out);
        if (end > at + 1 && !arrays && end[strspn(end, BLANKS)] == ':')
            fprintf(out, KEY_PREFIX, line, at - text);
        fwrite(at + 1, 1, (size_t)(end - at) - 1, out);
        line += count_lines(at, end);
    }
    return fclose(out) == 0 ? WEFT_OK : weft_fail_memory();
}

static weft_status check_key(const struct document *document, const char *key, const char *name,
                             int line)
{
    const weft_entries *entries = document->entries;

    if (strchr(name, '.'))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "%s:%d: the key \"%s\" has a dot; write one nested object per part",
                         document->name, line, name);
    if (strlen(key) >= WEFT_MAX_KEY_BYTES)
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s:%d: a key is over the limit of %d bytes",
                         document->name, line, WEFT_MAX_KEY_BYTES - 1);
    for (size_t i = document->first_entry; i < entries->count; i++)
        if (strcasecmp(entries->items[i].key, key) == 0)
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "%s:%d: \"%s\" is already given on line %s; merge the two",
                             document->name, line, name, strrchr(entries->items[i].place, ':') + 1);
    if (entries->count - document->first_entry == WEFT_MAX_CONFIG_KEYS)
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s:%d: more than the limit of %d keys",
                         document->name, line, WEFT_MAX_CONFIG_KEYS);
    return WEFT_OK;
}

static weft_status add_entry(struct document *document, const char *key, json_object *value,
                             int line)
{
    struct weft_entry entry = { .key = strdup(key), .origin = document->origin };

    entry.place = weft_format("%s:%d", document->name, line);
    if (!entry.key || !entry.place || !WEFT_RESERVE(*document->entries, 1)) {
        free(entry.key);
        free(entry.place);
        return weft_fail_memory();
    }
    entry.value = json_object_get(value);
    document->entries->items[document->entries->count++] = entry;
    return WEFT_OK;
}

/* @p plain gets the members of @p marked, under their own names. */
static weft_status flatten(struct document *document, json_object *marked, json_object *plain,
                           const char *prefix)
{
    json_object_object_foreach(marked, marked_name, member) {
        char key[WEFT_MAX_KEY_BYTES + 1];
        char *rest;
        int line = (int)strtol(marked_name, &rest, 10);
        strtol(rest, &rest, 10);
        const char *name = *rest == ' ' ? rest + 1 : rest;
        bool is_object = json_object_is_type(member, json_type_object);

        snprintf(key, sizeof(key), "%s%s%s", prefix, *prefix ? "." : "", name);
        weft_status status = check_key(document, key, name, line);
        if (status != WEFT_OK)
            return status;
        json_object *value = weft_json_put(
            plain, name, is_object ? json_object_new_object() : json_object_get(member));
        status = value || !member ? add_entry(document, key, value, line) : weft_fail_memory();
        if (status == WEFT_OK && is_object)
            status = flatten(document, member, value, key);
        if (status != WEFT_OK)
            return status;
    }
    return WEFT_OK;
}

static weft_status parse(const char *text, const char *name, json_object **root)
{
    json_tokener *tokener = json_tokener_new_ex(WEFT_MAX_CONFIG_DEPTH);
    if (!tokener)
        return weft_fail_memory();
    size_t length = strlen(text);
    *root = json_tokener_parse_ex(tokener, text, (int)length + 1);
    enum json_tokener_error error = json_tokener_get_error(tokener);
    size_t stop = (size_t)tokener->char_offset;
    json_tokener_free(tokener);

    int line = 1 + count_lines(text, text + (stop < length ? stop : length));
    if (error == json_tokener_error_depth)
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s:%d: nested deeper than the limit of %d levels",
                         name, line, WEFT_MAX_CONFIG_DEPTH);
    if (error != json_tokener_success)
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s:%d: not valid JSON: %s", name, line,
                         json_tokener_error_desc(error));
    if (stop < length)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "%s:%d: text follows the last brace; put all settings in one object", name,
                         line);
    if (!json_object_is_type(*root, json_type_object))
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s:1: settings must be an object, { ... }", name);
    return WEFT_OK;
}

weft_status weft_entries_add_text(weft_entries *entries, const char *text, const char *name,
                                  const char *prefix, enum weft_origin origin)
{
    struct document document = {
        .name = name, .origin = origin, .entries = entries, .first_entry = entries->count
    };
    json_object *root = NULL;
    char *marked = NULL;

    if (strnlen(text, WEFT_MAX_CONFIG_BYTES + 1) > WEFT_MAX_CONFIG_BYTES)
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s: larger than the limit of 1 MiB", name);
    char *bare = strdup(text + weft_byte_order_mark(text));
    if (!bare)
        return weft_fail_memory();

    json_object *plain = json_object_new_object();
    weft_status status = blank_comments(bare, name);
    if (status == WEFT_OK)
        status = mark_keys(bare, &marked);
    if (status == WEFT_OK)
        status = parse(marked, name, &root);
    if (status == WEFT_OK)
        status = flatten(&document, root, plain, prefix);
    json_object_put(plain);
    json_object_put(root);
    free(marked);
    free(bare);
    return status;
}

weft_status weft_read_text_file(const char *path, char **text)
{
    weft_status status = WEFT_OK;

    *text = calloc(1, WEFT_MAX_CONFIG_BYTES + 2);
    if (!*text) {
        weft_fail_memory();
        return WEFT_SYSTEM_ERROR;
    }
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(*text, 1, WEFT_MAX_CONFIG_BYTES + 1, file) : 0;
    if (!file || ferror(file))
        status =
            weft_fail(WEFT_INVALID_USAGE, errno,
                      "%s: cannot read this configuration file; check its name and mode", path);
    else if (strlen(*text) < length)
        status = weft_fail(WEFT_INVALID_USAGE, 0,
                           "%s: holds NUL bytes, as UTF-16 does; save it as UTF-8", path);
    else if (length > WEFT_MAX_CONFIG_BYTES)
        status = weft_fail(WEFT_INVALID_USAGE, 0, "%s: larger than the limit of 1 MiB", path);
    if (file)
        fclose(file);
    if (status != WEFT_OK)
        free(*text);
    return status;
}

weft_status weft_entries_add_file(weft_entries *entries, const char *path, enum weft_origin origin)
{
    char *text;

    weft_status status = weft_read_text_file(path, &text);
    if (status != WEFT_OK)
        return status;
    status = weft_entries_add_text(entries, text, path, "", origin);
    free(text);
    return status;
}

void weft_entries_free(weft_entries *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        free(entries->items[i].key);
        free(entries->items[i].place);
        json_object_put(entries->items[i].value);
    }
    free(entries->items);
}
