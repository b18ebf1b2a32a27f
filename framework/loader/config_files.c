#include "loader/config_files.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "loader/discover.h"

#define MACHINE_DIRECTORY "/etc/weft"

static weft_status read_fragments(weft_entries *entries, const char *directory, bool *has_any)
{
    weft_paths files = { 0 };
    weft_status status = WEFT_OK;

    int error = weft_list_files(directory, ".json", &files);
    if (error && error != ENOENT && access(directory, F_OK) == 0)
        status = weft_fail(WEFT_INVALID_USAGE, error,
                           "%s: cannot list this directory of configuration files; check its mode",
                           directory);
    for (size_t i = 0; i < files.count && status == WEFT_OK; i++)
        status = weft_entries_add_file(entries, files.items[i], WEFT_ORIGIN_SYSTEM_FILE);
    *has_any |= files.count > 0;
    weft_paths_free(&files);
    return status;
}

static weft_status read_directory(weft_entries *entries, const char *directory, bool *has_any)
{
    char path[PATH_MAX];
    weft_status status = WEFT_OK;

    snprintf(path, sizeof(path), "%s/config.json", directory);
    *has_any = access(path, F_OK) == 0;
    if (*has_any)
        status = weft_entries_add_file(entries, path, WEFT_ORIGIN_SYSTEM_FILE);
    snprintf(path, sizeof(path), "%s/config.d", directory);
    return status == WEFT_OK ? read_fragments(entries, path, has_any) : status;
}

/* An installed tree may bring its own files, which then stand in for the machine's. */
weft_status weft_read_system_files(weft_entries *entries)
{
    char directory[PATH_MAX];
    bool has_any;

    weft_installed_path("../etc/weft", directory);
    weft_status status = read_directory(entries, directory, &has_any);
    if (status == WEFT_OK && !has_any && weft_find_in_site("etc/weft", directory))
        status = read_directory(entries, directory, &has_any);
    if (status == WEFT_OK && !has_any)
        status = read_directory(entries, MACHINE_DIRECTORY, &has_any);
    return status;
}

weft_status weft_read_named_files(weft_entries *entries, const char *paths)
{
    char path[PATH_MAX];
    weft_status status = WEFT_OK;

    if (paths && access(paths, F_OK) == 0) /* one file, whose name may have a colon */
        return weft_entries_add_file(entries, paths, WEFT_ORIGIN_FILE);
    while (paths && status == WEFT_OK && weft_next_item(&paths, ':', path, sizeof(path)))
        status = weft_entries_add_file(entries, path, WEFT_ORIGIN_FILE);
    return status;
}
