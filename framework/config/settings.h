/*
 * The value of every parameter, and where it came from. Read the documents, declare each table of
 * parameters, then audit what no table claimed.
 */
#ifndef WEFT_CONFIG_SETTINGS_H
#define WEFT_CONFIG_SETTINGS_H

#include "config/document.h"
#include "config/nccl_conf.h"
#include "config/value.h"

#define WEFT_CONFIG_VERSION 1

/* For the core's own tables: the parameter's variable is also the one of its whole section. */
#define WEFT_PARAM_NAMES_SECTION (1U << 31)

struct weft_setting {
    char *key;
    const struct weft_param *param;
    bool is_cell; /* of a row, whose parameter has a setting too */
    char *text;
    union weft_value value;
    enum weft_origin origin;
    char *place; /* the file and line, or the variable; NULL for a default */
    void *rows;  /* what a parameter of rows points its field at */
};

/** All zero is empty. */
struct weft_settings {
    bool use_environment;
    weft_entries entries;
    weft_nccl_variables nccl; /* for the aliases of later declarations */
    WEFT_ARRAY(struct weft_setting) all;
};

/** Resolve @p params under "@p section." and fill @p config, which borrows from @p settings. */
weft_status weft_settings_declare(struct weft_settings *settings, const char *section,
                                  const struct weft_param *params, void *config);

/**
 * Refuse unknown keys and warn of unknown WEFT_ variables. @p kinds lists, joined by commas, the
 * sections whose objects are components: one that was not declared only draws a warning.
 */
weft_status weft_settings_audit(const struct weft_settings *settings, const char *kinds);

/** Valid until the next declaration. NULL if there is no such key. */
const struct weft_setting *weft_settings_find(const struct weft_settings *settings,
                                              const char *key);

/** Where the value was given, for a message. */
const char *weft_setting_place(const struct weft_setting *setting);

/** "wait.init_timeout" gives WEFT_WAIT_INIT_TIMEOUT. */
void weft_variable_of(const char *key, char variable[WEFT_MAX_KEY_BYTES + 8]);

/** The variable that a setting is documented under. */
void weft_setting_variable(const struct weft_setting *setting,
                           char variable[WEFT_MAX_KEY_BYTES + 8]);

/** Whether @p key is a member of @p section, at any depth. */
bool weft_key_is_under(const char *key, const char *section);

void weft_settings_free(struct weft_settings *settings);

#endif
