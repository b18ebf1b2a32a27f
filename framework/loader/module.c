#include "loader/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <ltdl.h>
#include <pthread.h>
#include <stdio.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/c_locale.h>

#include "base/array.h"
#include "base/log.h"
#include "config/value.h"

#define MAX_PARAMS 1024

/* The sizes of the first version's structures: nothing older exists. */
#define FIRST_COMPONENT_SIZE (offsetof(struct weft_component, ops) + sizeof(void *))
#define FIRST_PARAM_SIZE (offsetof(struct weft_param, help) + sizeof(char *))

static pthread_mutex_t ltdl_lock = PTHREAD_MUTEX_INITIALIZER; /* its state is process-wide */

/* The dynamic loader maps a file that was cut short and then dies of SIGBUS. */
static bool is_truncated(int fd, off_t file_bytes)
{
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;

    if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(segment))
        return false; /* dlopen explains these */
    for (size_t i = 0; i < header.e_phnum; i++) {
        off_t at = (off_t)(header.e_phoff + i * sizeof(segment));
        if (pread(fd, &segment, sizeof(segment), at) != sizeof(segment) ||
            segment.p_offset + segment.p_filesz > (size_t)file_bytes)
            return true;
    }
    return false;
}

static weft_status check_file(const char *path)
{
    struct stat file;
    weft_status status = WEFT_OK;

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot read the file");
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        status = weft_fail(WEFT_INVALID_USAGE, 0, "not a regular file");
    else if (file.st_mode & S_IWOTH)
        status = weft_fail(WEFT_INVALID_USAGE, 0, "anyone may write to the file; chmod o-w it");
    else if (is_truncated(fd, file.st_size))
        status = weft_fail(WEFT_INVALID_USAGE, 0, "the file is truncated; install it again");
    close(fd);
    return status;
}

static weft_status find_descriptor(const char *path, const char *symbol, const void **descriptor)
{
    static bool initialized;
    weft_status status = WEFT_OK;
    lt_dlhandle handle = NULL;

    pthread_mutex_lock(&ltdl_lock);
    /* libltdl binds lazily and calls every failure "file not found"; this gets the true cause. */
    if (!dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
        status = weft_fail(WEFT_INVALID_USAGE, 0, "%s", dlerror());
    } else {
        initialized = initialized || lt_dlinit() == 0;
        handle = initialized ? lt_dlopen(path) : NULL;
        *descriptor = handle ? lt_dlsym(handle, symbol) : NULL;
        if (!handle)
            status = weft_fail(WEFT_SYSTEM_ERROR, 0, "libltdl: %s", lt_dlerror());
        else if (!*descriptor)
            status = weft_fail(WEFT_INVALID_USAGE, 0,
                               "it exports no %s; a component's file is named after it", symbol);
    }
    pthread_mutex_unlock(&ltdl_lock);
    return status;
}

static void copy_sized(void *ours, size_t our_size, const void *theirs)
{
    memcpy(ours, theirs, MIN(our_size, *(const size_t *)theirs));
}

static const struct weft_param *param_at(const struct weft_param *table, size_t size, size_t index)
{
    return (const struct weft_param *)((const char *)table + index * size);
}

static void free_params(const struct weft_param *params)
{
    for (const struct weft_param *param = params; param && param->name; param++)
        free_params(param->columns);
    free((void *)params);
}

static bool is_sound(const struct weft_param *param, size_t config_size, bool may_have_rows)
{
    static const size_t field_sizes[] = {
        [WEFT_PARAM_BOOL] = sizeof(bool),    [WEFT_PARAM_INT] = sizeof(int64_t),
        [WEFT_PARAM_SIZE] = sizeof(int64_t), [WEFT_PARAM_REAL] = sizeof(double),
        [WEFT_PARAM_TEXT] = sizeof(char *),  [WEFT_PARAM_CHOICE] = sizeof(int),
        [WEFT_PARAM_LIST] = sizeof(char *),  [WEFT_PARAM_ROWS] = sizeof(struct weft_rows),
    };
    union weft_value value;

    if ((size_t)param->type >= WEFT_LENGTH(field_sizes) || strcmp(param->name, "priority") == 0 ||
        param->offset + field_sizes[param->type] > config_size)
        return false;
    if (param->type == WEFT_PARAM_ROWS)
        return may_have_rows && param->columns && param->default_text &&
               param->row_size >= sizeof(char *);
    return (param->type != WEFT_PARAM_CHOICE || param->choices) &&
           weft_value_parse(param, param->default_text ? param->default_text : "", &value);
}

static weft_status copy_params(const struct weft_param *table, size_t param_size,
                               size_t config_size, bool may_have_rows, struct weft_param **copy)
{
    size_t count = 0;
    while (table && count < MAX_PARAMS && param_at(table, param_size, count)->name)
        count++;
    *copy = calloc(count + 1, sizeof(**copy));
    if (!*copy)
        return weft_fail_memory();

    for (size_t i = 0; i < count; i++) {
        struct weft_param param = { 0 };
        struct weft_param *columns = NULL;
        weft_status status = WEFT_OK;

        memcpy(&param, param_at(table, param_size, i), MIN(param_size, sizeof(param)));
        if (!is_sound(&param, config_size, may_have_rows))
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "its parameter \"%s\" has a bad name, type, offset or default",
                             param.name);
        if (param.type == WEFT_PARAM_ROWS)
            status = copy_params(param.columns, param_size, param.row_size, false, &columns);
        param.columns = columns;
        (*copy)[i] = param;
        if (status != WEFT_OK)
            return status;
    }
    return WEFT_OK;
}

static weft_status check_descriptor(const struct weft_module *module)
{
    const struct weft_kind_info *kind = &weft_kinds[module->kind];
    const struct weft_component *component = &module->component;

    if (component->abi != kind->abi)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "it was built for %s ABI %u, and this Weft has ABI %u; rebuild it",
                         kind->name, component->abi, kind->abi);
    if (component->size < FIRST_COMPONENT_SIZE || !component->open || !component->ops ||
        (component->params && component->param_size < FIRST_PARAM_SIZE))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "its descriptor lacks size, param_size, open or ops");
    if (!component->kind || strcmp(component->kind, kind->name) != 0 || !component->name ||
        strcmp(component->name, module->name) != 0)
        return weft_fail(WEFT_INVALID_USAGE, 0, "its descriptor's kind and name are not %s and %s",
                         kind->name, module->name);
    if (component->priority < 0 || component->priority > 1000)
        return weft_fail(WEFT_INVALID_USAGE, 0, "its priority is not from 0 to 1000");
    return WEFT_OK;
}

weft_status weft_module_load(struct weft_module *module)
{
    const struct weft_kind_info *kind = &weft_kinds[module->kind];
    const struct weft_component *component = &module->component;
    const void *descriptor = NULL;
    char symbol[96];

    snprintf(symbol, sizeof(symbol), "weft_component_%s_%s", kind->name, module->name);
    weft_status status = check_file(module->path);
    if (status == WEFT_OK)
        status = find_descriptor(module->path, symbol, &descriptor);
    if (status != WEFT_OK || !descriptor)
        return status;

    copy_sized(&module->component, sizeof(module->component), descriptor);
    status = check_descriptor(module);
    if (status != WEFT_OK)
        return status;
    copy_sized(&module->ops, kind->ops_size, component->ops);
    const char *missing = kind->missing_op(&module->ops);
    if (missing)
        return weft_fail(WEFT_INVALID_USAGE, 0, "it lacks the operation \"%s\" of %s ABI %u",
                         missing, kind->name, kind->abi);
    return copy_params(component->params, component->param_size, component->config_size, true,
                       &module->params);
}

static void close_if_open(const struct weft_module *module)
{
    if (module->state == WEFT_MODULE_READY && !module->is_assumed && module->component.close)
        module->component.close(module->context);
}

void weft_module_set_aside(struct weft_module *module, enum weft_module_state state)
{
    close_if_open(module);
    module->state = state;
    module->reason = strdup(weft_error_text());
}

const char *weft_module_reason(const struct weft_module *module)
{
    return module->reason ? module->reason : "";
}

const char *weft_module_architectures(const struct weft_module *module)
{
    bool tells =
        module->kind == WEFT_KIND_ACCEL && module->config && module->ops.accel.architectures;
    return tells ? module->ops.accel.architectures() : "";
}

bool weft_module_is_called(const struct weft_module *module, const char *name)
{
    WEFT_USE_C_LOCALE();
    const char *alias = module->state == WEFT_MODULE_BROKEN ? NULL : module->component.alias;
    return strcasecmp(module->name, name) == 0 || (alias && strcasecmp(alias, name) == 0);
}

void weft_module_free(struct weft_module *module)
{
    close_if_open(module);
    free_params(module->params);
    free(module->config);
    free(module->reason);
    free(module->path);
    free(module);
}
