/* Finds the keys and variables that no parameter claimed, and what their author meant. */
#include "config/settings.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "config/unused.h"

/* Read before there are settings, or by the weft command or the PyTorch package. */
static const char other_variables[] =
    "WEFT_CONFIG,WEFT_COMPONENT_PATH,WEFT_SITE_PREFIX,WEFT_JOB_SECRET,WEFT_AS_GLOO";

static bool is_listed(const char *list, const char *name, size_t length)
{
    char item[64];
    while (weft_next_item(&list, ',', item, sizeof(item)))
        if (strlen(item) == length && strncasecmp(item, name, length) == 0)
            return true;
    return false;
}

static bool is_section(const struct weft_settings *settings, const char *key)
{
    for (size_t i = 0; i < settings->all.count; i++) {
        const struct weft_setting *setting = &settings->all.items[i];
        if (weft_key_is_under(setting->key, key) || strcasecmp(setting->key, key) == 0)
            return true;
    }
    return false;
}

/* Offers every key and every section that holds one. */
static void find_nearest_key(const struct weft_settings *settings, struct weft_nearest *nearest)
{
    for (size_t i = 0; i < settings->all.count; i++) {
        char key[WEFT_MAX_KEY_BYTES];
        snprintf(key, sizeof(key), "%s", settings->all.items[i].key);
        for (char *dot = key + strlen(key); dot; dot = strrchr(key, '.')) {
            *dot = '\0';
            weft_nearest_offer(nearest, key);
        }
    }
}

static weft_status audit_version(const struct weft_entry *entry)
{
    if (!json_object_is_type(entry->value, json_type_boolean) &&
        json_object_get_double(entry->value) == WEFT_CONFIG_VERSION)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "%s: version is %.40s, but this Weft reads format %d; upgrade Weft or correct "
                     "the file",
                     entry->place,
                     json_object_to_json_string_ext(entry->value, JSON_C_TO_STRING_NOSLASHESCAPE),
                     WEFT_CONFIG_VERSION);
}

static bool names_component(const struct weft_entry *entry, const char *kinds)
{
    const char *dot = strchrnul(entry->key, '.');
    return json_object_is_type(entry->value, json_type_object) &&
           is_listed(kinds, entry->key, (size_t)(dot - entry->key)) &&
           (!*dot || !strchr(dot + 1, '.'));
}

static weft_status audit_entries(const struct weft_settings *settings, const char *kinds)
{
    const char *absent = NULL; /* the component whose members are being passed over */

    for (size_t i = 0; i < settings->entries.count; i++) {
        const struct weft_entry *entry = &settings->entries.items[i];
        struct weft_nearest nearest = { .wanted = entry->key };

        if (entry->used || (absent && weft_key_is_under(entry->key, absent)) ||
            strcasecmp(entry->key, "$schema") == 0)
            continue;
        if (strcasecmp(entry->key, "version") == 0) {
            if (audit_version(entry) != WEFT_OK)
                return WEFT_INVALID_USAGE;
        } else if (is_section(settings, entry->key)) {
            if (!json_object_is_type(entry->value, json_type_object))
                return weft_fail(
                    WEFT_INVALID_USAGE, 0, "%s: %s must be an object, not %.80s", entry->place,
                    entry->key,
                    json_object_to_json_string_ext(entry->value, JSON_C_TO_STRING_NOSLASHESCAPE));
        } else {
            find_nearest_key(settings, &nearest);
            if (!names_component(entry, kinds))
                return weft_fail(WEFT_INVALID_USAGE, 0,
                                 "%s: unknown key \"%s\"; the nearest valid name is \"%s\"",
                                 entry->place, entry->key, nearest.name);
            weft_log(WEFT_LOG_WARN,
                     "%s: this machine has no component \"%s\", so its settings are unused; the "
                     "nearest valid name is \"%s\"",
                     entry->place, entry->key, nearest.name);
            absent = entry->key;
        }
    }
    return WEFT_OK;
}

static void audit_variable(const struct weft_settings *settings, const char *assignment)
{
    char name[WEFT_MAX_KEY_BYTES + 8];
    char known[WEFT_MAX_KEY_BYTES + 8];
    struct weft_nearest nearest = { .wanted = name };

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(assignment, "="), assignment);
    for (const char *list = other_variables; weft_next_item(&list, ',', known, sizeof(known));) {
        if (strcmp(known, name) == 0)
            return;
        weft_nearest_offer(&nearest, known);
    }
    for (size_t i = 0; i < settings->all.count; i++) {
        weft_variable_of(settings->all.items[i].key, known);
        if (strcmp(known, name) == 0)
            return;
        weft_setting_variable(&settings->all.items[i], known);
        if (strcmp(known, name) == 0)
            return;
        weft_nearest_offer(&nearest, known);
    }
    weft_log(WEFT_LOG_WARN,
             "%s is not a setting of any component here, so it is unused; the nearest valid name "
             "is %s",
             name, nearest.name);
}

weft_status weft_settings_audit(const struct weft_settings *settings, const char *kinds)
{
    for (char **variable = environ; settings->use_environment && variable && *variable; variable++)
        if (strncmp(*variable, "WEFT_", strlen("WEFT_")) == 0)
            audit_variable(settings, *variable);
    weft_log_unused_variables(settings);
    return audit_entries(settings, kinds);
}
