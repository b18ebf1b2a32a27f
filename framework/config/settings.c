#include "config/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <weft/c_locale.h>

#include "base/log.h"
#include "base/text.h"
#include "config/alias.h"

void weft_variable_of(const char *key, char variable[WEFT_MAX_KEY_BYTES + 8])
{
    WEFT_USE_C_LOCALE();
    snprintf(variable, WEFT_MAX_KEY_BYTES + 8, "WEFT_%s", key);
    for (char *c = variable; *c; c++)
        *c = (char)(isalnum((unsigned char)*c) ? toupper((unsigned char)*c) : '_');
}

void weft_setting_variable(const struct weft_setting *setting,
                           char variable[WEFT_MAX_KEY_BYTES + 8])
{
    weft_variable_of(setting->key, variable);
    if (setting->param->flags & WEFT_PARAM_NAMES_SECTION)
        variable[strlen(variable) - strlen(setting->param->name) - 1] = '\0';
}

bool weft_key_is_under(const char *key, const char *section)
{
    size_t length = strlen(section);
    return strncasecmp(key, section, length) == 0 && key[length] == '.';
}

const struct weft_setting *weft_settings_find(const struct weft_settings *settings, const char *key)
{
    for (size_t i = 0; i < settings->all.count; i++)
        if (strcmp(settings->all.items[i].key, key) == 0)
            return &settings->all.items[i];
    return NULL;
}

const char *weft_setting_place(const struct weft_setting *setting)
{
    return setting->place ? setting->place : "the default";
}

static weft_status refuse(const struct weft_setting *setting, const char *place, const char *given)
{
    char wanted[256];
    weft_value_describe(setting->param, wanted, sizeof(wanted));
    return weft_fail(WEFT_INVALID_USAGE, 0, "%s: %s must be %s, not %.80s", place, setting->key,
                     wanted, given);
}

/* A value that loses to a later origin is still checked, so that a fault cannot lie in wait. */
static weft_status offer(struct weft_setting *setting, const char *text, enum weft_origin origin,
                         const char *place)
{
    union weft_value value;
    char quoted[96];

    if (!weft_value_parse(setting->param, text, &value)) {
        snprintf(quoted, sizeof(quoted), "\"%.76s\"", text);
        return refuse(setting, place, quoted);
    }
    if (origin < setting->origin)
        return WEFT_OK;
    free(setting->text);
    free(setting->place);
    setting->text = strdup(text);
    setting->place = origin == WEFT_ORIGIN_DEFAULT ? NULL : strdup(place);
    setting->value = value;
    setting->origin = origin;
    bool complete = setting->text && (setting->place || origin == WEFT_ORIGIN_DEFAULT);
    return complete ? WEFT_OK : weft_fail_memory();
}

static weft_status offer_entries(struct weft_settings *settings, struct weft_setting *setting)
{
    char text[WEFT_MAX_VALUE_BYTES];
    weft_status status = WEFT_OK;

    for (size_t i = 0; i < settings->entries.count && status == WEFT_OK; i++) {
        struct weft_entry *entry = &settings->entries.items[i];
        if (strcasecmp(entry->key, setting->key) != 0)
            continue;
        entry->used = true;
        if (!weft_value_text(setting->param, entry->value, text))
            return refuse(
                setting, entry->place,
                json_object_to_json_string_ext(entry->value, JSON_C_TO_STRING_NOSLASHESCAPE));
        status = offer(setting, text, entry->origin, entry->place);
    }
    return status;
}

/* An empty variable counts as unset, as it does in most job scripts. */
static const char *variable_value(const struct weft_settings *settings, const char *variable)
{
    const char *value = settings->use_environment ? secure_getenv(variable) : NULL;
    return value && *value ? value : NULL;
}

static weft_status offer_alias(const struct weft_settings *settings, struct weft_setting *setting)
{
    const char *aliases = setting->param->aliases ? setting->param->aliases : "";
    const struct weft_nccl_variable *given = NULL;
    char text[WEFT_MAX_VALUE_BYTES + 1];

    while (!given && weft_next_item(&aliases, ',', text, sizeof(text)))
        given = weft_nccl_variables_find(&settings->nccl, text);
    if (!given || (given->in_file && setting->origin >= WEFT_ORIGIN_FILE) ||
        !weft_alias_translate(setting->param, given, text))
        return WEFT_OK;
    weft_status status = offer(setting, text, WEFT_ORIGIN_ALIAS, given->place);
    if (status != WEFT_INVALID_USAGE)
        return status;
    weft_log(WEFT_LOG_WARN, "%s; ignoring it", weft_error_text());
    return WEFT_OK;
}

static weft_status offer_variable(const struct weft_settings *settings,
                                  struct weft_setting *setting)
{
    char variable[WEFT_MAX_KEY_BYTES + 8];

    weft_setting_variable(setting, variable);
    const char *value = variable_value(settings, variable);
    if (!value) {
        weft_variable_of(setting->key, variable);
        value = variable_value(settings, variable);
    }
    return value ? offer(setting, value, WEFT_ORIGIN_ENVIRONMENT, variable) : WEFT_OK;
}

static struct weft_setting *add_setting(struct weft_settings *settings, const char *section,
                                        const struct weft_param *param)
{
    if (!WEFT_RESERVE(settings->all, 1))
        return NULL;
    char *key = weft_format("%s%s%s", section, *section ? "." : "", param->name);
    if (!key)
        return NULL;
    settings->all.items[settings->all.count] = (struct weft_setting){ .key = key, .param = param };
    return &settings->all.items[settings->all.count++];
}

static weft_status resolve(struct weft_settings *settings, struct weft_setting *setting,
                           void *config)
{
    const char *fallback = setting->param->default_text ? setting->param->default_text : "";
    weft_status status = offer(setting, fallback, WEFT_ORIGIN_DEFAULT, "the component's default");

    if (status == WEFT_OK)
        status = offer_entries(settings, setting);
    if (status == WEFT_OK)
        status = offer_alias(settings, setting);
    if (status == WEFT_OK)
        status = offer_variable(settings, setting);
    if (status == WEFT_OK)
        weft_value_store(setting->param, setting->text, setting->value, config);
    return status;
}

/* The entry that first names a row of @p key, which then lends the row its name. */
static bool starts_row(const weft_entries *entries, size_t index, const char *key)
{
    const struct weft_entry *entry = &entries->items[index];
    if (!weft_key_is_under(entry->key, key) || strchr(entry->key + strlen(key) + 1, '.'))
        return false;
    for (size_t i = 0; i < index; i++)
        if (strcasecmp(entries->items[i].key, entry->key) == 0)
            return false;
    return true;
}

static weft_status resolve_rows(struct weft_settings *settings, struct weft_setting *setting,
                                void *config)
{
    const struct weft_param *param = setting->param;
    const char *key = setting->key;
    weft_entries *entries = &settings->entries;
    char variable[WEFT_MAX_KEY_BYTES + 8];

    weft_variable_of(key, variable);
    const char *edits = variable_value(settings, variable);
    weft_status status = weft_entries_add_text(entries, param->default_text, "the default", key,
                                               WEFT_ORIGIN_DEFAULT);
    if (status == WEFT_OK && edits)
        status = weft_entries_add_text(entries, edits, variable, key, WEFT_ORIGIN_ENVIRONMENT);
    if (status != WEFT_OK)
        return status;

    struct weft_rows rows = { 0 };
    for (size_t i = 0; i < entries->count; i++)
        rows.count += starts_row(entries, i, key);
    char *row = calloc(rows.count + 1, param->row_size);
    if (!row)
        return weft_fail_memory();
    rows.rows = setting->rows = row;
    memcpy((char *)config + param->offset, &rows, sizeof(rows));

    size_t first_cell = settings->all.count;
    for (size_t i = 0; i < entries->count && status == WEFT_OK; i++) {
        if (!starts_row(entries, i, key))
            continue;
        const char *name = entries->items[i].key + strlen(key) + 1;
        memcpy(row, &name, sizeof(name));
        status = weft_settings_declare(settings, entries->items[i].key, param->columns, row);
        row += param->row_size;
    }
    for (size_t i = first_cell; i < settings->all.count; i++)
        settings->all.items[i].is_cell = true;
    return status;
}

weft_status weft_settings_declare(struct weft_settings *settings, const char *section,
                                  const struct weft_param *params, void *config)
{
    weft_status status = WEFT_OK;

    for (const struct weft_param *param = params; param->name && status == WEFT_OK; param++) {
        struct weft_setting *setting = add_setting(settings, section, param);
        if (!setting)
            return weft_fail_memory();
        status = param->type == WEFT_PARAM_ROWS ? resolve_rows(settings, setting, config)
                                                : resolve(settings, setting, config);
    }
    return status;
}

void weft_settings_free(struct weft_settings *settings)
{
    for (size_t i = 0; i < settings->all.count; i++) {
        struct weft_setting *setting = &settings->all.items[i];
        free(setting->key);
        free(setting->text);
        free(setting->place);
        free(setting->rows);
    }
    free(settings->all.items);
    weft_entries_free(&settings->entries);
    weft_nccl_variables_free(&settings->nccl);
}
