/* Reads JSON configuration into a flat list of dotted keys, each with the place it came from. */
#ifndef WEFT_CONFIG_DOCUMENT_H
#define WEFT_CONFIG_DOCUMENT_H

#include <json-c/json.h>
#include <weft/weft.h>

#include "base/array.h"

#define WEFT_MAX_CONFIG_BYTES (1 << 20)
#define WEFT_MAX_CONFIG_DEPTH 16
#define WEFT_MAX_CONFIG_KEYS 4096
#define WEFT_MAX_KEY_BYTES 256

/** Later wins, except that an alias from nccl.conf loses to WEFT_ORIGIN_FILE. */
enum weft_origin {
    WEFT_ORIGIN_DEFAULT,
    WEFT_ORIGIN_SYSTEM_FILE,
    WEFT_ORIGIN_FILE,
    WEFT_ORIGIN_ALIAS,
    WEFT_ORIGIN_ENVIRONMENT,
    WEFT_ORIGIN_API,
};

struct weft_entry {
    char *key;
    char *place; /* "FILE:LINE" */
    json_object *value;
    enum weft_origin origin;
    bool used;
};

/** Objects have entries too, each ahead of its members'. */
typedef WEFT_ARRAY(struct weft_entry) weft_entries;

/** Add the members of the object in @p text, their keys under @p prefix unless that is empty. */
weft_status weft_entries_add_text(weft_entries *entries, const char *text, const char *name,
                                  const char *prefix, enum weft_origin origin);

weft_status weft_entries_add_file(weft_entries *entries, const char *path, enum weft_origin origin);

/** A configuration file's whole text, for the caller to free if this succeeds. */
weft_status weft_read_text_file(const char *path, char **text);

/** The length of the one that @p text starts with, or 0. */
static inline size_t weft_byte_order_mark(const char *text)
{
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

void weft_entries_free(weft_entries *entries);

#endif
