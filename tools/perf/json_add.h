#ifndef WEFT_PERF_JSON_ADD_H
#define WEFT_PERF_JSON_ADD_H

#include <json-c/json.h>

/** Add @p value to an object or, with no @p key, to an array, and return it. */
static inline json_object *json_add(json_object *parent, const char *key, json_object *value)
{
    if (key)
        json_object_object_add(parent, key, value);
    else
        json_object_array_add(parent, value);
    return value;
}

#endif
