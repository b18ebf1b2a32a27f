/* Applies the include and exclude lists of a runtime, and opens what they leave. */
#include "loader/runtime.h"

#include <stdio.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"

static const struct weft_setting *selection_of(const struct weft_runtime *runtime,
                                               enum weft_kind kind)
{
    char key[32];
    snprintf(key, sizeof(key), "%s.select", weft_kinds[kind].name);
    return weft_settings_find(&runtime->settings, key);
}

static bool takes_any_alias(const struct weft_setting *selection, const struct weft_module *module)
{
    return selection->origin == WEFT_ORIGIN_ALIAS && weft_module_is_called(module, WEFT_ANY_ALIAS);
}

static bool is_selected(const struct weft_setting *selection, const struct weft_module *module)
{
    const char *list = selection->text;
    bool excluding = *list == '^';
    char item[64];

    /* NCCL_NET names the network between hosts and says nothing of the way within one. */
    if (!*list || takes_any_alias(selection, module) ||
        (selection->origin == WEFT_ORIGIN_ALIAS && module->kind == WEFT_KIND_NET &&
         module->ops.net.within_host))
        return true;
    while (weft_next_item(&list, ',', item, sizeof(item)))
        if (weft_module_is_called(module, item + (item[0] == '^')))
            return !excluding;
    return excluding || weft_module_is_one_sided(module);
}

static void open_module(struct weft_runtime *runtime, struct weft_module *module)
{
    const struct weft_setting *selection = selection_of(runtime, module->kind);
    bool selected = is_selected(selection, module);

    if (module->state == WEFT_MODULE_BROKEN && selected)
        weft_log(WEFT_LOG_WARN, "skipping %s: %s", module->path, weft_module_reason(module));
    if (module->state != WEFT_MODULE_LOADED)
        return;
    if (!selected) {
        weft_fail(WEFT_INVALID_USAGE, 0, "%s is \"%s\" (%s)", selection->key, selection->text,
                  weft_setting_place(selection));
        weft_module_set_aside(module, WEFT_MODULE_EXCLUDED);
        return;
    }
    if (module->kind == WEFT_KIND_NET && module->ops.net.within_host && runtime->core.shm_disable) {
        weft_fail(WEFT_INVALID_USAGE, 0, "shm_disable is set (%s)",
                  weft_setting_place(weft_settings_find(&runtime->settings, "shm_disable")));
        weft_module_set_aside(module, WEFT_MODULE_EXCLUDED);
        return;
    }
    weft_status status = weft_runtime_open_module(runtime, module);
    if (status == WEFT_OK)
        return;
    weft_module_set_aside(module, WEFT_MODULE_UNAVAILABLE);
    module->has_bad_settings = status == WEFT_INVALID_ARGUMENT;
    /* Where its kind is optional, the job fails with this reason anyway. */
    weft_log(module->has_bad_settings && !weft_kinds[module->kind].optional ? WEFT_LOG_WARN
                                                                            : WEFT_LOG_INFO,
             "%s is unavailable: %s", module->path, weft_module_reason(module));
}

void weft_runtime_open(struct weft_runtime *runtime, enum weft_kind kind)
{
    for (size_t i = 0; i < runtime->modules.count; i++)
        if (runtime->modules.items[i]->kind == kind)
            open_module(runtime, runtime->modules.items[i]);
}

struct weft_module *weft_runtime_next(const struct weft_runtime *runtime, enum weft_kind kind,
                                      size_t *cursor)
{
    while (*cursor < runtime->modules.count) {
        struct weft_module *module = runtime->modules.items[(*cursor)++];
        if (module->kind == kind && module->state == WEFT_MODULE_READY)
            return module;
    }
    return NULL;
}

static weft_status require_named(const struct weft_runtime *runtime, enum weft_kind kind,
                                 const char *name, bool excluding)
{
    const struct weft_setting *selection = selection_of(runtime, kind);
    const struct weft_module *found = weft_runtime_find(runtime, kind, name);
    char present[256] = "";

    for (size_t i = 0; i < runtime->modules.count; i++) {
        const struct weft_module *module = runtime->modules.items[i];
        if (module->kind != kind || module->state == WEFT_MODULE_SHADOWED)
            continue;
        weft_append(present, sizeof(present), " %s", module->name);
        if (takes_any_alias(selection, module) && module->state == WEFT_MODULE_READY)
            return WEFT_OK;
    }
    if (excluding && !found)
        weft_log(WEFT_LOG_WARN, "%s (%s) leaves out \"%s\", which is not among those here:%s",
                 selection->key, weft_setting_place(selection), name, present);
    if (excluding)
        return WEFT_OK;
    if (!found && selection->origin == WEFT_ORIGIN_ALIAS)
        return weft_fail(
            WEFT_INVALID_USAGE, 0,
            "%s asks for \"%s\", which is neither among the nets here (%s) nor the "
            "name of a plugin that loads; give its library in NCCL_NET_PLUGIN, and see "
            "`weft info`",
            weft_setting_place(selection), name, present + (*present == ' '));
    if (!found)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "%s (%s) asks for \"%s\", which is not among those here:%s; correct it, "
                         "or add its directory to WEFT_COMPONENT_PATH",
                         selection->key, weft_setting_place(selection), name, present);
    /* One that the list names can be excluded only by shm_disable, which then wins. */
    if (found->state == WEFT_MODULE_READY || found->state == WEFT_MODULE_LOADED ||
        found->state == WEFT_MODULE_EXCLUDED)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0, "%s (%s) asks for \"%s\", but %s cannot be used: %s",
                     selection->key, weft_setting_place(selection), name, found->path,
                     weft_module_reason(found));
}

static weft_status require_any(const struct weft_runtime *runtime, enum weft_kind kind)
{
    char reasons[WEFT_MESSAGE_BYTES] = "";
    bool needed = !weft_kinds[kind].optional;
    size_t cursor = 0;

    for (const struct weft_module *module; (module = weft_runtime_next(runtime, kind, &cursor));)
        if (!weft_module_is_one_sided(module))
            return WEFT_OK;
    for (size_t i = 0; i < runtime->modules.count; i++) {
        const struct weft_module *module = runtime->modules.items[i];
        if (module->kind == kind && module->state != WEFT_MODULE_LOADED &&
            module->state != WEFT_MODULE_READY)
            weft_append(reasons, sizeof(reasons), "; %s: %s", module->name,
                        weft_module_reason(module));
        /* Going on without one that refused its settings would ignore them silently. */
        needed |= module->kind == kind && module->state == WEFT_MODULE_UNAVAILABLE;
    }
    if (!needed)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0, "no %s component can be used%s", weft_kinds[kind].name,
                     *reasons ? reasons : "; install Weft whole, or set WEFT_COMPONENT_PATH");
}

weft_status weft_runtime_check_selection(const struct weft_runtime *runtime, enum weft_kind kind)
{
    const struct weft_setting *selection = selection_of(runtime, kind);

    if (*selection->text != '^' && strchr(selection->text, '^'))
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "%s (%s) both includes and excludes; put one ^ in front, or none",
                         selection->key, weft_setting_place(selection));
    return WEFT_OK;
}

weft_status weft_runtime_require(const struct weft_runtime *runtime, enum weft_kind kind)
{
    const char *list = selection_of(runtime, kind)->text;
    bool excluding = *list == '^';
    char item[64];

    weft_status status = weft_runtime_check_selection(runtime, kind);
    while (status == WEFT_OK && weft_next_item(&list, ',', item, sizeof(item)))
        status = require_named(runtime, kind, item + (item[0] == '^'), excluding);
    return status == WEFT_OK ? require_any(runtime, kind) : status;
}

int weft_runtime_resolve_device(const struct weft_runtime *runtime, int device)
{
    const struct weft_setting *selection = selection_of(runtime, WEFT_KIND_ACCEL);
    bool is_named = *selection->text && *selection->text != '^';
    int found = WEFT_DEVICE_HOST;

    if (device >= 0 || device == WEFT_DEVICE_HOST)
        return device;
    for (size_t i = 0; i < runtime->modules.count && found < 0; i++) {
        const struct weft_module *module = runtime->modules.items[i];
        if (module->kind != WEFT_KIND_ACCEL || module->state != WEFT_MODULE_LOADED ||
            !is_selected(selection, module))
            continue;
        if (!module->ops.accel.gpu)
            return WEFT_DEVICE_HOST;
        found = module->ops.accel.gpu->current_device(module->config,
                                                      is_named || device == WEFT_DEVICE_DEFAULT);
        device = found < 0 && is_named ? 0 : device;
    }
    /* If only GPUs were asked for and there is none, opening one says why. */
    return found < 0 && device == 0 ? 0 : found;
}

/* A family's names differ only from their first digit on. */
const struct weft_module *weft_runtime_accel_for(const struct weft_runtime *runtime,
                                                 const char *arch)
{
    size_t family = strcspn(arch, "0123456789");
    char known[64];

    for (size_t i = 0; i < runtime->modules.count; i++) {
        const char *list = weft_module_architectures(runtime->modules.items[i]);
        while (weft_next_item(&list, ',', known, sizeof(known)))
            if (strncasecmp(known, arch, family) == 0)
                return runtime->modules.items[i];
    }
    return NULL;
}

weft_status weft_runtime_open_accel(struct weft_runtime *runtime, int device,
                                    struct weft_module **accel)
{
    *accel = NULL;
    device = runtime->services.device = weft_runtime_resolve_device(runtime, device);
    for (size_t i = 0; i < runtime->modules.count && !*accel; i++) {
        struct weft_module *module = runtime->modules.items[i];
        if (module->kind != WEFT_KIND_ACCEL || (module->state == WEFT_MODULE_LOADED &&
                                                (device >= 0) != (module->ops.accel.gpu != NULL)))
            continue;
        open_module(runtime, module);
        *accel = module->state == WEFT_MODULE_READY ? module : NULL;
    }
    weft_status status = *accel ? WEFT_OK : weft_runtime_require(runtime, WEFT_KIND_ACCEL);
    if (status != WEFT_OK)
        return device >= 0 ? weft_while(status, "cannot use GPU %d", device) : status;
    return weft_runtime_require(runtime, WEFT_KIND_ACCEL);
}
