#include "config/json.h"

#include <stdio.h>
#include <string.h>
#include <weft/c_locale.h>
#include <weft/utf8.h>

#include "base/log.h"

json_object *weft_json_put(json_object *object, const char *key, json_object *value)
{
    if (object && json_object_object_add(object, key, value) == 0)
        return value;
    json_object_put(value);
    return NULL;
}

json_object *weft_json_push(json_object *array, json_object *value)
{
    if (array && json_object_array_add(array, value) == 0)
        return value;
    json_object_put(value);
    return NULL;
}

void weft_json_put_text(json_object *object, const char *key, const char *text)
{
    weft_json_put(object, key, text ? json_object_new_string(text) : NULL);
}

void weft_json_put_int(json_object *object, const char *key, int64_t number)
{
    weft_json_put(object, key, json_object_new_int64(number));
}

json_object *weft_json_real(double real, const char *format)
{
    WEFT_USE_C_LOCALE();
    char text[64];

    snprintf(text, sizeof(text), format, real);
    return json_object_new_double_s(real, text);
}

weft_status weft_json_finish(json_object *root, char **text)
{
    int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *borrowed = root ? json_object_to_json_string_ext(root, flags) : NULL;

    *text = borrowed ? weft_utf8_mend(strdup(borrowed)) : NULL;
    json_object_put(root);
    return *text ? WEFT_OK : weft_fail_memory();
}
