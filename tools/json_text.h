/* Reading the JSON of weft/inspect.h. */
#ifndef WEFT_TOOLS_JSON_TEXT_H
#define WEFT_TOOLS_JSON_TEXT_H

#include <json-c/json.h>
#include <stdbool.h>
#include <stdlib.h>
#include <weft/inspect.h>

/** A member as text; "" if it is null or absent. */
static inline const char *text_of(json_object *object, const char *key)
{
    json_object *member = json_object_object_get(object, key);
    return member ? json_object_get_string(member) : "";
}

static inline long number_of(json_object *object, const char *key)
{
    return json_object_get_int64(json_object_object_get(object, key));
}

static inline double real_of(json_object *object, const char *key)
{
    return json_object_get_double(json_object_object_get(object, key));
}

static inline bool flag_of(json_object *object, const char *key)
{
    return json_object_get_boolean(json_object_object_get(object, key));
}

static inline size_t length_of(json_object *object, const char *key)
{
    json_object *array = json_object_object_get(object, key);
    return array ? json_object_array_length(array) : 0;
}

/** An item of the array under @p key; NULL past its end. */
static inline json_object *item_of(json_object *object, const char *key, size_t index)
{
    json_object *array = json_object_object_get(object, key);
    return array ? json_object_array_get_idx(array, index) : NULL;
}

/** weft_inspect_comm(), to release with json_object_put(). NULL if that fails. */
static inline json_object *facts_of(weft_comm *comm)
{
    char *text = NULL;
    json_object *facts =
        weft_inspect_comm(comm, &text) == WEFT_OK ? json_tokener_parse(text) : NULL;

    free(text);
    return facts;
}

#endif
