#include "config/value.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <weft/c_locale.h>
#include <weft/inspect.h>

#include "base/text.h"
#include "config/json.h"

#define BLANKS " \t\r\n"
#define NUMBER_OR_STRING (1U << json_type_int | 1U << json_type_double | 1U << json_type_string)

static int index_in(const char *list, const char *text)
{
    WEFT_USE_C_LOCALE();
    char item[64];

    text += strspn(text, BLANKS);
    for (int index = 0; weft_next_item(&list, ',', item, sizeof(item)); index++)
        if (strncasecmp(item, text, strlen(item)) == 0 &&
            !text[strlen(item) + strspn(text + strlen(item), BLANKS)])
            return index;
    return -1;
}

/* The number that @p text starts with, in decimal. A long double holds any 64-bit integer. */
static bool parse_number(const char *text, long double *number, const char **rest)
{
    WEFT_USE_C_LOCALE();
    char *end;

    *number = strtold(text, &end);
    *rest = end + strspn(end, BLANKS);
    return end != text && strcspn(text, "xX") >= (size_t)(end - text) && isfinite((double)*number);
}

static bool is_whole(long double number)
{
    return number > -0x1p63L && number < 0x1p63L - 1 && number == (long double)(int64_t)number;
}

static bool parse_integer(const char *text, int64_t *integer)
{
    long double number;

    if (!parse_number(text, &number, &text) || *text || !is_whole(number))
        return false;
    *integer = (int64_t)number;
    return true;
}

static bool parse_flag(const char *text, bool *flag)
{
    int index = index_in("0,1,false,true,no,yes,off,on", text);

    *flag = index % 2 == 1;
    return index >= 0;
}

bool weft_parse_size(const char *text, uint64_t *bytes)
{
    long double number;

    if (!text || !bytes || !parse_number(text, &number, &text) || number < 0)
        return false;
    int unit = *text ? index_in("B,byte,bytes,K,Ki,KiB,M,Mi,MiB,G,Gi,GiB,T,Ti,TiB", text) : 0;
    if (unit < 0)
        return false;
    number *= (long double)(1ULL << unit / 3 * 10);
    if (unit < 3 ? !is_whole(number) : number >= 0x1p63L - 2)
        return false;
    *bytes = (uint64_t)(number + 0.5L);
    return true;
}

static bool parse_size(const struct weft_param *param, const char *text, uint64_t *size)
{
    int word = index_in("unlimited,auto", text);

    if (word >= 0) {
        *size = word ? WEFT_SIZE_AUTO : WEFT_SIZE_UNLIMITED;
        return word ? param->flags & WEFT_PARAM_MAY_BE_AUTO : param->max == 0;
    }
    return weft_parse_size(text, size) && *size >= (uint64_t)param->min &&
           (param->max == 0 || *size <= (uint64_t)param->max);
}

static bool parse_real(const char *text, double *real)
{
    long double number;
    bool valid = parse_number(text, &number, &text) && !*text;

    *real = (double)number;
    return valid;
}

static bool in_range(const struct weft_param *param, double number)
{
    return number >= (double)param->min && (param->max == 0 || number <= (double)param->max);
}

bool weft_value_parse(const struct weft_param *param, const char *text, union weft_value *value)
{
    *value = (union weft_value){ .size = 0 };
    switch (param->type) {
    case WEFT_PARAM_BOOL:
        return parse_flag(text, &value->flag);
    case WEFT_PARAM_INT:
        return parse_integer(text, &value->integer) && in_range(param, (double)value->integer);
    case WEFT_PARAM_SIZE:
        return parse_size(param, text, &value->size);
    case WEFT_PARAM_REAL:
        return parse_real(text, &value->real) && in_range(param, value->real);
    case WEFT_PARAM_CHOICE:
        value->choice = index_in(param->choices, text);
        return value->choice >= 0;
    case WEFT_PARAM_TEXT:
    case WEFT_PARAM_LIST:
        return strlen(text) < WEFT_MAX_VALUE_BYTES;
    default:
        return false;
    }
}

static bool append_scalar(json_object *json, const char *before, char *text)
{
    const char *scalar = json_object_get_string(json);
    bool holds_nul = json_object_is_type(json, json_type_string) &&
                     strlen(scalar) != (size_t)json_object_get_string_len(json);
    if (holds_nul || strlen(text) + strlen(before) + strlen(scalar) >= WEFT_MAX_VALUE_BYTES)
        return false;
    weft_append(text, WEFT_MAX_VALUE_BYTES, "%s%s", before, scalar);
    return true;
}

bool weft_value_text(const struct weft_param *param, json_object *json,
                     char text[WEFT_MAX_VALUE_BYTES])
{
    static const unsigned suitable[] = {
        [WEFT_PARAM_BOOL] = 1U << json_type_boolean | 1U << json_type_int | 1U << json_type_string,
        [WEFT_PARAM_INT] = NUMBER_OR_STRING,
        [WEFT_PARAM_SIZE] = NUMBER_OR_STRING,
        [WEFT_PARAM_REAL] = NUMBER_OR_STRING,
        [WEFT_PARAM_TEXT] = 1U << json_type_int | 1U << json_type_string,
        [WEFT_PARAM_CHOICE] = 1U << json_type_string,
        [WEFT_PARAM_LIST] = 1U << json_type_string | 1U << json_type_array,
        [WEFT_PARAM_ROWS] = 0,
    };

    text[0] = '\0';
    if (!(suitable[param->type] & 1U << json_object_get_type(json)))
        return false;
    if (!json_object_is_type(json, json_type_array))
        return append_scalar(json, "", text);
    for (size_t i = 0; i < json_object_array_length(json); i++) {
        json_object *item = json_object_array_get_idx(json, i);
        if (!json_object_is_type(item, json_type_string) ||
            !append_scalar(item, i ? "," : "", text))
            return false;
    }
    return true;
}

static json_object *size_json(uint64_t size)
{
    if (size >= WEFT_SIZE_AUTO)
        return json_object_new_string(size == WEFT_SIZE_AUTO ? "auto" : "unlimited");
    return json_object_new_int64((int64_t)size);
}

static json_object *list_json(const char *list)
{
    char item[WEFT_MAX_VALUE_BYTES];
    json_object *array = json_object_new_array();
    while (array && weft_next_item(&list, ',', item, sizeof(item)))
        json_object_array_add(array, json_object_new_string(item));
    return array;
}

static json_object *choice_json(const char *choices, int choice)
{
    char item[64] = "";
    for (int i = 0; i <= choice; i++)
        weft_next_item(&choices, ',', item, sizeof(item));
    return json_object_new_string(item);
}

json_object *weft_value_json(const struct weft_param *param, const char *text,
                             union weft_value value)
{
    switch (param->type) {
    case WEFT_PARAM_BOOL:
        return json_object_new_boolean(value.flag);
    case WEFT_PARAM_INT:
        return json_object_new_int64(value.integer);
    case WEFT_PARAM_SIZE:
        return size_json(value.size);
    case WEFT_PARAM_REAL:
        return weft_json_real(value.real, "%.15g");
    case WEFT_PARAM_CHOICE:
        return choice_json(param->choices, value.choice);
    case WEFT_PARAM_LIST:
        return list_json(text);
    default:
        return json_object_new_string(text);
    }
}

json_object *weft_default_json(const struct weft_param *param)
{
    const char *text = param->default_text ? param->default_text : "";
    union weft_value value;

    if (param->type == WEFT_PARAM_ROWS)
        return json_tokener_parse(text);
    return weft_value_parse(param, text, &value) ? weft_value_json(param, text, value) : NULL;
}

void weft_value_describe(const struct weft_param *param, char *words, size_t size)
{
    static const char *const kinds[] = {
        [WEFT_PARAM_BOOL] = "true or false",
        [WEFT_PARAM_INT] = "an integer",
        [WEFT_PARAM_SIZE] = "a size in bytes (4096 or \"4K\")",
        [WEFT_PARAM_REAL] = "a number",
        [WEFT_PARAM_TEXT] = "text under 4096 bytes",
        [WEFT_PARAM_CHOICE] = "one of ",
        [WEFT_PARAM_LIST] = "a list of strings under 4096 bytes",
        [WEFT_PARAM_ROWS] = "an object of named rows",
    };
    bool is_size = param->type == WEFT_PARAM_SIZE;

    snprintf(words, size, "%s%s", kinds[param->type], param->choices ? param->choices : "");
    if (param->max)
        weft_append(words, size, " from %" PRId64 " to %" PRId64, param->min, param->max);
    else if (param->type == WEFT_PARAM_INT || param->type == WEFT_PARAM_REAL || param->min)
        weft_append(words, size, " of at least %" PRId64, param->min);
    if (is_size && !param->max)
        weft_append(words, size, " or \"unlimited\"");
    if (param->flags & WEFT_PARAM_MAY_BE_AUTO)
        weft_append(words, size, " or \"auto\"");
}

void weft_value_store(const struct weft_param *param, const char *text, union weft_value value,
                      void *config)
{
    char *field = (char *)config + param->offset;

    if (param->type == WEFT_PARAM_TEXT || param->type == WEFT_PARAM_LIST)
        memcpy(field, &text, sizeof(text));
    else if (param->type == WEFT_PARAM_BOOL)
        memcpy(field, &value.flag, sizeof(value.flag));
    else if (param->type == WEFT_PARAM_CHOICE)
        memcpy(field, &value.choice, sizeof(value.choice));
    else
        memcpy(field, &value, sizeof(value));
}
