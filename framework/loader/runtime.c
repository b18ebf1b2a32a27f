#include "loader/runtime.h"

#include <stdio.h>
#include <weft/c_locale.h>

#include "base/list.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/text.h"
#include "loader/config_files.h"

static weft_status service_listen(const struct weft_services *self, int preferred,
                                  struct weft_address *address, struct weft_listener **listener)
{
    weft_status status =
        weft_address_make(self->interfaces, self->interface_count, preferred, address);
    return status == WEFT_OK ? weft_listener_open(address, listener) : status;
}

static struct weft_runtime *runtime_of(const struct weft_services *self)
{
    return WEFT_CONTAINER(self, struct weft_runtime, services);
}

static const struct weft_setting *setting_of(const struct weft_services *self, const char *key)
{
    return weft_settings_find(&runtime_of(self)->settings, key);
}

static const char *service_origin(const struct weft_services *self, const char *key, bool *alias)
{
    const struct weft_setting *setting = setting_of(self, key);

    *alias = setting && setting->origin == WEFT_ORIGIN_ALIAS;
    return setting ? weft_setting_place(setting) : key;
}

static bool service_is_set(const struct weft_services *self, const char *key)
{
    const struct weft_setting *setting = setting_of(self, key);
    return setting && setting->origin != WEFT_ORIGIN_DEFAULT;
}

static struct weft_counter *service_add_counter(const struct weft_services *self, const char *name)
{
    struct weft_runtime *runtime = runtime_of(self);
    struct weft_module *module = runtime->opening;
    struct weft_named_counter added = { 0 };

    if (!module || runtime->counter_count == WEFT_MAX_COUNTERS) {
        weft_log(WEFT_LOG_WARN,
                 "the counter \"%s\" is not shown; components may add %d in all, in open()", name,
                 WEFT_MAX_COUNTERS);
        return NULL;
    }
    if (!*name || strlen(name) >= sizeof(added.name)) {
        module->has_bad_counter = true;
        return NULL;
    }
    snprintf(added.component, sizeof(added.component), "%s.%s", weft_kinds[module->kind].name,
             module->name);
    snprintf(added.name, sizeof(added.name), "%s", name);
    struct weft_named_counter *kept = runtime->counters;
    while (*kept->name && memcmp(kept, &added, offsetof(struct weft_named_counter, counter)) != 0)
        kept++;
    if (!*kept->name) {
        *kept = added;
        runtime->counter_count++;
    }
    return &kept->counter;
}

weft_status weft_runtime_open_module(struct weft_runtime *runtime, struct weft_module *module)
{
    WEFT_USE_C_LOCALE();

    weft_fail(WEFT_INTERNAL_ERROR, 0, "it declined to open, and gave no reason");
    runtime->opening = module;
    weft_status status =
        module->component.open(&runtime->services, module->config, &module->context);
    runtime->opening = NULL;
    if (status != WEFT_OK)
        return status;
    if (module->has_bad_counter) {
        if (module->component.close)
            module->component.close(module->context);
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "give each of its counters a name of 1 to %zu bytes",
                         sizeof(runtime->counters->name) - 1);
    }
    module->state = WEFT_MODULE_READY;
    return WEFT_OK;
}

weft_status weft_runtime_find_interfaces(struct weft_runtime *runtime)
{
    static const int families[] = { AF_UNSPEC, AF_INET, AF_INET6 };

    runtime->services.host_timeout = runtime->core.host_timeout;
    runtime->services.stripe_bytes = runtime->core.stripe_bytes;
    return weft_list_interfaces(runtime->core.socket_ifname, families[runtime->core.socket_family],
                                runtime->interfaces, &runtime->services.interface_count);
}

struct weft_module *weft_runtime_find(const struct weft_runtime *runtime, enum weft_kind kind,
                                      const char *name)
{
    struct weft_module *found = NULL;

    for (size_t i = 0; i < runtime->modules.count; i++) {
        struct weft_module *module = runtime->modules.items[i];
        if (module->kind == kind && module->state != WEFT_MODULE_SHADOWED &&
            weft_module_is_called(module, name) && (!found || found->state == WEFT_MODULE_BROKEN))
            found = module;
    }
    return found;
}

static struct weft_runtime *new_runtime(void)
{
    struct weft_runtime *runtime = calloc(1, sizeof(*runtime));
    if (runtime)
        runtime->services = (struct weft_services){
            .size = sizeof(struct weft_services),
            .fail = weft_fail,
            .log = weft_log,
            .interfaces = runtime->interfaces,
            .listen = service_listen,
            .accept = weft_listener_accept,
            .close_listener = weft_listener_close,
            .dial = weft_dialer_open_patient,
            .dial_test = weft_dialer_test,
            .close_dialer = weft_dialer_close,
            .dial_from = weft_dialer_from,
            .origin = service_origin,
            .device = WEFT_DEVICE_DEFAULT,
            .listen_on = weft_listener_open_on,
            .dial_on = weft_dialer_open_on,
            .is_set = service_is_set,
            .add_counter = service_add_counter,
        };
    return runtime;
}

static weft_status declare_module(struct weft_settings *settings, struct weft_module *module)
{
    const char *kind = weft_kinds[module->kind].name;
    char section[2 * WEFT_MAX_NAME_BYTES];

    /* One that is named after its kind has the kind's section. */
    snprintf(section, sizeof(section), strcmp(kind, module->name) == 0 ? "%s" : "%s.%s", kind,
             module->name);
    snprintf(module->default_priority, sizeof(module->default_priority), "%d",
             module->component.priority);
    module->priority_param[0] = (struct weft_param){
        .name = "priority",
        .type = WEFT_PARAM_INT,
        .flags = module->kind == WEFT_KIND_COLL ? WEFT_PARAM_SAME_ON_ALL_RANKS : 0,
        .default_text = module->default_priority,
        .max = 1000,
        .help = "Of the components that can do a job, the highest does it.",
    };
    module->config = calloc(1, module->component.config_size + 1);
    if (!module->config)
        return weft_fail_memory();
    weft_status status =
        weft_settings_declare(settings, section, module->priority_param, &module->priority);
    if (status != WEFT_OK)
        return status;
    return weft_settings_declare(settings, section, module->params, module->config);
}

/* The first of net.prefer counts most. A name that is not here may be another machine's. */
static void apply_preferences(struct weft_runtime *runtime)
{
    const char *list = runtime->core.preferred_nets;
    char name[64];

    for (uint8_t preference = UINT8_MAX;
         preference && weft_next_item(&list, ',', name, sizeof(name)); preference--) {
        struct weft_module *net = weft_runtime_find(runtime, WEFT_KIND_NET, name);
        if (!net)
            weft_log(
                WEFT_LOG_WARN, "net.prefer (%s) names \"%s\", which `weft info` does not list here",
                weft_setting_place(weft_settings_find(&runtime->settings, "net.prefer")), name);
        else if (!net->preference)
            net->preference = preference;
    }
}

static int by_kind_and_priority(const void *left, const void *right)
{
    const struct weft_module *a = *(struct weft_module *const *)left;
    const struct weft_module *b = *(struct weft_module *const *)right;

    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    if (a->preference != b->preference)
        return b->preference - a->preference;
    if (a->priority != b->priority)
        return (int)(b->priority - a->priority);
    int order = strcmp(a->name, b->name);
    return order ? order : (int)a->state - (int)b->state;
}

static weft_status resolve_core(struct weft_runtime *runtime)
{
    struct weft_settings *settings = &runtime->settings;

    weft_status status = weft_settings_declare(settings, "", weft_source_params, &runtime->core);
    if (status == WEFT_OK && settings->use_environment)
        status = runtime->core.nccl_variables == WEFT_NCCL_FABRIC
                     ? weft_nccl_variables_read_fabric(&settings->nccl)
                     : weft_nccl_variables_read(&settings->nccl);
    return status == WEFT_OK ? weft_settings_declare(settings, "", weft_core_params, &runtime->core)
                             : status;
}

static weft_status resolve(struct weft_runtime *runtime)
{
    struct weft_settings *settings = &runtime->settings;

    weft_status status = resolve_core(runtime);
    if (status != WEFT_OK)
        return status;
    if (settings->use_environment)
        weft_log_configure(runtime->core.log_level, runtime->core.log_file);

    status = weft_discover(runtime->core.component_dirs, &runtime->modules);
    for (enum weft_kind kind = 0; kind < WEFT_KINDS && status == WEFT_OK; kind++) {
        status = weft_settings_declare(settings, weft_kinds[kind].name, weft_kinds[kind].params,
                                       &runtime->selection[kind]);
        for (size_t i = 0; i < runtime->modules.count && status == WEFT_OK; i++) {
            struct weft_module *module = runtime->modules.items[i];
            if (module->kind == kind && module->state == WEFT_MODULE_LOADED)
                status = declare_module(settings, module);
        }
    }
    if (status != WEFT_OK)
        return status;
    apply_preferences(runtime);
    if (runtime->modules.count)
        qsort(runtime->modules.items, runtime->modules.count, sizeof(struct weft_module *),
              by_kind_and_priority);
    return weft_settings_audit(settings, WEFT_KIND_SECTIONS);
}

static weft_status finish_loading(struct weft_runtime **runtime, weft_status status)
{
    if (status == WEFT_OK)
        status = resolve(*runtime);
    if (status != WEFT_OK) {
        weft_runtime_free(*runtime);
        *runtime = NULL;
    }
    return status;
}

weft_status weft_runtime_load(const char *api_json, struct weft_runtime **runtime)
{
    WEFT_USE_C_LOCALE();

    *runtime = new_runtime();
    if (!*runtime)
        return weft_fail_memory();
    weft_entries *entries = &(*runtime)->settings.entries;
    (*runtime)->settings.use_environment = true;

    weft_status status = weft_read_system_files(entries);
    if (status == WEFT_OK)
        status = weft_read_named_files(entries, secure_getenv("WEFT_CONFIG"));
    if (status == WEFT_OK && api_json)
        status =
            weft_entries_add_text(entries, api_json, "weft_config.settings", "", WEFT_ORIGIN_API);
    return finish_loading(runtime, status);
}

weft_status weft_runtime_load_alone(const char *paths, struct weft_runtime **runtime)
{
    WEFT_USE_C_LOCALE();

    *runtime = new_runtime();
    if (!*runtime)
        return weft_fail_memory();
    return finish_loading(runtime, weft_read_named_files(&(*runtime)->settings.entries, paths));
}

void weft_runtime_free(struct weft_runtime *runtime)
{
    if (!runtime)
        return;
    /* Backwards, because the other kinds use the accelerator until they close. */
    for (size_t i = runtime->modules.count; i-- > 0;)
        weft_module_free(runtime->modules.items[i]);
    free(runtime->modules.items);
    weft_settings_free(&runtime->settings);
    free(runtime);
}
