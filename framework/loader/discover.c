#include "loader/discover.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

static char library_directory[PATH_MAX];

/* At load time, because the loader's path may be relative to a directory that is left later. */
__attribute__((constructor)) static void find_library_directory(void)
{
    Dl_info self;
    if (dladdr(library_directory, &self) && realpath(self.dli_fname, library_directory))
        *strrchr(library_directory, '/') = '\0';
    else
        strcpy(library_directory, "/usr/lib");
}

void weft_installed_path(const char *relative, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s", library_directory, relative);
}

bool weft_find_in_site(const char *relative, char path[PATH_MAX])
{
    const char *prefix = secure_getenv("WEFT_SITE_PREFIX");

    return prefix && *prefix && snprintf(path, PATH_MAX, "%s/%s", prefix, relative) < PATH_MAX &&
           access(path, F_OK) == 0;
}

static int by_bytes(const void *left, const void *right)
{
    return strcmp(*(char *const *)left,
                  *(char *const *)right); /* not by locale: ranks must agree */
}

int weft_list_files(const char *directory, const char *suffix, weft_paths *paths)
{
    DIR *entries = opendir(directory);
    int error = 0;

    if (!entries)
        return errno;
    for (const struct dirent *entry; !error && (entry = readdir(entries));) {
        const char *extension = strrchr(entry->d_name, '.');
        if (entry->d_name[0] == '.' || !extension || strcmp(extension, suffix) != 0)
            continue;
        char *path =
            WEFT_RESERVE(*paths, 1) ? weft_format("%s/%s", directory, entry->d_name) : NULL;
        if (path)
            paths->items[paths->count++] = path;
        else
            error = ENOMEM;
    }
    closedir(entries);
    if (paths->count)
        qsort((void *)paths->items, paths->count, sizeof(char *), by_bytes);
    return error;
}

void weft_paths_free(weft_paths *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        free(paths->items[i]);
    free((void *)paths->items);
}

static bool parse_file_name(const char *file, struct weft_module *module)
{
    for (module->kind = 0; module->kind < WEFT_KINDS; module->kind++) {
        size_t skip = strlen(weft_kinds[module->kind].name);
        if (strncmp(file, weft_kinds[module->kind].name, skip) != 0 || file[skip] != '_')
            continue;
        const char *name = file + skip + 1;
        size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
        snprintf(module->name, sizeof(module->name), "%.*s", (int)length, name);
        return length > 0 && length < sizeof(module->name) && strcmp(name + length, ".so") == 0;
    }
    return false;
}

static const struct weft_module *loaded_twin(const weft_modules *modules,
                                             const struct weft_module *module)
{
    for (size_t i = 0; i < modules->count; i++) {
        const struct weft_module *other = modules->items[i];
        if (other->state == WEFT_MODULE_LOADED && other->kind == module->kind &&
            strcmp(other->name, module->name) == 0)
            return other;
    }
    return NULL;
}

static weft_status add_file(const char *path, weft_modules *modules)
{
    struct weft_module *module = calloc(1, sizeof(*module));
    if (!module)
        return weft_fail_memory();
    module->path = strdup(path);
    if (!module->path || !WEFT_RESERVE(*modules, 1)) {
        weft_module_free(module);
        return weft_fail_memory();
    }
    if (!parse_file_name(strrchr(path, '/') + 1, module)) {
        weft_log(WEFT_LOG_WARN, "skipping %s: a component's file is KIND_NAME.so, like net_x.so",
                 module->path);
        weft_module_free(module);
        return WEFT_OK;
    }

    const struct weft_module *twin = loaded_twin(modules, module);
    if (twin) {
        weft_fail(WEFT_INVALID_USAGE, 0, "%s comes first", twin->path);
        weft_module_set_aside(module, WEFT_MODULE_SHADOWED);
    } else if (weft_module_load(module) != WEFT_OK) {
        weft_module_set_aside(module, WEFT_MODULE_BROKEN);
    }
    modules->items[modules->count++] = module;
    return WEFT_OK;
}

static const char *directory_fault(const char *directory)
{
    struct stat status;
    if (directory[0] != '/')
        return "it is relative to the working directory; give an absolute path";
    if (stat(directory, &status) != 0)
        return strerror(errno);
    if ((status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
        return "anyone may replace its files; chmod o-w it";
    return NULL;
}

static weft_status add_directory(const char *directory, weft_modules *modules)
{
    weft_paths files = { 0 };
    weft_status status = WEFT_OK;

    const char *fault = directory_fault(directory);
    int error = fault ? 0 : weft_list_files(directory, ".so", &files);
    if (error == ENOMEM)
        status = weft_fail_memory();
    else if (fault || error)
        weft_log(WEFT_LOG_WARN, "not searching %s for components: %s", directory,
                 fault ? fault : strerror(error));
    for (size_t i = 0; i < files.count && status == WEFT_OK; i++)
        status = add_file(files.items[i], modules);
    weft_paths_free(&files);
    return status;
}

/* A place is a directory, or the one file of a directory that is wanted. */
static weft_status add_place(const char *place, weft_modules *modules)
{
    char directory[PATH_MAX];
    struct stat status;

    if (place[0] != '/' || stat(place, &status) != 0 || !S_ISREG(status.st_mode))
        return add_directory(place, modules);
    const char *slash = strrchr(place, '/');
    snprintf(directory, sizeof(directory), "%.*s", (int)(slash - place), place);
    const char *fault = directory_fault(*directory ? directory : "/");
    if (!fault)
        return add_file(place, modules);
    weft_log(WEFT_LOG_WARN, "not loading %s from %s: %s", slash + 1, directory, fault);
    return WEFT_OK;
}

static weft_status add_directories(const char *list, char separator, weft_modules *modules)
{
    char directory[PATH_MAX];
    weft_status status = WEFT_OK;

    while (status == WEFT_OK && list &&
           weft_next_item(&list, separator, directory, sizeof(directory)))
        status = add_place(directory, modules);
    return status;
}

weft_status weft_discover(const char *configured, weft_modules *modules)
{
    char of_site[PATH_MAX];
    char installed[PATH_MAX];

    weft_installed_path("weft", installed);
    weft_status status = add_directories(secure_getenv("WEFT_COMPONENT_PATH"), ':', modules);
    if (status == WEFT_OK)
        status = add_directories(configured, ',', modules);
    if (status == WEFT_OK)
        status = add_directory(installed, modules);
    if (status == WEFT_OK && weft_find_in_site("lib/weft", of_site))
        status = add_directory(of_site, modules);
    return status;
}
