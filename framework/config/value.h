/* One parameter's value: from text, to text, and into a component's configuration. */
#ifndef WEFT_CONFIG_VALUE_H
#define WEFT_CONFIG_VALUE_H

#include <json-c/json.h>
#include <weft/component.h>

#define WEFT_MAX_VALUE_BYTES 4096

/** Text and lists have no member: they stay as the text they were given in. */
union weft_value {
    bool flag;
    int64_t integer;
    uint64_t size;
    double real;
    int choice;
};

/** False if @p text is not a value of @p param. */
bool weft_value_parse(const struct weft_param *param, const char *text, union weft_value *value);

/** The text form of @p json. False if its JSON type does not suit @p param or it is too long. */
bool weft_value_text(const struct weft_param *param, json_object *json,
                     char text[WEFT_MAX_VALUE_BYTES]);

/** The value as a configuration file would give it. */
json_object *weft_value_json(const struct weft_param *param, const char *text,
                             union weft_value value);

json_object *weft_default_json(const struct weft_param *param);

/** What @p param takes, in words: "an integer from 1 to 8". */
void weft_value_describe(const struct weft_param *param, char *words, size_t size);

/** Write the field of @p config. A text field borrows @p text. */
void weft_value_store(const struct weft_param *param, const char *text, union weft_value value,
                      void *config);

#endif
