#include "config/schema.h"

#include "base/text.h"
#include "config/json.h"

static json_object *new_section(void)
{
    return json_tokener_parse("{\"type\":\"object\",\"additionalProperties\":false,"
                              "\"properties\":{}}");
}

static json_object *properties_of(json_object *section)
{
    return json_object_object_get(section, "properties");
}

static json_object *subsection(json_object *parent, const char *name)
{
    json_object *found = json_object_object_get(properties_of(parent), name);
    return found ? found : weft_json_put(properties_of(parent), name, new_section());
}

static json_object *param_schema(const struct weft_param *param);

static json_object *row_schema(const struct weft_param *columns)
{
    json_object *row = new_section();
    for (; columns->name; columns++)
        weft_json_put(properties_of(row), columns->name, param_schema(columns));
    return row;
}

static void add_limits(json_object *schema, const struct weft_param *param)
{
    static const struct weft_param list = { .type = WEFT_PARAM_LIST };
    char pattern[128] = "^([0-9]+([.][0-9]+)? ?([KkMmGgTt](iB?)?|B)?";

    if (param->type == WEFT_PARAM_INT || param->type == WEFT_PARAM_REAL ||
        param->type == WEFT_PARAM_SIZE)
        weft_json_put_int(schema, "minimum", param->min);
    if (param->max)
        weft_json_put_int(schema, "maximum", param->max);
    if (param->type == WEFT_PARAM_SIZE) {
        weft_append(pattern, sizeof(pattern), "%s%s)$", param->max ? "" : "|unlimited",
                    param->flags & WEFT_PARAM_MAY_BE_AUTO ? "|auto" : "");
        weft_json_put_text(schema, "pattern", pattern);
    }
    if (param->type == WEFT_PARAM_CHOICE)
        weft_json_put(schema, "enum",
                      weft_value_json(&list, param->choices, (union weft_value){ 0 }));
}

static json_object *param_schema(const struct weft_param *param)
{
    static const char *const types[] = {
        [WEFT_PARAM_BOOL] = "{\"type\":\"boolean\"}",
        [WEFT_PARAM_INT] = "{\"type\":\"integer\"}",
        [WEFT_PARAM_SIZE] = "{\"type\":[\"integer\",\"string\"]}",
        [WEFT_PARAM_REAL] = "{\"type\":\"number\"}",
        [WEFT_PARAM_TEXT] = "{\"type\":\"string\"}",
        [WEFT_PARAM_CHOICE] = "{\"type\":\"string\"}",
        [WEFT_PARAM_LIST] = "{\"type\":[\"array\",\"string\"],\"items\":{\"type\":\"string\"}}",
        [WEFT_PARAM_ROWS] = "{\"type\":\"object\"}",
    };
    json_object *schema = json_tokener_parse(types[param->type]);

    weft_json_put_text(schema, "description", param->help ? param->help : "");
    add_limits(schema, param);
    if (param->type == WEFT_PARAM_ROWS)
        weft_json_put(schema, "additionalProperties", row_schema(param->columns));
    weft_json_put(schema, "default", weft_default_json(param));
    return schema;
}

json_object *weft_schema(const struct weft_settings *settings, const char *kinds)
{
    json_object *root = new_section();
    char name[WEFT_MAX_KEY_BYTES];

    weft_json_put_text(root, "$schema", "http://json-schema.org/draft-07/schema#");
    weft_json_put_text(root, "title", "Weft configuration");
    weft_json_put(properties_of(root), "$schema", json_tokener_parse("{\"type\":\"string\"}"));
    weft_json_put_int(weft_json_put(properties_of(root), "version", json_object_new_object()),
                      "const", WEFT_CONFIG_VERSION);

    for (size_t i = 0; i < settings->all.count; i++) {
        const struct weft_setting *setting = &settings->all.items[i];
        const char *rest = setting->key;
        json_object *section = root;
        if (setting->is_cell)
            continue;
        while (weft_next_item(&rest, '.', name, sizeof(name)) && *rest)
            section = subsection(section, name);
        weft_json_put(properties_of(section), name, param_schema(setting->param));
    }

    /* One file serves a mixed cluster, so it may set up components that are not here. */
    while (weft_next_item(&kinds, ',', name, sizeof(name))) {
        bool is_here = json_object_object_get(properties_of(root), name) != NULL;
        weft_json_put(subsection(root, name), "additionalProperties",
                      json_tokener_parse(is_here ? "{\"type\":\"object\"}" : "true"));
    }
    return root;
}
