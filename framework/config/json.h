/* Building JSON. Every call accepts the NULL that a failed allocation left behind. */
#ifndef WEFT_CONFIG_JSON_H
#define WEFT_CONFIG_JSON_H

#include <json-c/json.h>
#include <weft/weft.h>

/** Takes @p value, and returns it borrowed. */
json_object *weft_json_put(json_object *object, const char *key, json_object *value);
json_object *weft_json_push(json_object *array, json_object *value);

void weft_json_put_text(json_object *object, const char *key, const char *text);
void weft_json_put_int(json_object *object, const char *key, int64_t number);

/** It is written as printf's @p format writes it, in any locale. */
json_object *weft_json_real(double real, const char *format);

/** Turn @p root into a string for the caller to free, and release it. */
weft_status weft_json_finish(json_object *root, char **text);

#endif
