#ifndef WEFT_CONFIG_SCHEMA_H
#define WEFT_CONFIG_SCHEMA_H

#include "config/settings.h"

/** The JSON Schema of files for these settings; @p kinds as in weft_settings_audit(). */
json_object *weft_schema(const struct weft_settings *settings, const char *kinds);

#endif
