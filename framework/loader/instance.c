#include <weft/instance.h>

#include "base/log.h"
#include "loader/runtime.h"

struct held_instance {
    struct weft_instance public;
    struct weft_runtime *runtime;
};

static weft_status open_best(struct weft_runtime *runtime, enum weft_kind kind,
                             struct weft_module **best)
{
    size_t cursor = 0;

    weft_runtime_open(runtime, kind);
    for (struct weft_module *each; (each = weft_runtime_next(runtime, kind, &cursor));)
        if (!*best || (kind == WEFT_KIND_NET && (*best)->ops.net.within_host))
            *best = each;
    return weft_runtime_require(runtime, kind);
}

static weft_status open_named(struct weft_runtime *runtime, enum weft_kind kind, const char *name,
                              struct weft_module **named)
{
    struct weft_module *module = weft_runtime_find(runtime, kind, name);

    if (!module)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "there is no %s component \"%s\"; `weft info` lists those here",
                         weft_kinds[kind].name, name);
    if (module->state != WEFT_MODULE_LOADED)
        return weft_fail(WEFT_INVALID_USAGE, 0, "%s cannot be used: %s", module->path,
                         weft_module_reason(module));

    *named = module;
    weft_status status = weft_runtime_open_module(runtime, module);
    return status == WEFT_OK ? WEFT_OK : weft_while(status, "%s declined to open", module->path);
}

weft_status weft_instance_open(const char *kind, const char *name, const char *settings,
                               struct weft_instance **instance)
{
    struct weft_module *module = NULL;
    enum weft_kind index = 0;

    if (!kind || !instance)
        return weft_report_null(__func__, "kind or instance");
    *instance = NULL;
    while (index < WEFT_KINDS && strcmp(weft_kinds[index].name, kind) != 0)
        index++;
    if (index == WEFT_KINDS)
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0, "\"%s\" is not a kind; they are %s",
                                     kind, WEFT_KIND_SECTIONS));
    struct held_instance *held = calloc(1, sizeof(*held));
    if (!held)
        return weft_report(weft_fail_memory());

    weft_status status = weft_runtime_load(settings, &held->runtime);
    if (status == WEFT_OK)
        status = weft_runtime_find_interfaces(held->runtime);
    if (status == WEFT_OK)
        status = name ? open_named(held->runtime, index, name, &module)
                      : open_best(held->runtime, index, &module);
    if (status != WEFT_OK || !module) {
        weft_instance_close(&held->public);
        return weft_report(status);
    }
    held->public = (struct weft_instance){ sizeof(held->public), &module->component, &module->ops,
                                           module->context, module->path };
    *instance = &held->public;
    return WEFT_OK;
}

void weft_instance_close(struct weft_instance *instance)
{
    struct held_instance *held = (struct held_instance *)instance;

    if (held)
        weft_runtime_free(held->runtime);
    free(held);
}
