/*
 * A runtime is the settings and the components that they select. Each communicator has its own, so
 * it sees the files and the environment as they were when it was made.
 */
#ifndef WEFT_LOADER_RUNTIME_H
#define WEFT_LOADER_RUNTIME_H

#include "base/interfaces.h"
#include "config/settings.h"
#include "loader/core_params.h"
#include "loader/discover.h"

#define WEFT_MAX_COUNTERS 64

/** It is copied to the status page as it is. */
struct weft_named_counter {
    char component[40]; /* its kind, a dot, and its name */
    char name[32];
    struct weft_counter counter;
};

struct weft_runtime {
    struct weft_settings settings;
    struct weft_core_config core;
    const char *selection[WEFT_KINDS];
    weft_modules modules; /* by kind, then best first */
    struct weft_interface interfaces[WEFT_MAX_INTERFACES];
    struct weft_services services;
    struct weft_module *opening; /* or NULL */
    struct weft_named_counter counters[WEFT_MAX_COUNTERS];
    size_t counter_count;
};

/** Read the settings from every origin and load the components. @p api_json may be NULL. */
weft_status weft_runtime_load(const char *api_json, struct weft_runtime **runtime);

/** As weft_runtime_load(), but with only the defaults and, unless NULL, the files named. */
weft_status weft_runtime_load_alone(const char *paths, struct weft_runtime **runtime);

/** By its name or its alias, in any state. A file that loads wins over a broken one. */
struct weft_module *weft_runtime_find(const struct weft_runtime *runtime, enum weft_kind kind,
                                      const char *name);

/** Find the interfaces that the settings allow, for runtime->services. */
weft_status weft_runtime_find_interfaces(struct weft_runtime *runtime);

/** @p module is then ready. An error says why not, and leaves its state alone. */
weft_status weft_runtime_open_module(struct weft_runtime *runtime, struct weft_module *module);

/** Open the selected components of @p kind; each one that fails keeps its reason. */
void weft_runtime_open(struct weft_runtime *runtime, enum weft_kind kind);

/** The part of the next check that holds on any machine. */
weft_status weft_runtime_check_selection(const struct weft_runtime *runtime, enum weft_kind kind);

/** After opening: fail if a component that was asked for, or every one, is out of use. */
weft_status weft_runtime_require(const struct weft_runtime *runtime, enum weft_kind kind);

/** The open components of @p kind, best first. Start with *cursor 0; NULL ends. */
struct weft_module *weft_runtime_next(const struct weft_runtime *runtime, enum weft_kind kind,
                                      size_t *cursor);

/** An ordinal or WEFT_DEVICE_HOST, for a @p device as in weft_config. It opens nothing. */
int weft_runtime_resolve_device(const struct weft_runtime *runtime, int device);

/** The accelerator, open or not, for the family of @p arch or of a prefix of one. NULL if none. */
const struct weft_module *weft_runtime_accel_for(const struct weft_runtime *runtime,
                                                 const char *arch);

/** Open the best accelerator for @p device, and no other. */
weft_status weft_runtime_open_accel(struct weft_runtime *runtime, int device,
                                    struct weft_module **accel);

void weft_runtime_free(struct weft_runtime *runtime);

#endif
