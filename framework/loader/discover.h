#ifndef WEFT_LOADER_DISCOVER_H
#define WEFT_LOADER_DISCOVER_H

#include <limits.h>

#include "base/array.h"
#include "loader/module.h"

typedef WEFT_ARRAY(struct weft_module *) weft_modules;

/**
 * Load the components in WEFT_COMPONENT_PATH, then in @p configured (joined by commas), then in the
 * installed directory, then in the site's. A file that cannot be used is listed too, with its
 * reason.
 */
weft_status weft_discover(const char *configured, weft_modules *modules);

/** The absolute path of @p relative under the directory that holds this library. */
char *weft_installed_path(const char *relative);

/**
 * Whether @p relative exists under WEFT_SITE_PREFIX. That is the site's installation, as seen from
 * a copy of Weft that a package carries.
 */
bool weft_find_in_site(const char *relative, char path[PATH_MAX]);

#endif
