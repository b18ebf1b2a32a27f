/* One component file, as one runtime sees it. */
#ifndef WEFT_LOADER_MODULE_H
#define WEFT_LOADER_MODULE_H

#include "loader/kinds.h"

#define WEFT_MAX_NAME_BYTES 32

enum weft_module_state {
    WEFT_MODULE_LOADED,      /* not opened yet */
    WEFT_MODULE_READY,       /* opened */
    WEFT_MODULE_BROKEN,      /* the file cannot be used */
    WEFT_MODULE_SHADOWED,    /* an earlier directory has one of its name */
    WEFT_MODULE_EXCLUDED,    /* by the selection */
    WEFT_MODULE_UNAVAILABLE, /* it declined to open */
};

struct weft_module {
    char *path;
    enum weft_kind kind;
    char name[WEFT_MAX_NAME_BYTES];
    enum weft_module_state state;
    char *reason;          /* why it is not in use */
    bool has_bad_settings; /* that reason would hold on any machine */
    bool has_bad_counter;
    bool is_assumed; /* it counts as ready for `weft explain`, but has not opened */

    /* Copies in this core's layout; what the component's build lacks is zero. */
    struct weft_component component;
    union weft_ops ops;
    struct weft_param *params;

    uint8_t preference; /* of a net that net.prefer names: the higher, the earlier; or 0 */
    int64_t priority;
    struct weft_param priority_param[2];
    char default_priority[16];
    void *config;
    void *context;
};

static inline bool weft_module_is_one_sided(const struct weft_module *module)
{
    return module->kind == WEFT_KIND_COLL && module->ops.coll.is_one_sided;
}

/** Load and check module->path. An error says why the file cannot be used. */
weft_status weft_module_load(struct weft_module *module);

/** Take @p module out of use, with this thread's last error as the reason. */
void weft_module_set_aside(struct weft_module *module, enum weft_module_state state);

const char *weft_module_reason(const struct weft_module *module);

/** Those of an accelerator, joined by commas; "" for any other module. */
const char *weft_module_architectures(const struct weft_module *module);

/** By its name or its alias, in any case. */
bool weft_module_is_called(const struct weft_module *module, const char *name);

/** Closes it if it is open. The code stays loaded: it may have left threads or handlers. */
void weft_module_free(struct weft_module *module);

#endif
