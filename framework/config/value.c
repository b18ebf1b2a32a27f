#include "config/value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

static const char size_suffixes[] = "KMGT";

static int index_in(const char *list, const char *text)
{
    char item[64];
    for (int index = 0; weft_next_item(&list, ',', item, sizeof(item)); index++)
        if (strcasecmp(item, text) == 0)
            return index;
    return -1;
}

static bool parse_integer(const char *text, bool upstream, int64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoll(text, &end, upstream ? 0 : 10);
    return end != text && !*end && !errno;
}

static bool parse_flag(const char *text, bool upstream, bool *flag)
{
    int64_t number;
    int index = index_in("0,1,false,true,no,yes,off,on", text);
    if (index >= 0)
        *flag = index % 2;
    else if (upstream && parse_integer(text, true, &number))
        *flag = number != 0;
    else
        return false;
    return true;
}

static bool parse_size(const struct weft_param *param, const char *text, bool upstream,
                       uint64_t *size)
{
    if (strcasecmp(text, "unlimited") == 0) {
        *size = WEFT_SIZE_UNLIMITED;
        return param->max == 0;
    }
    if (strcasecmp(text, "auto") == 0) {
        *size = WEFT_SIZE_AUTO;
        return param->flags & WEFT_PARAM_MAY_BE_AUTO;
    }
    if (!isdigit((unsigned char)*text))
        return false;

    char *end;
    errno = 0;
    *size = strtoull(text, &end, upstream ? 0 : 10);
    const char *suffix = *end ? strchr(size_suffixes, toupper((unsigned char)*end)) : NULL;
    int shift = suffix ? 10 * (int)(suffix - size_suffixes + 1) : 0;
    if (suffix)
        end += strcmp(end + 1, "iB") == 0 ? 3 : 1;
    if (errno || *end || *size > (uint64_t)(INT64_MAX - 1) >> shift)
        return false;
    *size <<= shift;
    return *size >= (uint64_t)param->min && (param->max == 0 || *size <= (uint64_t)param->max);
}

static bool parse_real(const char *text, double *real)
{
    /* The application may have set a locale with a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *end;
    *real = strtod_l(text, &end, plain);
    freelocale(plain);
    return end != text && !*end && isfinite(*real);
}

static bool in_range(const struct weft_param *param, double number)
{
    return number >= (double)param->min && (param->max == 0 || number <= (double)param->max);
}

bool weft_value_parse(const struct weft_param *param, const char *text, bool upstream,
                      union weft_value *value)
{
    *value = (union weft_value){ .size = 0 };
    switch (param->type) {
    case WEFT_PARAM_BOOL:
        return parse_flag(text, upstream, &value->flag);
    case WEFT_PARAM_INT:
        return parse_integer(text, upstream, &value->integer) &&
               in_range(param, (double)value->integer);
    case WEFT_PARAM_SIZE:
        return parse_size(param, text, upstream, &value->size);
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
        [WEFT_PARAM_BOOL] = 1U << json_type_boolean,
        [WEFT_PARAM_INT] = 1U << json_type_int,
        [WEFT_PARAM_SIZE] = 1U << json_type_int | 1U << json_type_string,
        [WEFT_PARAM_REAL] = 1U << json_type_int | 1U << json_type_double,
        [WEFT_PARAM_TEXT] = 1U << json_type_string,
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

static json_object *real_json(double real)
{
    char shortest[32];
    snprintf(shortest, sizeof(shortest), "%.15g", real);
    char *comma = strchr(shortest, ',');
    if (comma)
        *comma = '.';
    return json_object_new_double_s(real, shortest);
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
        return real_json(value.real);
    case WEFT_PARAM_CHOICE:
        return choice_json(param->choices, value.choice);
    case WEFT_PARAM_LIST:
        return list_json(text);
    default:
        return json_object_new_string(text);
    }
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
