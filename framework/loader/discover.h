#ifndef WEFT_LOADER_DISCOVER_H
#define WEFT_LOADER_DISCOVER_H

#include <limits.h>

#include "base/array.h"
#include "loader/module.h"

typedef WEFT_ARRAY(struct weft_module *) weft_modules;
typedef WEFT_ARRAY(char *) weft_paths;

/**
 * Load the components in WEFT_COMPONENT_PATH, then in @p configured (joined by commas), then in the
 * installed directory, then in the site's. A file that cannot be used is listed too, with its
 * reason.
 */
weft_status weft_discover(const char *configured, weft_modules *modules);

/** The absolute path of @p relative under the directory that holds this library. */
void weft_installed_path(const char *relative, char path[PATH_MAX]);

/**
 * Whether @p relative exists under WEFT_SITE_PREFIX. That is the site's installation, as seen from
 * a copy of Weft that a package carries.
 */
bool weft_find_in_site(const char *relative, char path[PATH_MAX]);

/**
 * The paths of the files of @p directory that end in @p suffix and are not hidden, in the order of
 * their bytes. Returns 0 or an errno. The caller frees @p paths either way.
 */
int weft_list_files(const char *directory, const char *suffix, weft_paths *paths);

void weft_paths_free(weft_paths *paths);

#endif
