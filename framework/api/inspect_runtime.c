/* The calls of weft/inspect.h that need no communicator. */
#include <stdio.h>
#include <weft/inspect.h>

#include "base/log.h"
#include "base/text.h"
#include "config/json.h"
#include "config/schema.h"
#include "config/unused.h"
#include "select/algorithm_list.h"
#include "select/rule_check.h"

static json_object *describe_module(const struct weft_module *module)
{
    static const char *const states[] = {
        [WEFT_MODULE_LOADED] = "loaded",     [WEFT_MODULE_READY] = "ready",
        [WEFT_MODULE_BROKEN] = "broken",     [WEFT_MODULE_SHADOWED] = "shadowed",
        [WEFT_MODULE_EXCLUDED] = "excluded", [WEFT_MODULE_UNAVAILABLE] = "unavailable",
    };
    const struct weft_component *component = &module->component;
    bool declared = module->config != NULL;
    bool has_detail = module->state == WEFT_MODULE_READY && component->detail;
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "kind", weft_kinds[module->kind].name);
    weft_json_put_text(json, "name", module->name);
    weft_json_put(json, "priority", declared ? json_object_new_int64(module->priority) : NULL);
    weft_json_put_text(json, "state", states[module->state]);
    weft_json_put_text(json, "reason", module->reason);
    weft_json_put_text(json, "detail", has_detail ? component->detail(module->context) : NULL);
    weft_json_put_text(json, "summary", declared ? component->summary : NULL);
    weft_json_put_text(json, "path", module->path);
    return json;
}

static json_object *describe_param(const struct weft_param *param, const char *key,
                                   json_object *value)
{
    const char *aliases = param->aliases ? param->aliases : "";
    json_object *json = json_object_new_object();
    char text[WEFT_MAX_KEY_BYTES];

    weft_json_put_text(json, "key", key);
    weft_json_put(json, "value", value);
    json_object *list = weft_json_put(json, "aliases", json_object_new_array());
    while (weft_next_item(&aliases, ',', text, sizeof(text)))
        weft_json_push(list, json_object_new_string(text));
    weft_value_describe(param, text, sizeof(text));
    weft_json_put_text(json, "takes", text);
    weft_json_put(json, "same_on_all_ranks",
                  json_object_new_boolean(!!(param->flags & WEFT_PARAM_SAME_ON_ALL_RANKS)));
    weft_json_put_text(json, "help", param->help);
    return json;
}

static json_object *describe_setting(const struct weft_setting *setting)
{
    static const char *const origins[] = { "default", "system file", "file",
                                           "alias",   "environment", "api" };
    json_object *json =
        describe_param(setting->param, setting->key,
                       weft_value_json(setting->param, setting->text, setting->value));
    char variable[WEFT_MAX_KEY_BYTES + 8];

    weft_json_put_text(json, "origin", origins[setting->origin]);
    weft_json_put_text(json, "place", setting->place);
    weft_setting_variable(setting, variable);
    weft_json_put_text(json, "variable", variable);
    return json;
}

/* Its cells are listed as settings. The last of its rows is all zero. */
static json_object *describe_table(const struct weft_setting *setting)
{
    const struct weft_param *param = setting->param;
    json_object *json = describe_param(param, setting->key, NULL);

    json_object *list = weft_json_put(json, "rows", json_object_new_array());
    for (const char *row = setting->rows; *(const char *const *)row; row += param->row_size)
        weft_json_push(list, json_object_new_string(*(const char *const *)row));
    list = weft_json_put(json, "columns", json_object_new_array());
    for (const struct weft_param *column = param->columns; column->name; column++)
        weft_json_push(list, describe_param(column, column->name, weft_default_json(column)));
    return json;
}

static json_object *describe_unused(const struct weft_settings *settings)
{
    json_object *list = json_object_new_array();
    char advice[WEFT_ADVICE_BYTES];

    for (size_t i = 0; i < settings->nccl.count; i++) {
        const struct weft_nccl_variable *variable = &settings->nccl.items[i];
        if (!weft_variable_is_unused(settings, variable, advice))
            continue;
        json_object *json = weft_json_push(list, json_object_new_object());
        weft_json_put_text(json, "name", variable->name);
        weft_json_put_text(json, "value", variable->value);
        weft_json_put_text(json, "place", variable->place);
        weft_json_put_text(json, "advice", advice);
    }
    return list;
}

static json_object *describe_runtime(struct weft_runtime *runtime)
{
    json_object *root = json_object_new_object();

    weft_json_put_text(root, "version", WEFT_VERSION);
    json_object *problems = weft_json_put(root, "problems", json_object_new_array());
    for (enum weft_kind kind = 0; kind < WEFT_KINDS; kind++) {
        weft_runtime_open(runtime, kind);
        if (weft_runtime_require(runtime, kind) != WEFT_OK)
            weft_json_push(problems, json_object_new_string(weft_error_text()));
    }
    if (weft_algorithms_check_setting(runtime) != WEFT_OK)
        weft_json_push(problems, json_object_new_string(weft_error_text()));
    json_object *components = weft_json_put(root, "components", json_object_new_array());
    for (size_t i = 0; i < runtime->modules.count; i++)
        weft_json_push(components, describe_module(runtime->modules.items[i]));
    json_object *parameters = weft_json_put(root, "parameters", json_object_new_array());
    json_object *tables = weft_json_put(root, "tables", json_object_new_array());
    for (size_t i = 0; i < runtime->settings.all.count; i++) {
        const struct weft_setting *setting = &runtime->settings.all.items[i];
        if (setting->param->type == WEFT_PARAM_ROWS)
            weft_json_push(tables, describe_table(setting));
        else
            weft_json_push(parameters, describe_setting(setting));
    }
    weft_json_put(root, "unused_variables", describe_unused(&runtime->settings));
    return root;
}

weft_status weft_inspect_runtime(char **json)
{
    struct weft_runtime *runtime;

    if (!json)
        return weft_report_null(__func__, "json");
    weft_status status = weft_runtime_load(NULL, &runtime);
    if (status == WEFT_OK)
        status = weft_runtime_find_interfaces(runtime);
    if (status == WEFT_OK)
        status = weft_json_finish(describe_runtime(runtime), json);
    weft_runtime_free(runtime);
    return weft_report(status);
}

weft_status weft_get_nccl_variable(const char *name, char *value, size_t size)
{
    weft_nccl_variables variables = { 0 };

    if (!name || !value)
        return weft_report_null(__func__, "name or value");
    weft_status status = weft_nccl_variables_read(&variables);
    const struct weft_nccl_variable *found =
        status == WEFT_OK ? weft_nccl_variables_find(&variables, name) : NULL;
    if ((size_t)snprintf(value, size, "%s", found ? found->value : "") >= size)
        status = weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s must be under %zu bytes", name, size);
    weft_nccl_variables_free(&variables);
    return weft_report(status);
}

weft_status weft_inspect_schema(char **json)
{
    struct weft_runtime *runtime;

    if (!json)
        return weft_report_null(__func__, "json");
    weft_status status = weft_runtime_load_alone(NULL, &runtime);
    if (status == WEFT_OK)
        status = weft_json_finish(weft_schema(&runtime->settings, WEFT_KIND_SECTIONS), json);
    weft_runtime_free(runtime);
    return weft_report(status);
}

/* The file may be meant for other machines, so what is only lacking here warns. */
static weft_status open_as_a_job_would(struct weft_runtime *runtime)
{
    if (weft_runtime_find_interfaces(runtime) != WEFT_OK) {
        weft_log(WEFT_LOG_WARN, "on this machine, %s", weft_error_text());
        weft_status status = weft_list_interfaces("", AF_UNSPEC, runtime->interfaces,
                                                  &runtime->services.interface_count);
        if (status != WEFT_OK)
            return status;
    }
    for (enum weft_kind kind = 0; kind < WEFT_KINDS; kind++)
        weft_runtime_open(runtime, kind);
    for (size_t i = 0; i < runtime->modules.count; i++)
        if (runtime->modules.items[i]->has_bad_settings)
            return weft_fail(WEFT_INVALID_USAGE, 0, "%s",
                             weft_module_reason(runtime->modules.items[i]));
    for (enum weft_kind kind = 0; kind < WEFT_KINDS; kind++) {
        weft_status status = weft_runtime_check_selection(runtime, kind);
        if (status != WEFT_OK)
            return status;
        if (weft_runtime_require(runtime, kind) != WEFT_OK)
            weft_log(WEFT_LOG_WARN, "on this machine, %s", weft_error_text());
    }
    weft_status status = weft_algorithms_check_setting(runtime);
    return status == WEFT_OK ? weft_check_rules(runtime) : status;
}

weft_status weft_check_config(const char *path)
{
    struct weft_runtime *runtime;

    if (!path)
        return weft_report_null(__func__, "path");
    weft_status status = weft_runtime_load_alone(path, &runtime);
    if (status == WEFT_OK)
        status = open_as_a_job_would(runtime);
    weft_runtime_free(runtime);
    return weft_report(status);
}
