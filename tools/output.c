#include "output.h"

#include <errno.h>
#include <json-c/json_visit.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/utf8.h>

/* NOLINTNEXTLINE(readability-non-const-parameter): json-c sets the type */
static int hide_if_not_finite(json_object *json, int flags, json_object *parent, const char *key,
                              size_t *index, void *unused)
{
    (void)flags, (void)parent, (void)key, (void)index, (void)unused;
    if (json_object_is_type(json, json_type_double) && !isfinite(json_object_get_double(json)))
        json_object_set_serializer(json, json_object_userdata_to_json_string, "null", NULL);
    return JSON_C_VISIT_RETURN_CONTINUE;
}

void output_json(FILE *file, json_object *json)
{
    int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;

    json_c_visit(json, 0, hide_if_not_finite, NULL);
    const char *borrowed = json_object_to_json_string_ext(json, flags);
    char *text = borrowed ? strdup(borrowed) : NULL;
    fprintf(file, "%s\n", text ? weft_utf8_mend(text) : "null");
    free(text);
}

static void remove_if_regular(const char *path)
{
    struct stat facts;
    int error = errno;

    if (lstat(path, &facts) == 0 && S_ISREG(facts.st_mode))
        unlink(path);
    errno = error;
}

bool output_close(FILE *file, const char *path)
{
    if (!file)
        return false;
    bool is_written = !ferror(file);
    if (fclose(file) == 0 && is_written)
        return true;
    remove_if_regular(path);
    return false;
}

void output_discard(FILE *file, const char *path)
{
    fclose(file);
    remove_if_regular(path);
}

void write_xml_text(FILE *file, const char *text)
{
    while (*text) {
        size_t length = weft_utf8_length(text);
        unsigned char byte = (unsigned char)*text;
        if (!length || byte < ' ')
            fprintf(file, "\\x%02x", byte);
        else if (strchr("<>&\"'", byte))
            fprintf(file, "&#%d;", byte);
        else
            fwrite(text, 1, length, file);
        text += length ? length : 1;
    }
}
